"""The types of settings. Each reads a value, or says what is wrong with it and what to write."""

import ast
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.conf import closest_scrapy_cfg

from crawler.errors import ConfigError

T = TypeVar("T")
_UNITS = {
    0.001: "ms msec millisecond milliseconds",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_UNIT_SECONDS = {unit: seconds for seconds, units in _UNITS.items() for unit in units.split()}
_AMOUNT = r"(\d+(?:\.\d*)?(?:e[+-]?\d\d?)?|\.\d+)"
# A comma that no scheme follows is part of a URL, as between the hosts of a cluster.
_BETWEEN_URLS = re.compile(r",[,\s]*(?=[a-zA-Z][\w+.-]*:/|$)")


class _HasSettings(Protocol):
    settings: BaseSettings


@dataclass
class Setting(Generic[T]):
    """A setting's declaration: an attribute that is read from its owner's Scrapy settings.

    This one takes any value. Its subclasses convert the value and check it.
    """

    #: What an unset or empty setting reads as.
    default: T
    _: KW_ONLY
    #: Whether a variable of the same name sets it, as one does every ``FLEET_`` setting.
    environment: bool = False
    #: The setting without which this one is unused, and so not checked at start.
    needs: str = ""
    minimum: float = 0
    #: A number's upper limit, and the advice for one above it.
    maximum: tuple[float, str] = (math.inf, "")

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, owner: _HasSettings, kind: type | None = None) -> T:
        return self.read(owner.settings.get(self.name), self.name)

    def read(self, value: Any, name: str) -> T:
        """``value`` as this type, or the default. An error calls it ``name``."""
        if isinstance(value, str) and value.isspace():
            raise ConfigError(f"{name} is blank. Give it a value, or leave it out.")
        return copy(self.default) if value is None or value == "" else self._parse(value, name)

    def _parse(self, value: Any, name: str) -> Any:
        return value

    def _number(self, value: Any, name: str) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not self.minimum <= number < math.inf:
            advice = f"Set it to a number of at least {self.minimum:g}."
            raise ConfigError(f"{name} is {value!r}. {advice}")
        most, advice = self.maximum
        if number > most:
            raise ConfigError(f"{name} is {number:.12g}. {advice}")
        return number


class Text(Setting[str]):
    """A string."""

    def _parse(self, value: Any, name: str) -> str:
        return str(value or self.default)


class Number(Setting[float]):
    """A finite number."""

    def _parse(self, value: Any, name: str) -> float:
        return self._number(value, name)


class Integer(Setting[int]):
    """A whole number."""

    def _parse(self, value: Any, name: str) -> int:
        if not (number := self._number(value, name)).is_integer():
            raise ConfigError(f"{name} is {number:g}. Set it to a whole number.")
        return int(number)


class Flag(Setting[bool]):
    """True or false, in any of the usual words."""

    def _parse(self, value: Any, name: str) -> bool:
        text = str(value).strip().lower()
        if text not in {"1", "true", "yes", "on", "0", "false", "no", "off"}:
            raise ConfigError(f"{name} is {value!r}. Set it to true or false.")
        return text in {"1", "true", "yes", "on"}


class Duration(Setting[float]):
    """Seconds, given as ``parse_duration`` takes them."""

    def _parse(self, value: Any, name: str) -> float:
        if (seconds := parse_duration(value, name)) < self.minimum:
            raise ConfigError(f"{name} is {seconds:g} s. Set it to at least {self.minimum:g} s.")
        return seconds


class DurationOrNever(Duration):
    """A duration, or ``never``, which reads as 0."""

    def _parse(self, value: Any, name: str) -> float:
        return 0 if str(value).lower() == "never" else super()._parse(value, name)


class Choice(Setting[str]):
    """One of a few words, of which the first is the default."""

    def __init__(self, *choices: str, needs: str = "") -> None:
        super().__init__(choices[0], needs=needs)
        self._choices = choices

    def _parse(self, value: Any, name: str) -> str:
        if (word := str(value).strip().lower()) not in self._choices:
            raise ConfigError(f"{name} is {word!r}. Set it to one of: {', '.join(self._choices)}.")
        return word


