"""Evidence as WARC records: the response, the request, our context and any screenshot."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from http.client import responses as phrases
from io import BytesIO
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

from warcio.archiveiterator import ArchiveIterator
from warcio.exceptions import ArchiveLoadFailed
from warcio.recordloader import ArcWarcRecord, ArcWarcRecordLoader
from warcio.statusandheaders import (
    StatusAndHeaders,
    StatusAndHeadersParser,
    StatusAndHeadersParserException,
)
from warcio.warcwriter import WARCWriter

from crawler.errors import FleetError

FORMAT = 1
HeaderList = list[tuple[str, str]]


@dataclass(slots=True)
class ArchivedResponse:
    """A response and its request as a WARC file holds them, already redacted."""

    url: str
    captured_at: str
    status: int
    headers: HeaderList
    body: bytes
    method: str = "GET"
    request_headers: HeaderList = field(default_factory=list)
    request_body: bytes = b""
    #: What ``reparse`` needs besides: see ``crawler.evidence.responses``.
    context: dict[str, Any] = field(default_factory=dict)
    screenshot: bytes | None = None


class DamagedWarc(Exception):
    """A WARC file that is cut short or fails its digests."""


class _Head(StatusAndHeaders):
    """In UTF-8. warcio would percent-encode some text beyond ASCII, and fail on the rest."""

    def compute_headers_buffer(self, header_filter: Any = None) -> None:
        self.headers_buff = self.to_bytes()


def write_warc(responses: Sequence[ArchivedResponse]) -> tuple[bytes, list[int]]:
    """A gzipped WARC file, and the offset in it of each response."""
    output = BytesIO()
    writer = WARCWriter(output, gzip=True, warc_version="1.1")
    info = {"software": "scrapy-fleet", "format": "WARC File Format 1.1"}
    writer.write_record(writer.create_warcinfo_record(None, info))
    offsets = []
    for archived in responses:
        offsets.append(output.tell())
        _write_records(writer, archived)
    return output.getvalue(), offsets


def _write_records(writer: WARCWriter, archived: ArchivedResponse) -> None:
    response_id = f"<urn:uuid:{uuid4()}>"

    def write(kind: str, body: bytes, http: Any = None, content_type: str = "") -> None:
        link = "WARC-Record-ID" if kind == "response" else "WARC-Concurrent-To"
        if http and not archived.url.startswith(ArcWarcRecordLoader.HTTP_SCHEMES):
            # Readers look for no head under such a URL, so the payload's digest must cover it.
            body, http = http.to_bytes() + body, None
        record = writer.create_warc_record(
            archived.url,
            kind,
            BytesIO(body),
            len(body),
            content_type,
            {"WARC-Date": archived.captured_at, link: response_id},
            http_headers=http,
        )
        writer.write_record(record)

    status = f"{archived.status} {phrases.get(archived.status, 'Unknown')}"
    write("response", archived.body, _Head(status, archived.headers, "HTTP/1.1"))
    parts = urlsplit(archived.url)
    line = f"{archived.method} {parts.path or '/'}{parts.query and '?'}{parts.query} HTTP/1.1"
    headers = _Head(line, archived.request_headers, is_http_request=True)
    write("request", archived.request_body, headers)
    if archived.screenshot:
        write("resource", archived.screenshot, content_type="image/png")
    # Last, so that a response that has it is whole.
    context = json.dumps({"fleet_format": FORMAT, **archived.context}, default=str)
    write("metadata", context.encode(), content_type="application/json")


def read_warc(content: bytes, name: str) -> Iterator[ArchivedResponse]:
    """The responses of a file that ``write_warc`` made. Raises ``DamagedWarc``."""
    archived = None
    found = 0
    try:
        for record in ArchiveIterator(BytesIO(content), check_digests="raise"):
            http, payload = _head_of(record), record.raw_stream.read()
            if record.rec_type == "response":
                url, at = record.rec_headers["WARC-Target-URI"], record.rec_headers["WARC-Date"]
                archived = ArchivedResponse(
                    url, at, int(http.get_statuscode()), http.headers, payload
                )
            elif archived and record.rec_type == "request":
                archived.method, archived.request_headers = http.protocol, http.headers
                archived.request_body = payload
            elif archived and record.rec_type == "resource":
                archived.screenshot = payload
            elif archived and record.rec_type == "metadata":
                archived.context = json.loads(payload)
                if (version := archived.context.pop("fleet_format")) > FORMAT:
                    raise FleetError(
                        f"The evidence {name} has format {version}, and this release knows "
                        f"formats up to {FORMAT}. Upgrade scrapy-fleet."
                    )
                yield archived
                archived, found = None, found + 1
    except (
        ArchiveLoadFailed,
        StatusAndHeadersParserException,
        zlib.error,
        AttributeError,
        EOFError,
        KeyError,
        ValueError,
    ) as error:
        raise DamagedWarc(" ".join(str(error).split())[:100]) from None
    if archived or not found:
        raise DamagedWarc("it ends too soon")


def _head_of(record: ArcWarcRecord) -> Any:
    if record.http_headers is None and record.rec_type in {"response", "request"}:
        return StatusAndHeadersParser([], verify=False).parse(record.raw_stream)
    return record.http_headers
