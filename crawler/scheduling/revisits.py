"""Makes done jobs due again, and asks only whether their pages have changed."""

import asyncio

from scrapy import Request
from scrapy.http import Response

from crawler.config.options import parse_duration
from crawler.errors import ConfigError
from crawler.frontier.budget import PageBudget
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import Field, member, pack_payload, renewed, unpack_payload
from crawler.frontier.leases import Settlement, Terms
from crawler.frontier.runs import Run
from crawler.scheduling.codec import CodecError
from crawler.scheduling.job import Job

#: Each header of a response, and the one that sends its value back.
CONDITIONS = {b"Etag": b"If-None-Match", b"Last-Modified": b"If-Modified-Since"}
#: More than the hour by which a day is short when the clocks go forward.
_LONGEST_SLACK = 7200
_OF_ONE_VISIT = (
    *(Field.HISTORY, Field.FIRST_JOB, Field.FIRST_NAME),
    *(Field.ITEMS_DROPPED, Field.REPLAYED_AT),
)


def interval_of(request: Request, default: float) -> float:
    """Seconds until the request is due again once it is done, or 0 for never."""
    own = request.meta.get("revisit_after", default)
    if not own or request.method != "GET":
        return 0
    try:
        return parse_duration(own, "meta['revisit_after']")
    except ConfigError as error:
        raise CodecError(str(error)) from None


def is_unchanged(job: Job, response: Response | None) -> bool:
    return response is not None and response.status == 304 and Field.VALIDATORS in job.payload


def next_visit(job: Job, response: Response | None, default: float, run: Run | None) -> Settlement:
    """What a job's "done" adds, so that Redis records its next visit in the same step.

    With ``run``, the wait counts from that run's beginning, and ends a little early. So a schedule
    whose period is the interval finds every page due, though its runs never start on the dot.
    """
    if response is None or not (interval := interval_of(job.request, default)):
        return {}
    validators = dict(job.payload[Field.VALIDATORS]) if is_unchanged(job, response) else {}
    for name, condition in CONDITIONS.items():
        if value := response.headers.get(name):
            validators[condition] = value
    payload = renewed(unpack_payload(job.lease.job.payload)) | {Field.VALIDATORS: validators}
    for field in _OF_ONE_VISIT:
        payload.pop(field, None)
    request_id = job.dupefilter.request_id(job.request)
    if run:
        interval -= min(interval / 10, _LONGEST_SLACK)
    due = max(int(interval * 1000), 1), run.id if run else 0
    return {"revisit": (member(request_id), request_id, pack_payload(payload), *due)}


async def queue_due(
    crawl: Crawl, run: Run, terms: Terms, waits: bool, budget: PageBudget | None
) -> bool:
    """Whether any were due. A worker that ends with its run takes those due when that began."""
    # start() comes first, since a request of it replaces the revisit of its URL.
    if run.start == "pending" or run.replay or run.skips_as:
        return False
    if budget:
        due = (budget.queue_revisits(shard, None if waits else run.id) for shard in crawl.shards)
        return any(await asyncio.gather(*due))
    arguments = {"generation": run.generation, **terms.bloom_per_shard(len(crawl.shards))}
    if not waits:
        arguments["before"] = run.id
    calls = (crawl.redis.call("revisit", [shard.crawl], arguments) for shard in crawl.shards)
    return any(reply[b"queued"] for reply in await asyncio.gather(*calls))
