"""A crawl's dead letters: reading, replaying and purging them."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from crawler.frontier import seeds
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import EndedJob, Field, member, pack_payload, renewed
from crawler.frontier.keys import Keys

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
        purged += await crawl.redis.client.hdel(shard["dead"], *(one.job.id for one in letters))
    return purged


async def replay(crawl: Crawl, selection: Selection) -> int:
    """Queue the jobs again, each with a whole new budget and its history kept."""
    replayed = 0
    async for shard, letters in _pages(crawl, selection):
        jobs = []
        for letter in letters:
            fields = letter.job.fields()
            if Field.RAW_SEED in fields:
                await seeds.push(crawl, [fields[Field.RAW_SEED]])
                replayed += await crawl.redis.client.hdel(shard["dead"], letter.job.id)
            else:
                payload = pack_payload(renewed(fields)) if fields else letter.job.payload
                jobs.append([letter.job.id, payload, member(letter.job.id)])
        reply = await crawl.redis.call("replay", [shard.crawl], {"letters": jobs})
        replayed += reply[b"replayed"]
    return replayed
