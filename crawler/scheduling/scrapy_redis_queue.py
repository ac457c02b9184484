"""Reads the requests that scrapy-redis has queued, as plain data."""

import io
import json
import pickle
from collections import OrderedDict
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any

from scrapy import Request, Spider

from crawler.frontier.jobs import Field, NewJob, derive_id, pack_payload, unpack_payload
from crawler.scheduling.codec import Codec, CodecError
from crawler.scheduling.enqueuer import host_of

_PLAIN = {
    (kind.__module__, kind.__name__): kind
    for kind in (OrderedDict, Decimal, date, datetime, time, timedelta, timezone, set, frozenset)
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _PLAIN:
            raise CodecError(f"it holds a {module}.{name}, which is not plain data")
        return _PLAIN[module, name]


def job_from(stored: bytes, codec: Codec) -> NewJob:
    """Raises CodecError. The job is unfiltered, since the old seen set already has its URL."""
    try:
        is_json = stored.startswith(b"{")
        fields = json.loads(stored) if is_json else _PlainUnpickler(io.BytesIO(stored)).load()
        methods = {Field.CALLBACK: fields.get("callback"), Field.ERRBACK: fields.get("errback")}
        plain = set(Request.attributes) - {"callback", "errback"}
        request = Request(**{name: value for name, value in fields.items() if name in plain})
        payload = unpack_payload(codec.encode(request, {f: n for f, n in methods.items() if n}))
        # Scrapy's own subclasses differ only in how they build the body.
        if not (kind := fields.get("_class", "scrapy.")).startswith("scrapy."):
            payload[Field.CLASS] = ":".join(kind.rsplit(".", 1))
            known = {*Request.attributes, "_class"}
            payload[Field.EXTRA] = {name: fields[name] for name in fields.keys() - known}
        packed = pack_payload(payload)
    except CodecError:
        raise
    except Exception as error:
        raise CodecError(f"it is not a request ({type(error).__name__}: {error})") from None
    return NewJob(
        derive_id(stored), host_of(request), packed, priority=request.priority, filtered=False
    )


def codec_for(name: str) -> Codec:
    """Callbacks are already names, so no spider's class is needed."""
    return Codec(Spider(name))
