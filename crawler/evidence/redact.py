"""Takes secrets out of evidence before it is kept."""

import copy
import re
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote_plus

from itemadapter import ItemAdapter
from scrapy import Item

from crawler.policy.secrets import is_secret

#: Distinctive, so that ``reparse`` can tell an item that was made from it.
MARK = "FLEET-REDACTED"
_MARK = MARK.encode()

_LOGIN = re.compile(rb"(?<=://)[^\s/?#@\"'<>:]{0,200}(?::([^\s/?#\"'<>]{0,500}))?(?=@)")
_NAME_AND_VALUE = rb"([\w.%\[\]-]{1,80})=)([^\s&;#\"'<>\\?]+)"
_PARAMETER = re.compile(rb"((?:^|[?&;#])" + _NAME_AND_VALUE)
# Narrower, so that a page's scripts are left alone.
_LINK_PARAMETER = re.compile(rb"((?:\?|&amp;|&|\\u0026|;(?=jsessionid))" + _NAME_AND_VALUE)
_JSON_FIELD = re.compile(rb'("([\w.-]{1,80})"\s*:\s*")((?:[^"\\]|\\.){1,8000}+)(?=")')
_FORM_PART = re.compile(rb'(; name="([^"]{1,80})"\r\n\r\n)([^\r]+)')
# Shorter values would match innocent text.
_SHORTEST_ECHO = 8
_MAX_DEPTH = 32


def _is_word(value: bytes) -> bool:
    return value.isalpha() and len(value) < 16


class EvidenceRedactor:
    """Takes the secrets out of one request and its response, and remembers them for ``echoes``."""

    def __init__(self, also: Iterable[str] = ()) -> None:
        self._also = frozenset(name.lower() for name in also)
        self._found: set[bytes] = set()

    def _secret(self, name: bytes | str, on_the_wire: bool = True) -> bool:
        text = name if isinstance(name, str) else unquote_plus(name.decode("latin-1"))
        return is_secret(text, on_the_wire, self._also)

    def _remember(self, value: bytes) -> None:
        if len(value) >= _SHORTEST_ECHO and value not in _MARK:
            decoded = unquote_plus(value.decode(errors="replace"))
            forms = (value, decoded.encode(), quote(decoded, safe="").encode())
            self._found.update(form for form in forms if len(form) >= _SHORTEST_ECHO)

    def _values(self, pattern: re.Pattern[bytes], data: bytes, remember: bool) -> bytes:
        def replace(match: re.Match[bytes]) -> bytes:
            if not self._secret(match[2]):
                # The value may be a URL with secrets of its own, as in ?next=...
                nested = pattern in {_PARAMETER, _LINK_PARAMETER} and b"%3d" in match[3].lower()
                inner = unquote_plus(match[3].decode("latin-1")).encode() if nested else b""
                if self._values(pattern, inner, remember) == inner:
                    return match[0]
            # In ?key=business, the value is also a word of the page.
            elif remember and (self._secret(match[2], False) or not _is_word(match[3])):
                self._remember(match[3])
            return match[1] + _MARK

        return pattern.sub(replace, data)

    def urls(self, data: bytes) -> bytes:
        """Redact the logins and secret query values of any URLs in ``data``."""

        def login(match: re.Match[bytes]) -> bytes:
            self._remember(match[1] or match[0])
            return _MARK

        return self._values(_PARAMETER, _LOGIN.sub(login, data), remember=True)

    def links(self, page: bytes) -> bytes:
        """The same for the URLs in a page."""
        return self._values(_LINK_PARAMETER, _LOGIN.sub(_MARK, page), remember=False)

    def header(self, name: bytes, value: bytes) -> bytes:
        if name.lower() in {b"cookie", b"set-cookie"}:
            pairs = value.split(b";")
            for pair in pairs if name.lower() == b"cookie" else pairs[:1]:
                cookie, _, content = pair.strip().partition(b"=")
                # A cookie such as region=scotland or cookies=accepted holds a word of the page.
                is_random = len(content) >= 16 and re.search(rb"\d", content)
                if is_random or (self._secret(cookie) and not _is_word(content)):
                    self._remember(content.strip(b'"'))
            return _MARK
        # A challenge only says which kind of login the server wants.
        if self._secret(name) and not name.lower().endswith(b"-authenticate"):
            self._remember(value.rpartition(b" ")[2])
            return _MARK
        return self.urls(value)

    def request_body(self, body: bytes) -> bytes:
        """Redact a form, urlencoded or multipart, or JSON."""
        for pattern in (_JSON_FIELD, _FORM_PART):
            body = self._values(pattern, body, remember=True)
        return self.urls(body)

    def data(self, value: Any, secret: bool = False, depth: int = 0) -> Any:
        """A redacted copy of a spider's own values, such as ``meta``."""
        if depth > _MAX_DEPTH:
            return MARK
        if isinstance(value, str | bytes):
            raw = value if isinstance(value, bytes) else value.encode(errors="surrogatepass")
            if secret:
                self._remember(raw)
            clean = _MARK if secret else self.echoes(self.urls(raw))
            if clean == raw:
                return value
            return clean if isinstance(value, bytes) else clean.decode(errors="replace")
        # What holds no secret is passed on as it is, which keeps its exact type.
        for kind in (list, tuple, set, frozenset, deque):
            if isinstance(value, kind):
                parts = [self.data(each, secret, depth + 1) for each in value]
                same = all(new is old for new, old in zip(parts, value, strict=True))
                return value if same else getattr(value, "_make", kind)(parts)
        if not ItemAdapter.is_item(value):
            return self.data(dict(value), secret, depth) if isinstance(value, Mapping) else value
        changes = {}
        for name, each in ItemAdapter(value).items():
            hidden = secret or self._secret(str(name), on_the_wire=False)
            if (redacted := self.data(each, hidden, depth + 1)) is not each:
                changes[name] = redacted
        return _changed_copy(value, changes) if changes else value

    def echoes(self, data: bytes) -> bytes:
        """Redact every secret met so far, wherever it is repeated."""
        for secret in sorted(self._found, key=len, reverse=True):
            data = data.replace(secret, _MARK)
        return data


def _changed_copy(item: Any, changes: dict[Any, Any]) -> Any:
    if isinstance(item, dict | Item):
        item = item.copy()
        for name, value in changes.items():
            item[name] = value
    else:
        item = copy.copy(item)
        for name, value in changes.items():
            object.__setattr__(item, name, value)  # It may be frozen.
    return item
