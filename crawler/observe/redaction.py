"""Takes secrets out of log lines: those that the settings hold, and those known by their form."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from crawler.policy.secrets import is_secret, is_secret_setting

HIDDEN = "(hidden)"
#: Hiding a shorter value wherever it appears would garble ordinary words and numbers.
_SHORTEST = 6
_LOGIN = re.compile(r"(?<=://)([^\s/:@]*):([^\s/]*)@")
_USER = re.compile(r"(?<=://)[^\s/:@]+@")
_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_NAME = r"(?P<name>(?:[\w.\[\]-]|%5[BD]){1,80}+)"
#: What comes before a value, the value, and what replaces it. ``wire`` marks a URL or a header.
_FORMS = [
    (re.compile(name, re.I), re.compile(value), hidden)
    for name, value, hidden in (
        # In a dict or in JSON, where Scrapy's headers are lists of bytes.
        (
            rf"""(?P<wire>b)?['"]{_NAME}['"]: *\[?b?""",
            rf"{_QUOTED}(?:, b?{_QUOTED})*",
            f"'{HIDDEN}'",
        ),
        # Not just any name, or a sentence would lose what follows its colon.
        (r"(?P<wire>\b)(?P<name>authorization|cookie|x-[\w-]{1,80}+): ", r"[^\r\n]+", HIDDEN),
        (
            rf"(?:(?P<wire>[?&;]|%3F|%26)|\b){_NAME}(?:=|%3D)",
            rf"""b?{_QUOTED}|[^\s&#'">]+""",
            HIDDEN,
        ),
    )
]


def _secrets(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for inner, part in value.items():
            yield from _secrets(str(inner), part)
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _secrets(name, part)
    elif isinstance(value, str):
        if is_secret_setting(name):
            yield value
        yield from (unquote(login[2]) for login in _LOGIN.finditer(value))


class LogRedactor:
    """Replaces the secrets in a log line's text."""

    def __init__(self) -> None:
        self._known: list[str] = []
        self._also: frozenset[str] = frozenset()

    def learn(self, settings: Mapping[Any, Any], names: Iterable[str] = ()) -> None:
        """Remember the passwords in URLs, the values of secret settings, and more secret names."""
        found = {secret for secret in _secrets("", settings) if len(secret) >= _SHORTEST}
        found |= {quote(secret, safe="", errors="replace") for secret in found}
        self._known = sorted(found.union(self._known), key=len, reverse=True)
        self._also |= {name.lower() for name in names}

    def redact(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, HIDDEN)
        text = _USER.sub(f"{HIDDEN}@", _LOGIN.sub(rf"\1:{HIDDEN}@", text))
        for names, values, hidden in _FORMS:
            kept, end = [], 0
            # An ordinary value is not skipped: it may be a URL with secrets of its own.
            for found in names.finditer(text):
                hides = is_secret(unquote(found["name"]), found["wire"] is not None, self._also)
                if hides and found.end() > end and (value := values.match(text, found.end())):
                    kept += [text[end : found.end()], hidden]
                    end = value.end()
            text = "".join([*kept, text[end:]])
        return text
