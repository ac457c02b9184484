"""A Scrapy request as a job's payload, and back."""

from collections.abc import Callable
from typing import Any

from scrapy import Request, Spider
from scrapy.http import FormRequest, JsonRequest
from scrapy.spiders import CrawlSpider

from crawler.frontier.jobs import Field
from crawler.scheduling.objects import NotInSpider, class_name, loaded_class, state_of
from crawler.scheduling.rules import RuleIds
from crawler.scheduling.values import DefaultSlot as DefaultSlot
from crawler.scheduling.values import Values

Payload = dict[int, Any]
LARGEST_JOB = 16 * 1024 * 1024

# Plain integers, since msgpack would hand each member of the enum to the slow path.
_URL, _CALLBACK, _ERRBACK = int(Field.URL), int(Field.CALLBACK), int(Field.ERRBACK)
_HEADERS, _META, _DEPTH = int(Field.HEADERS), int(Field.META), int(Field.DEPTH)
_REFERER, _CLASS, _EXTRA = int(Field.REFERER), int(Field.CLASS), int(Field.EXTRA)
_CB_KWARGS, _RULE, _MADE_FROM = int(Field.CB_KWARGS), int(Field.RULE), int(Field.MADE_FROM)
_DEFAULTS: tuple[tuple[int, str, Any], ...] = (
    (int(Field.METHOD), "method", "GET"),
    (int(Field.BODY), "body", b""),
    (int(Field.COOKIES), "cookies", {}),
    (_CB_KWARGS, "cb_kwargs", {}),
    (int(Field.ENCODING), "encoding", "utf-8"),
    (int(Field.FLAGS), "flags", []),
    (int(Field.DONT_FILTER), "dont_filter", False),
)


class CodecError(Exception):
    """A request cannot be written as a job, or a job cannot be read as a request."""


class Unstorable(CodecError):
    """A request holds something that only this process can have. It can still run here."""

    def __init__(self, request: Request, part: str, what: str) -> None:
        super().__init__(f"The request for {request.url} cannot be queued: {part} holds {what}.")
        self.request, self.part, self.what = request, part, what


class NeedsOtherCode(CodecError):
    """A job is whole, but was made by another version of the spider."""

    def __init__(self, lack: NotInSpider) -> None:
        super().__init__(f"The job cannot be read: {lack}. {lack.advice}.")
        self.lack = lack


def _shared_length(one: bytes, other: bytes) -> int:
    """The length of their common prefix, found without a loop in Python."""
    length = min(len(one), len(other))
    difference = int.from_bytes(one[:length]) ^ int.from_bytes(other[:length])
    return length - (difference.bit_length() + 7) // 8


