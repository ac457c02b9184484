"""What became of a URL, as plain data: by the frontier, and by the store."""

from typing import Any
from urllib.parse import urlsplit

from scrapy.settings import BaseSettings
from w3lib.url import safe_url_string

from crawler.errors import ConfigError
from crawler.frontier.crawl import Crawl
from crawler.frontier.inspector import FoundJob, Inspector
from crawler.frontier.jobs import Field, canonical
from crawler.frontier.views import iso, job_view
from crawler.policy.seeds import BadSeed, check_url
from crawler.scheduling.dupefilter import url_id
from crawler.stores import open_store


def check_question(url: str) -> None:
    try:
        check_url(url)
    except BadSeed:
        raise ConfigError(f"{url!r} is not a URL. Give it whole: https://...") from None


def _found_view(found_job: FoundJob) -> dict[str, Any]:
    view = {"state": found_job.state} | job_view(found_job.job)
    label = {"dead": "failure", "skipped": "reason", "leased": "worker"}.get(found_job.state)
    if label:
        view[label] = found_job.label
    if found_job.at:
        view["due_at" if found_job.state == "delayed" else "at"] = iso(found_job.at)
    return view


def _own_jobs(jobs: list[FoundJob], url: str) -> list[FoundJob]:
    """Leaves out the jobs that were only redirected to the URL and shared its own job's fate."""
    return [one for one in jobs if not _only_followed(one, url)]


def _only_followed(found_job: FoundJob, url: str) -> bool:
    origin = found_job.job.fields().get(Field.ORIGIN, url)
    is_follower = found_job.state == "following" or found_job.label == "duplicate"
    return is_follower and canonical(origin) != canonical(url)


async def why_view(crawl: Crawl, url: str) -> dict[str, Any]:
    """The state is that of the URL's first job. ``others`` has any further ones."""
    url, inspector = safe_url_string(url), Inspector(crawl)
    host = urlsplit(url).hostname or ""
    if sightings := _own_jobs(await inspector.find(url, host), url):
        first, *others = map(_found_view, sightings)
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
            records = await store.records_from(spider, view["url"])
            refused = await store.quarantined_from(spider, view["url"])
        view["records"] = [record.key for record in records]
        view["quarantined"] = [entry.reason for entry in refused]
        if records and view["state"] == "unknown":
            view["state"] = "done"
