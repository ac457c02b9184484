"""From Scrapy's request and response to an archived response without secrets, and back."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from scrapy import Request, Spider
from scrapy.http import (
    Headers,
    HtmlResponse,
    JsonResponse,
    Response,
    TextResponse,
    XmlResponse,
)
from scrapy.spiders import CrawlSpider

from crawler.download_state import SCREENSHOT
from crawler.evidence.redact import EvidenceRedactor
from crawler.evidence.warc import ArchivedResponse, HeaderList
from crawler.scheduling.family import NOT_STORED
from crawler.scheduling.rules import RuleIds
from crawler.scheduling.values import Values
from crawler.stores.capture import backdate, captured_at

# The most specific comes first.
_RESPONSE_CLASSES: dict[str, type[Response]] = {
    "html": HtmlResponse,
    "xml": XmlResponse,
    "json": JsonResponse,
    "text": TextResponse,
    "binary": Response,
}
# These say how to download, and may hold logins under any name.
_DOWNLOADERS_META = ("_", "proxy", "playwright_", "http_user", "ftp_user", SCREENSHOT)
# The body is kept as the callback saw it, whole and decoded.
_FRAMING = {b"content-length", b"transfer-encoding"}


def to_archived(
    request: Request,
    response: Response,
    values: Values,
    redactor: EvidenceRedactor,
    context: dict[str, Any],
) -> ArchivedResponse:
    """``context`` holds the job's ``failure``, ``reached_callback`` and the run's ``arguments``."""
    meta = {
        name: value
        for name, value in request.meta.items()
        if not str(name).startswith(_DOWNLOADERS_META)
    }
    # Everything is read once before echoes are removed, since any part may repeat any other.
    own = {"meta": meta, "cb_kwargs": request.cb_kwargs, "arguments": context.get("arguments")}
    redactor.data([own, request.url, request.meta.get("proxy")])
    url = redactor.urls(response.url.encode(errors="replace"))
    sent, received = _headers(request.headers, redactor), _headers(response.headers, redactor)
    request_body = redactor.echoes(redactor.request_body(request.body))
    is_text = isinstance(response, TextResponse)
    body = redactor.links(response.body) if is_text else response.body
    body = redactor.echoes(body)
    own = redactor.data(own)
    context = context | {
        "arguments": own["arguments"],
        "callback": _callback_name(request, values),
        "meta": _pack(own["meta"], values),
        "cb_kwargs": _pack(own["cb_kwargs"], values),
        "type": next(name for name, cls in _RESPONSE_CLASSES.items() if isinstance(response, cls)),
        "encoding": getattr(response, "encoding", None),
    }
    screenshot = request.meta.get(SCREENSHOT)
    return ArchivedResponse(
        url=redactor.echoes(url).decode(errors="replace"),
        captured_at=captured_at(response),
        status=response.status,
        headers=_finish(received, body, redactor),
        body=body,
        method=request.method,
        request_headers=_finish(sent, request_body, redactor),
        request_body=request_body,
        context=context,
        screenshot=screenshot if isinstance(screenshot, bytes) else None,
    )


def _headers(headers: Headers, redactor: EvidenceRedactor) -> list[tuple[bytes, bytes]]:
    return [
        (name, redactor.header(name, value))
        for name, values in headers.items()
        if name.lower() not in _FRAMING
        for value in values
    ]


def _finish(
    headers: list[tuple[bytes, bytes]], body: bytes, redactor: EvidenceRedactor
) -> HeaderList:
    # A browser joins repeated headers with line breaks, which would end the block early.
    lines = [
        (_text(name), _text(b", ".join(redactor.echoes(value).splitlines())))
        for name, value in headers
    ]
    return [*lines, ("Content-Length", str(len(body)))]


def _text(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def _callback_name(request: Request, values: Values) -> str | None:
    try:
        return values.method_name(request.callback) if request.callback else None
    except TypeError:
        return NOT_STORED


def _pack(given: Mapping[Any, Any], values: Values) -> str:
    """In the jobs' own encoding, less whatever a middleware or the callback added that has none."""
    kept = {}
    for name, value in given.items():
        with suppress(TypeError):
            values.pack({name: value})
            kept[name] = value
    return base64.b64encode(values.pack(kept)).decode()


def to_response(archived: ArchivedResponse, spider: Spider, url: str) -> Response:
    """The response with its request. Raises ValueError if today's spider cannot take it."""
    values, context = Values(spider), archived.context
    request = Request(
        url,
        context["callback"] and values.method(context["callback"]),
        method=archived.method,
        headers=_scrapy_headers(archived.request_headers),
        body=archived.request_body,
        meta=values.unpack(base64.b64decode(context["meta"])),
        cb_kwargs=values.unpack(base64.b64decode(context["cb_kwargs"])),
    )
    if isinstance(spider, CrawlSpider) and "rule" in request.meta:
        RuleIds(spider).restore(request, bytes.fromhex(context.get("rule", "")) or None)
    response = _RESPONSE_CLASSES[context["type"]](
        url,
        status=archived.status,
        headers=_scrapy_headers(archived.headers),
        body=archived.body,
        request=request,
        **({"encoding": context["encoding"]} if context["encoding"] else {}),
    )
    backdate(response, archived.captured_at)
    return response


def _scrapy_headers(lines: HeaderList) -> Headers:
    # Given text, Scrapy would change the case of a name's letters beyond ASCII.
    return Headers([(name.encode(), value) for name, value in lines])
