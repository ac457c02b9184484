"""When and how a response was fetched."""

from weakref import WeakKeyDictionary

from scrapy.http import Response

from crawler.stores.items import Capture
from crawler.stores.record import storable, timestamp

# Not in meta, which spiders hand on to other requests.
_times: WeakKeyDictionary[Response, str] = WeakKeyDictionary()


def captured_at(response: Response) -> str:
    """When ``response`` arrived. The first call decides, so ``response_received`` makes it."""
    return _times.get(response) or _times.setdefault(response, timestamp())


def backdate(response: Response, moment: str) -> None:
    """Give a response from the evidence the time at which it first arrived."""
    _times[response] = moment


def capture_of(response: Response | None, spiders_schema: str | None) -> Capture:
    if response is None:
        return Capture(timestamp(), schema_version=spiders_schema)
    meta = response.request.meta if response.request is not None else {}
    job_id, version, mode = meta.get("job_id"), meta.get("schema_version"), meta.get("fetch_mode")
    return Capture(
        captured_at(response),
        storable(response.url),
        "browser" if mode == "browser" or meta.get("playwright") else "http",
        None if job_id is None else storable(str(job_id)),
        spiders_schema if version is None else storable(str(version)),
    )
