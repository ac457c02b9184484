"""Takes secrets out of text: those that the settings hold, and those known by their form."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

HIDDEN = "(hidden)"
#: Hiding a shorter value wherever it appears would garble ordinary words and numbers.
_SHORTEST = 6
_NAME = r"(?:pass(?:word|wd|phrase)|secret|token|(?:api|access|private|secret)[_-]?key)"
_SECRET_NAME = re.compile(rf"{_NAME}$|_pass$", re.I)
_LOGIN = re.compile(r"(?<=://)([^\s/:@]*):([^\s/]*)@")
_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_HEADER = r"\b(?:authorization|cookie)"
_FORMS = (
    (_LOGIN, rf"\1:{HIDDEN}@"),
    (re.compile(r"(?<=://)[^\s/:@]+@"), f"{HIDDEN}@"),
    # In a dict or in JSON, where Scrapy's headers are lists of bytes.
    (
        re.compile(rf"""((?:{_NAME}|{_HEADER}s?)['"]: *\[?b?){_QUOTED}(?:, b?{_QUOTED})*""", re.I),
        rf"\1'{HIDDEN}'",
    ),
    (re.compile(rf"({_HEADER}: )[^\r\n]+", re.I), rf"\1{HIDDEN}"),
    (
        re.compile(
            rf"((?:{_NAME}|signature|credential|[?&](?:key|sig|auth))=)"
            rf"""(?:{_QUOTED}|[^\s&#'">]+)""",
            re.I,
        ),
        rf"\1{HIDDEN}",
    ),
)


def _secrets(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for inner, part in value.items():
            yield from _secrets(str(inner), part)
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _secrets(name, part)
    elif isinstance(value, str):
        if _SECRET_NAME.search(name):
            yield value
        yield from (unquote(login[2]) for login in _LOGIN.finditer(value))


class Redactor:
    def __init__(self) -> None:
        self._known: list[str] = []

    def learn(self, settings: Mapping[Any, Any]) -> None:
        """Remember the passwords in URLs, and the values of names such as ``*_TOKEN``."""
        found = {secret for secret in _secrets("", settings) if len(secret) >= _SHORTEST}
        found |= {quote(secret, safe="", errors="replace") for secret in found}
        self._known = sorted(found.union(self._known), key=len, reverse=True)

    def redact(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, HIDDEN)
        for form, replacement in _FORMS:
            text = form.sub(replacement, text)
        return text
