"""HTTP/1.1 as bytes, written and read as Scrapy's default handler does it.

aiohttp's parser refuses many an answer that Scrapy reads, and its writer takes only UTF-8.
"""

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.exceptions import DownloadFailedError, ResponseDataLossError
from scrapy.http import Headers
from twisted.web.http_headers import Headers as TwistedHeaders

_LONGEST_HEAD = 1 << 20
_REQUEST_LINE = re.compile(r"[\w!#$%&'*+.^`|~-]+ [!-~]+ HTTP/1\.1", re.ASCII)
_STATUS_LINE = re.compile(rb"[\r\n]*([!-.0-~]+/\d+\.\d+) +(\d{1,9})(?:[ \t][^\n]*|\r)?\n")
_WHOLE_LINE = re.compile(rb"[^\r\n]\r*\n")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_FOLD = re.compile(rb"\r?\n(?=[ \t])")
#: The end of one chunk and the size of the next, and what may still become that.
_CHUNK_SIZE = re.compile(rb"\r?\n([0-9A-Fa-f]+)[ \t]*(?:;[^\n]*)?\r?(?=\n)")
_CHUNK_SIZE_BEGUN = re.compile(rb"\r?(\n([0-9A-Fa-f]+[ \t]*(;[^\n]*)?\r?)?)?")
#: They are about the connection, and Scrapy does not show them.
_HIDDEN = (b"Keep-Alive", b"Proxy-Connection", b"Te", b"Trailers", b"Upgrade")


def request_head(request: Request, target: str, host: str, proxy_login: bytes | None) -> bytes:
    """The request's line and headers. Raises ValueError for what HTTP cannot carry."""
    line = f"{request.method} {target} HTTP/1.1"
    if not _REQUEST_LINE.fullmatch(line):
        raise ValueError(f"Invalid method or URL in {line!r}")
    headers: dict[bytes, bytes] = {}
    for name, values in dict.items(request.headers):
        name, lines = _header(name, *values)
        headers[name] = lines
    headers.pop(b"Proxy-Authorization", None)
    if proxy_login:
        headers[b"Proxy-Authorization"] = _header(b"Proxy-Authorization", proxy_login)[1]
    if b"Host" not in headers:
        headers[b"Host"] = _header(b"Host", host)[1]
    length = b""
    if request.body or request.method in {"POST", "PUT"}:
        headers.pop(b"Content-Length", None)
        length = b"Content-Length: %d\r\n" % len(request.body)
    return b"".join((line.encode(), b"\r\n", length, *headers.values(), b"\r\n"))


@lru_cache(512)
def _header(name: bytes, *values: Any) -> tuple[bytes, bytes]:
    """Its name as it is sent, and its lines."""
    # Twisted checks the name, gives it its usual case, and takes line breaks out of values.
    ((name, clean),) = TwistedHeaders({name: values}).getAllRawHeaders()
    return name, b"".join(b"%s: %s\r\n" % (name, one) for one in clean)


class Head(NamedTuple):
    """A response's status line and headers."""

    protocol: str
    status: int
    headers: Headers
    #: Of the body. None if it is not known beforehand.
    length: int | None