class Codec:
    """Writes a spider's requests as job payloads, and reads them back."""

    def __init__(self, spider: Spider) -> None:
        #: Makes the request of a job with ``Field.MADE_FROM`` again.
        self.remake: Callable[[bytes, int], Request] | None = None
        self._values = Values(spider)
        self._rules = RuleIds(spider) if isinstance(spider, CrawlSpider) else None

    def encode(self, request: Request, carried: Payload | None = None) -> bytes:
        """``carried`` adds the fields that belong to the job rather than to its request."""
        try:
            payload = self._describe(request)
            if carried:
                payload |= {int(field): value for field, value in carried.items()}
            own: tuple[Any, ...] = ()
            if _META in payload or _CB_KWARGS in payload or _EXTRA in payload:
                own = payload.get(_META), payload.get(_CB_KWARGS), payload.get(_EXTRA)
            packed = self._values.pack(payload, own)
            if _CLASS in payload and type(request) not in {FormRequest, JsonRequest}:
                self._check_class(request, packed)
        except TypeError as error:
            raise Unstorable(request, self._culprit(request), str(error)) from None
        if len(packed) > LARGEST_JOB:
            raise CodecError(
                f"The request for {request.url[:200]} has {len(packed):,} bytes, and a job's limit "
                f"is {LARGEST_JOB:,}. Keep large data in a store, and pass its key in meta."
            )
        return packed

    def _describe(self, request: Request) -> Payload:
        payload: Payload = {_URL: request.url}
        if request.callback:
            payload[_CALLBACK] = self._values.method_name(request.callback)
        if request.errback:
            payload[_ERRBACK] = self._values.method_name(request.errback)
        for field, name, default in _DEFAULTS:
            if (value := getattr(request, name)) != default:
                payload[field] = value
        headers = dict(dict.items(request.headers))
        if len(headers.get(b"Referer", ())) == 1:
            referer = headers.pop(b"Referer")[0]
            shared = _shared_length(referer, request.url.encode())
            payload[_REFERER] = [shared, referer[shared:]]
        if headers:
            payload[_HEADERS] = headers
        meta = dict(request.meta)
        # Left by the download of the request that this one was copied from.
        meta.pop("download_latency", None)
        if isinstance(meta.get("download_slot"), DefaultSlot):
            del meta["download_slot"]
        if "depth" in meta:
            payload[_DEPTH] = meta.pop("depth")
        if meta:
            payload[_META] = meta
            if self._rules and (rule := self._rules.id_at(meta.get("rule"))):
                payload[_RULE] = rule
        if type(request) is not Request:
            payload[_CLASS] = class_name(type(request))
            own = (name for name in request.attributes if name not in Request.attributes)
            payload[_EXTRA] = {name: getattr(request, name) for name in own}
        return payload

    def _check_class(self, request: Request, packed: bytes) -> None:
        """A subclass may hold more than its ``attributes``, or build itself in its own way."""
        kind = type(request).__name__
        try:
            back = self.decode(packed, request.priority)[0]
            own, other = (_comparable(one) for one in (request, back))
            changed = [name for name in own | other if own.get(name) != other.get(name)]
        except Exception as error:
            raise TypeError(f"a {kind}, which cannot be built again ({error})") from None
        if changed:
            raise TypeError(f"a {kind}, whose {', '.join(changed)} would not come back the same")

    def _culprit(self, request: Request) -> str:
        for name in ("callback", "errback", *request.attributes):
            if name == "headers":
                continue
            value = getattr(request, name)
            is_map = type(value) is dict
            for key, part in value.items() if is_map else [(None, value)]:
                try:
                    self._values.pack([key, part])
                except TypeError:
                    return f"{name}[{key!r}]" if is_map else name
        return "its class"

    def decode(self, packed: bytes, priority: int = 0) -> tuple[Request, Payload]:
        try:
            payload: Payload = self._values.unpack(packed)
            if _MADE_FROM in payload and self.remake:
                return self.remake(*payload[_MADE_FROM]), payload
            return self._build(payload, priority), payload
        except NotInSpider as lack:
            raise NeedsOtherCode(lack) from None
        except Exception as error:
            raise CodecError(f"The job cannot be read: {error}.") from None

    def _build(self, payload: Payload, priority: int) -> Request:
        url = payload[_URL]
        options = {name: payload[field] for field, name, _ in _DEFAULTS if field in payload}
        if _CALLBACK in payload:
            options["callback"] = self._values.method(payload[_CALLBACK])
        if _ERRBACK in payload:
            options["errback"] = self._values.method(payload[_ERRBACK])
        headers, meta = payload.get(_HEADERS, {}), payload.get(_META, {})
        if _REFERER in payload:
            shared, rest = payload[_REFERER]
            headers[b"Referer"] = url.encode()[:shared] + rest
        if _DEPTH in payload:
            meta["depth"] = payload[_DEPTH]
        kind = Request
        if _CLASS in payload:
            kind = loaded_class(payload[_CLASS], Request)
            # A subclass may default to another method.
            options = {"method": "GET"} | options | payload[_EXTRA]
        request = kind(url=url, headers=headers, meta=meta, priority=priority, **options)
        if self._rules and "rule" in meta:
            self._rules.restore(request, payload.get(_RULE))
        return request


def _comparable(request: Request) -> dict[str, Any]:
    state = {name: v for name, v in state_of(request).items() if name not in Request.__slots__}
    state |= {name: getattr(request, name) for name in request.attributes}
    spent = {"download_latency", "download_slot"}
    return state | {"meta": {key: v for key, v in request.meta.items() if key not in spent}}
