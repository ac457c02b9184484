"""A crawl's dead letters: reading, replaying and purging them."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from crawler.frontier import seeds
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import EndedJob, Field, member, pack_payload, renewed
from crawler.frontier.keys import Keys
from crawler.frontier.origins import origin_of, url_key

_PAGE = 200


@dataclass(frozen=True)
class Selection:
    """Which letters a command acts on. What is left empty matches all."""

    failures: tuple[str, ...] = ()
    #: A host, or a domain with its subdomains.
    host: str = ""
    url: str = ""
    died_after: float = float("-inf")
    died_before: float = float("inf")

    def matches(self, letter: EndedJob) -> bool:
        return self.takes(letter.label, letter.job.host, letter.at, letter.job.is_for)

    def takes(self, failure: str, host: str, died_at: float, is_for: Callable[[str], bool]) -> bool:
        return (
            (not self.failures or failure in self.failures)
            and (not self.host or f".{host}".endswith(f".{self.host}"))
            and (not self.url or is_for(self.url))
            and self.died_after <= died_at <= self.died_before
        )


async def _pages(crawl: Crawl, selection: Selection) -> AsyncIterator[tuple[Keys, list[EndedJob]]]:
    for shard in crawl.shards:
        # HSCAN may return a field twice.
        passed: set[bytes] = set()
        cursor = None
        while cursor != 0:
            cursor, page = await crawl.redis.client.hscan(shard["dead"], cursor or 0, count=_PAGE)
            letters = [EndedJob.read(packed) for name, packed in page.items() if name not in passed]
            passed.update(page)
            if chosen := [letter for letter in letters if selection.matches(letter)]:
                yield shard, chosen


async def read(crawl: Crawl, selection: Selection) -> AsyncIterator[EndedJob]:
    async for _, letters in _pages(crawl, selection):
        for letter in letters:
            yield letter


async def purge(crawl: Crawl, selection: Selection) -> int:
    purged = 0
    async for shard, letters in _pages(crawl, selection):
        rows = [[one.job.id, one.label, round(one.at * 1000), _url_keys(one)] for one in letters]
        purged += (await crawl.redis.call("purge", [shard.crawl], {"letters": rows}))[b"purged"]
    return purged


def _url_keys(letter: EndedJob) -> list[bytes]:
    fields = letter.job.fields()
    return [url_key(fields[name]) for name in (Field.URL, Field.ORIGIN) if name in fields]


async def replay(crawl: Crawl, selection: Selection) -> int:
    """Queue the jobs again, each at its own URL, with a whole new budget and its history kept."""
    replayed = 0
    async for shard, letters in _pages(crawl, selection):
        jobs: dict[Keys, list[Any]] = {}
        for letter in letters:
            job = origin_of(letter.job)
            if Field.RAW_SEED in (fields := job.fields()):
                await seeds.push(crawl, [fields[Field.RAW_SEED]])
                replayed += await crawl.redis.client.hdel(shard["dead"], letter.job.id)
                continue
            own_shard = shard if job is letter.job else crawl.shard_of(job.host)
            if own_shard is not shard:
                await _move(crawl, letter.job.id, shard, own_shard)
            fresh = renewed(fields) | {Field.REPLAYED_AT: crawl.redis.now()}
            payload = pack_payload(fresh) if fields else job.payload
            row = [job.id, job.host, job.pool, job.priority, payload]
            jobs.setdefault(own_shard, []).append([letter.job.id, row, member(job.id)])
        for own_shard, rows in jobs.items():
            reply = await crawl.redis.call("replay", [own_shard.crawl], {"letters": rows})
            replayed += reply[b"replayed"]
    return replayed


async def _move(crawl: Crawl, letter_id: bytes, source: Keys, target: Keys) -> None:
    """Copied first, so that a command that is cut off loses no letter."""
    if packed := await crawl.redis.client.hget(source["dead"], letter_id):
        await crawl.redis.client.hset(target["dead"], letter_id, packed)
        await crawl.redis.client.hdel(source["dead"], letter_id)