class ResponseReader:
    """Reads one response: ``head`` once, then ``piece`` until ``is_done``.

    ``receive`` gives the connection's next bytes, and none once it has ended.
    """

    def __init__(self, receive: Callable[[], Awaitable[bytes]]) -> None:
        self._receive = receive
        self._unread = b""
        #: Bytes that are still to come, of the body or of its current chunk.
        self._left = 0
        self._is_chunked = self._is_in_trailer = self._stays_open = False
        self.is_done = False
        #: Only the connection's end ends the body, so nothing tells whether it is whole.
        self.is_partial = False

    @property
    def leaves_connection_usable(self) -> bool:
        return self.is_done and self._stays_open and not self._unread

    async def head(self, method: str) -> Head:
        status = 100
        while 100 <= status < 200:
            while not (first := _STATUS_LINE.match(self._unread)):
                if _WHOLE_LINE.search(self._unread):
                    raise DownloadFailedError(f"The answer is not HTTP: {self._unread[:80]!r}")
                await self._more_head()
            while not (blank := _BLANK_LINE.search(self._unread, first.end() - 1)):
                await self._more_head()
            protocol, status = first[1].decode(), int(first[2])
            fields = _fields(self._unread[first.end() : blank.start()])
            self._unread = self._unread[blank.end() :]
        connection = b",".join(fields.pop(b"Connection", ())).lower()
        is_lasting = protocol == "HTTP/1.1" or b"keep-alive" in connection
        self._stays_open = is_lasting and b"close" not in connection
        length = self._find_length(method, status, fields)
        headers = Headers()
        dict.update(headers, fields)  # They are in Scrapy's form already.
        return Head(protocol, status, headers, length)

    async def _more_head(self) -> None:
        if len(self._unread) > _LONGEST_HEAD:
            raise DownloadFailedError(f"The headers are longer than {_LONGEST_HEAD} bytes.")
        if not (data := await self._receive()):
            where = "within the headers" if self._unread else "without an answer"
            raise DownloadFailedError(f"The server disconnected {where}.")
        self._unread += data

    def _find_length(
        self, method: str, status: int, fields: dict[bytes, list[bytes]]
    ) -> int | None:
        coding = b",".join(fields.pop(b"Transfer-Encoding", ())).lower()
        stated = fields.get(b"Content-Length")
        if method == "HEAD":
            fields.setdefault(b"Content-Length", [b"0"])
        elif status in {204, 304}:
            # A body that follows all the same would be read as the next response.
            self._stays_open &= not coding and stated in (None, [b"0"])
            fields[b"Content-Length"] = [b"0"]
        elif b"chunked" in coding:
            fields.pop(b"Content-Length", None)
            self._is_chunked, self._unread = True, b"\n" + self._unread
            return None
        elif stated:
            self._left = _one_length(b",".join(stated))
            fields[b"Content-Length"] = [b"%d" % self._left]
        else:
            self.is_partial, self._stays_open = True, False
            return None
        self.is_done = not self._left
        return self._left

    async def piece(self) -> bytes:
        """More of the body, or none at its end. Raises ResponseDataLossError if it is broken."""
        if self._is_chunked:
            while not (piece := self._whole_chunks()) and not self.is_done:
                self._check_chunk_size()
                self._unread += await self._more_body()
            return piece
        piece, self._unread = self._unread or await self._more_body(), b""
        if not self.is_partial:
            piece, self._unread = piece[: self._left], piece[self._left :]
            self._left -= len(piece)
        self.is_done = not (piece if self.is_partial else self._left)
        return piece

    async def _more_body(self) -> bytes:
        if not (data := await self._receive()) and not self.is_partial:
            raise ResponseDataLossError("The connection ended before the body did.")
        return data

    def _whole_chunks(self) -> bytes:
        """Take all that has come of the body out of its chunks."""
        data, at, pieces = self._unread, 0, []
        while not self._is_in_trailer and at < len(data):
            if self._left:
                pieces.append(piece := data[at : at + self._left])
                at, self._left = at + len(piece), self._left - len(piece)
            elif size := _CHUNK_SIZE.match(data, at):
                self._left = int(size[1], 16)
                self._is_in_trailer = not self._left
                # The last size keeps its line's end, with which the blank line is found.
                at = size.end() + bool(self._left)
            else:
                break
        if self._is_in_trailer and (blank := _BLANK_LINE.search(data, at)):
            at, self.is_done = blank.end(), True
        self._unread = data[at:]
        return b"".join(pieces)

    def _check_chunk_size(self) -> None:
        may_go_on = self._is_in_trailer or _CHUNK_SIZE_BEGUN.fullmatch(self._unread)
        if not may_go_on or len(self._unread) > _LONGEST_HEAD:
            raise ResponseDataLossError(f"The body has a broken chunk: {self._unread[:40]!r}")


def _fields(lines: bytes) -> dict[bytes, list[bytes]]:
    """The headers by name. A line without a colon is passed over, as browsers do."""
    fields: dict[bytes, list[bytes]] = {}
    for line in _FOLD.sub(b"", lines).split(b"\n"):
        name, colon, value = line.partition(b":")
        if colon:
            fields.setdefault(name.strip().title(), []).append(value.strip().replace(b"\r", b" "))
    for name in _HIDDEN:
        fields.pop(name, None)
    return fields


def _one_length(stated: bytes) -> int:
    """A Content-Length may be repeated, but not contradicted."""
    values = [value.strip() for value in stated.split(b",")]
    are_numbers = all(value.isdigit() and len(value) < 100 for value in values)
    if not are_numbers or len(set(map(int, values))) > 1:
        raise DownloadFailedError(f"The Content-Length is not one number: {stated[:80]!r}")
    return int(values[0])
