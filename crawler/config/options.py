"""Reads single settings, with errors that name the setting and the form it takes."""

import ast
import json
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.conf import closest_scrapy_cfg

from crawler.errors import ConfigError

#: Read from the environment besides every name that starts with ``FLEET_``.
SHARED_NAMES = frozenset(
    {
        "CONCURRENT_REQUESTS",
        "CONCURRENT_REQUESTS_PER_DOMAIN",
        "CURRENT_DATE",
        "DOWNLOAD_DELAY",
        "END_DATE",
        "MAX_IDLE_TIME_BEFORE_CLOSE",
        "REDIS_DB",
        "REDIS_HOST",
        "REDIS_PARAMS",
        "REDIS_PORT",
        "REDIS_URL",
        "RETRY_TIMES",
        "SCHEDULER_PERSIST",
        "START_DATE",
        "USER_AGENT",
    }
)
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


def apply_environment(settings: BaseSettings) -> None:
    """Let environment variables win over files and spiders, and lose to ``-s``."""
    for name, value in os.environ.items():
        # Kubernetes sets REDIS_PORT=tcp://... in every pod that sits beside a service "redis".
        if name == "REDIS_PORT" and value.startswith("tcp://"):
            continue
        if value and (name.startswith("FLEET_") or name in SHARED_NAMES):
            settings.set(name, value, SETTINGS_PRIORITIES["cmdline"] - 1)


def is_default(settings: BaseSettings, name: str) -> bool:
    """Whether neither the project, the spider nor the operator chose a value."""
    return (settings.getpriority(name) or 0) <= SETTINGS_PRIORITIES["addon"]


def fleet_dir(settings: BaseSettings) -> Path:
    if chosen := settings.get("FLEET_DIR"):
        return Path(chosen).expanduser().resolve()
    config_file = closest_scrapy_cfg()
    return (Path(config_file).parent if config_file else Path.cwd()) / "data"


def _given(settings: BaseSettings, name: str, default: Any) -> Any:
    value = settings.get(name)
    return default if value is None or value == "" else value


def number(settings: BaseSettings, name: str, default: float, minimum: float = 0) -> float:
    value = _given(settings, name, default)
    try:
        result = float(value)
    except (TypeError, ValueError):
        result = math.nan
    if not minimum <= result < math.inf:
        raise ConfigError(f"{name} is {value!r}. Set it to a number of at least {minimum:g}.")
    return result


def integer(settings: BaseSettings, name: str, default: int, minimum: int = 0) -> int:
    result = number(settings, name, default, minimum)
    if result != int(result):
        raise ConfigError(f"{name} is {result:g}. Set it to a whole number.")
    return int(result)


def flag(settings: BaseSettings, name: str, default: bool = False) -> bool:
    value = _given(settings, name, default)
    text = str(value).strip().lower()
    if text not in {"1", "true", "yes", "on", "0", "false", "no", "off"}:
        raise ConfigError(f"{name} is {value!r}. Set it to true or false.")
    return text in {"1", "true", "yes", "on"}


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


def duration(settings: BaseSettings, name: str, default: float, minimum: float = 0) -> float:
    seconds = parse_duration(_given(settings, name, default), name)
    if seconds < minimum:
        raise ConfigError(f"{name} is {seconds:g} s. Set it to at least {minimum:g} s.")
    return seconds


def choice(settings: BaseSettings, name: str, choices: tuple[str, ...]) -> str:
    """One of ``choices``, of which the first is the default."""
    value = str(_given(settings, name, choices[0])).strip().lower()
    if value not in choices:
        raise ConfigError(f"{name} is {value!r}. Set it to one of: {', '.join(choices)}.")
    return value


def words(settings: BaseSettings, name: str) -> list[str]:
    """A list, or comma-separated text."""
    value = _given(settings, name, [])
    parts = value.split(",") if isinstance(value, str) else value
    return [text for part in parts if (text := str(part).strip())]


def urls(settings: BaseSettings, name: str) -> list[str]:
    """A list, or comma-separated text. Repeats are left out."""
    value = settings.get(name) or ""
    parts = value if isinstance(value, list | tuple) else _BETWEEN_URLS.split(str(value))
    return list(dict.fromkeys(url for part in parts if (url := str(part).strip())))


def mapping(settings: BaseSettings, name: str) -> dict[str, Any]:
    """A dict, or as text a JSON object or a dict copied from a settings file."""
    value = _given(settings, name, {})
    if isinstance(value, str):
        value = _parse_mapping(value, name)
    if not isinstance(value, Mapping):
        raise ConfigError(f"{name} must be a dict or a JSON object, not {type(value).__name__}.")
    return dict(value)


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
