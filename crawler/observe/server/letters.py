"""Dead letters for the dashboard: the newest of a class, and the evidence of an attempt."""

import heapq
from typing import Any

from aiohttp import web
from scrapy.settings import Settings

from crawler.errors import FleetError
from crawler.evidence.storage import warc_storage
from crawler.evidence.warc import DamagedWarc, read_warc
from crawler.frontier import dead
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import EndedJob
from crawler.frontier.views import job_view

_MOST_CHARACTERS = 200_000


async def newest_letters(crawl: Crawl, failure: str, count: int) -> list[EndedJob]:
    newest: list[tuple[float, bytes, str, EndedJob]] = []
    async for letter in dead.read(crawl, dead.Selection(failures=(failure,))):
        add = heapq.heappush if len(newest) < count else heapq.heappushpop
        add(newest, (letter.at, letter.job.id, letter.job.host, letter))
    return [entry[-1] for entry in sorted(newest, reverse=True)]


async def evidence_pointer(crawl: Crawl, letter_id: str, attempt: int) -> str:
    """Taken from the letter, so that a request cannot name a file."""
    try:
        field = bytes.fromhex(letter_id)
    except ValueError:
        field = b""
    for shard in crawl.shards:
        if packed := (await crawl.redis.client.hmget(shard["dead"], field))[0]:
            history = job_view(EndedJob.read(packed).job)["history"]
            if attempt < len(history) and history[attempt]["evidence"]:
                return str(history[attempt]["evidence"])
            raise web.HTTPNotFound(text="That attempt has no evidence.")
    raise web.HTTPNotFound(text="That dead letter has been replayed or purged.")


def evidence_view(settings: Settings, spider: str, pointer: str) -> dict[str, Any]:
    storage = warc_storage(settings, spider)
    try:
        archived = next(read_warc(storage.read_from(pointer), pointer))
    except FileNotFoundError:
        raise web.HTTPNotFound(
            text=f"{storage.location} lacks {pointer}. It has expired, or is on a worker's own "
            "disk. Give fleet serve the workers' FLEET_EVIDENCE_STORE."
        ) from None
    except (OSError, DamagedWarc) as error:
        raise FleetError(f"Cannot read the evidence {pointer} ({error}).") from None
    body = archived.body.decode(archived.context.get("encoding") or "utf-8", "replace")
    shown = ("url", "method", "status", "captured_at", "headers", "request_headers")
    return {name: getattr(archived, name) for name in shown} | {
        "file": pointer,
        "bytes": len(archived.body),
        "body": body[:_MOST_CHARACTERS],
        "cut": len(body) > _MOST_CHARACTERS,
    }