class Words(Setting[Sequence[str]]):
    """A list, or comma-separated text."""

    def _parse(self, value: Any, name: str) -> list[str]:
        parts = value if isinstance(value, Iterable) else [value]
        parts = value.split(",") if isinstance(value, str) else parts
        return [text for part in parts if (text := str(part).strip())]


class Urls(Setting[Sequence[str]]):
    """A list of URLs, or comma-separated text. Repeats are left out."""

    def _parse(self, value: Any, name: str) -> list[str]:
        parts = value if isinstance(value, list | tuple) else _BETWEEN_URLS.split(str(value or ""))
        return list(dict.fromkeys(url for part in parts if (url := str(part).strip())))


class Dict(Setting[dict[str, Any]]):
    """A dict, or as text a JSON object or a dict copied from a settings file."""

    def _parse(self, value: Any, name: str) -> dict[str, Any]:
        if isinstance(value, str):
            value = _parse_mapping(value, name)
        if not isinstance(value, Mapping):
            kind = type(value).__name__
            raise ConfigError(f"{name} must be a dict or a JSON object, not {kind}.")
        return dict(value)


class Fields(Dict):
    """A dict whose keys are among ``kinds``, each with a value of its own type."""

    def __init__(self, **kinds: Setting[Any]) -> None:
        super().__init__({})
        self._kinds = kinds

    def _parse(self, value: Any, name: str) -> dict[str, Any]:
        given, kinds = super()._parse(value, name), self._kinds
        if unknown := [key for key in given if key not in kinds]:
            raise ConfigError(f"{name} has {unknown[0]!r}. Its keys are: {', '.join(kinds)}.")
        return {key: kinds[key].read(part, f"{name}.{key}") for key, part in given.items()}


class Folder(Setting[Path]):
    """A folder. The default lies beside ``scrapy.cfg``, or else in the current folder."""

    def read(self, value: Any, name: str) -> Path:
        if value:
            return Path(super().read(value, name)).expanduser().resolve()
        config_file = closest_scrapy_cfg()
        return (Path(config_file).parent if config_file else Path.cwd()) / self.default


def is_default(settings: BaseSettings, name: str) -> bool:
    """Whether neither the project, the spider nor the operator chose a value."""
    return (settings.getpriority(name) or 0) <= SETTINGS_PRIORITIES["addon"]


def force(settings: BaseSettings, name: str, value: Any) -> None:
    """Set a value whoever set it before."""
    settings.set(name, value, settings.getpriority(name) or 0)


def parse_duration(value: object, name: str) -> float:
    """Seconds from a number, or from text such as ``90s``, ``15 min``, ``1h30m`` or ``7 days``."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    text = str(value).strip().strip("'\"").lower()
    if re.fullmatch(_AMOUNT, text):
        return float(text)
    part = rf"{_AMOUNT}\s*([a-z]+)\s*"
    parts = re.findall(part, text)
    if not parts or re.sub(part, "", text) or any(unit not in _UNIT_SECONDS for _, unit in parts):
        raise ConfigError(f"{name} is {value!r}. Give seconds, or a duration such as 15m, 2h, 7d.")
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts)


def _parse_mapping(text: str, name: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if twice := [key for key, n in Counter(key for key, _ in pairs).items() if n > 1]:
            raise ConfigError(f"{name} has {twice[0]!r} twice. Merge the two.")
        return dict(pairs)

    text = text.strip("\ufeff \t\r\n")
    # Docker's and Kubernetes's env files keep the quotes that a shell would take off.
    if text.startswith("'{") and text.endswith("}'"):
        text = text[1:-1]
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(text)
        advice = (
            "Put straight double quotes around its keys and, in a shell, single quotes around it."
            if text.startswith("{")
            else "Give the object itself, from { to }, and not a file's name."
        )
        raise ConfigError(f"{name} must be a dict or a JSON object ({error}). {advice}") from None
