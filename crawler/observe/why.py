"""What became of a URL, as plain data: by the frontier, and by the store."""

from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

from scrapy.settings import BaseSettings
from w3lib.url import safe_url_string

from crawler.errors import ConfigError
from crawler.frontier.crawl import Crawl
from crawler.frontier.hosts import Hosts
from crawler.frontier.inspector import FoundJob, Inspector
from crawler.frontier.jobs import Field, StoredJob, canonical
from crawler.frontier.keys import ALL_HOSTS
from crawler.frontier.views import iso, job_view
from crawler.policy.seeds import BadSeed, check_url
from crawler.policy.tracking import without_tracking
from crawler.scheduling.dupefilter import url_id
from crawler.stores import open_store


def check_question(url: str) -> None:
    try:
        check_url(url)
    except BadSeed:
        raise ConfigError(f"{url!r} is not a URL. Give it whole: https://...") from None


async def _causes(crawl: Crawl, job: StoredJob) -> AsyncIterator[str]:
    """What keeps a waiting job from starting, besides its host's usual pace."""
    inspector = Inspector(crawl)
    paused = await inspector.paused()
    if ALL_HOSTS in paused:
        yield "The crawl is paused."
    if job.host in paused:
        yield f"The host {job.host} is paused: {paused[job.host]}"
    [host] = await Hosts(crawl).named([job.host])
    failure = f" ({host.failure})" if host.failure else ""
    if host.hold == "breaker open":
        yield f"The breaker is open for {host.host}{failure}."
    elif host.hold == "Retry-After":
        until = iso(crawl.redis.now() + host.due_in)
        yield f"The host asked for a pause{failure}, with a Retry-After that ends at {until}."
    elif host.hold == "slowed after a 429":
        yield "The host was slowed after a 429."
    for section in host.sections:
        if str(job.fields().get(Field.URL)).startswith(section.name):
            what = "whose robots.txt fails" if section.is_robots else "where pages fail"
            yield f"It is set aside with {section.name}, {what} ({section.failure})."
    takers = [one["pools"] for one in await inspector.workers() if one.get("role") != "plan"]
    if not any(not own or job.pool in own for own in takers):
        yield f"No worker takes the pool {job.pool}." if takers else "No worker is alive."


async def _found_view(crawl: Crawl, found_job: FoundJob) -> dict[str, Any]:
    view = {"state": found_job.state} | job_view(found_job.job)
    label = {"dead": "failure", "skipped": "reason", "leased": "worker"}.get(found_job.state)
    if label:
        view[label] = found_job.label
    if found_job.at:
        view["due_at" if found_job.state == "delayed" else "at"] = iso(found_job.at)
    is_waiting = found_job.state in {"queued", "delayed"}
    if is_waiting and (causes := [cause async for cause in _causes(crawl, found_job.job)]):
        view["held_by"] = causes
    return view


def _only_followed(found_job: FoundJob, url: str) -> bool:
    """Whether the job was only redirected to the URL, and shared its own job's fate."""
    origin = found_job.job.fields().get(Field.ORIGIN, url)
    is_follower = found_job.state == "following" or found_job.label == "duplicate"
    return is_follower and canonical(origin) != canonical(url)


async def why_view(crawl: Crawl, url: str) -> dict[str, Any]:
    """The state is that of the URL's first job. ``others`` has any further ones."""
    view = await _view_of(crawl, url := safe_url_string(url))
    # A spider asks for what a feed lists without the parameters that only count its readers.
    if view["state"] == "unknown" and (plain := without_tracking(url)) != url:
        found = await _view_of(crawl, plain)
        if found["state"] != "unknown":
            return found | {"url": url, "found_as": plain}
    return view


async def _view_of(crawl: Crawl, url: str) -> dict[str, Any]:
    inspector, host = Inspector(crawl), urlsplit(url).hostname or ""
    if sightings := [
        one for one in await inspector.find(url, host) if not _only_followed(one, url)
    ]:
        first, *others = [await _found_view(crawl, one) for one in sightings]
        return first | {"url": url} | ({"others": others} if others else {})
    trace = await inspector.trace(url, url_id(url))
    bare = {"url": url, "host": host, "history": []}
    if trace.purged_as:
        return bare | {"state": "purged", "failure": trace.purged_as}
    if trace.skipped_as:
        return bare | {"state": "skipped", "reason": trace.skipped_as, "at": None}
    # The mark stays on a seed that came back and was dropped for its job_id.
    if trace.was_spilled and not trace.was_queued and (await inspector.run()).state == "running":
        return bare | {"state": "queued", "spilled": True}
    return {"url": url, "state": "done" if trace.was_queued and not trace.has_failed else "unknown"}


async def add_records(view: dict[str, Any], settings: BaseSettings, spider: str) -> None:
    """Adds what the store has from the URL, if there is a store."""
    if settings.get("FLEET_STORE"):
        async with open_store(settings) as store:
            for url in dict.fromkeys([view["url"], without_tracking(view["url"])]):
                records = await store.records_from(spider, url)
                refused = await store.quarantined_from(spider, url)
                if records or refused:
                    view |= {} if url == view["url"] else {"found_as": url}
                    break
        view["records"] = [record.key for record in records]
        view["quarantined"] = [entry.reason for entry in refused]
        if records and view["state"] == "unknown":
            view["state"] = "done"
