"""``fleet import-scrapy-redis SPIDER``"""

import argparse
import sys
import uuid
from collections import Counter
from collections.abc import AsyncIterator

from crawler.cli.crawl_command import CrawlCommand, show
from crawler.config.fleet import Config
from crawler.errors import FleetError
from crawler.frontier.crawl import Crawl
from crawler.frontier.jobs import member
from crawler.frontier.runs import Run, Runs
from crawler.frontier.writer import JobWriter
from crawler.scheduling.codec import CodecError
from crawler.scheduling.scrapy_redis_queue import codec_for, job_from

PAGE = 1000
REFUSALS_SHOWN = 10


class Command(CrawlCommand):
    """The command that carries over scrapy-redis's queue and seen set."""

    summary = "Carry over scrapy-redis's queue and seen set, and leave its keys as they are"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--dry-run", action="store_true", help="only read and count")

    def _key(self, setting: str, default: str, spider: str) -> str:
        return str(self.settings.get(setting) or default).replace("%(spider)s", spider)

    async def act(self, crawl: Crawl, args: list[str], opts: argparse.Namespace) -> None:
        queue = self._key("SCHEDULER_QUEUE_KEY", "%(spider)s:requests", args[0])
        seen = self._key("SCHEDULER_DUPEFILTER_KEY", "%(spider)s:dupefilter", args[0])
        if not await crawl.redis.client.exists(queue, seen):
            raise FleetError(
                f"Redis at {crawl.redis.address} has neither {queue} nor {seen}. Check REDIS_URL, "
                "SCHEDULER_QUEUE_KEY and SCHEDULER_DUPEFILTER_KEY."
            )
        self._terms = Config.read(self.settings).terms
        self._counts = Counter({"requests": 0, "seen": 0, "refused": 0})
        runs = Runs(crawl, f"import:{uuid.uuid4().hex[:8]}")
        run = None if opts.dry_run else await runs.join(persist=True)
        try:
            await self._import_seen(crawl, seen, run)
            await self._import_queue(crawl, queue, run, runs.worker)
        finally:
            if run:
                await runs.leave(run)
        text = "{requests:,} requests and {seen:,} seen fingerprints; refused {refused:,}"
        verb = "Would import" if opts.dry_run else "Imported"
        show(
            opts, self._counts, f"{verb} {text.format(**self._counts)}. The old keys are unchanged."
        )
        if self._counts["refused"]:
            raise FleetError(
                "What was refused is only in the old keys. Finish it with scrapy-redis."
            )

    def _refuse(self, what: str) -> None:
        self._counts["refused"] += 1
        if self._counts["refused"] <= REFUSALS_SHOWN:
            print(f"Refused {what}.", file=sys.stderr)

    async def _import_seen(self, crawl: Crawl, key: str, run: Run | None) -> None:
        cursor = None
        while cursor != 0:
            cursor, page = await crawl.redis.client.sscan(key, cursor or 0, count=PAGE)
            members = []
            for fingerprint in page:
                try:
                    members.append(member(bytes.fromhex(fingerprint.decode())[:8]))
                except ValueError:
                    self._refuse(f"{fingerprint[:60]!r}, which is not a fingerprint")
            self._counts["seen"] += len(members)
            # A fingerprint does not tell its host, so every shard gets it.
            for shard in crawl.shards if run else ():
                bloom = self._terms.bloom_per_shard(len(crawl.shards))
                arguments = {"members": members, "generation": run and run.generation, **bloom}
                await crawl.redis.call("remember", [shard.crawl], arguments)

    async def _import_queue(self, crawl: Crawl, key: str, run: Run | None, name: str) -> None:
        codec, writer = codec_for(crawl.name), run and JobWriter(crawl, run, self._terms, name)
        async for page in _queued(crawl, key):
            jobs = []
            for stored in page:
                try:
                    jobs.append(job_from(stored, codec))
                except CodecError as error:
                    self._refuse(f"a request: {error}")
            self._counts["requests"] += len(jobs)
            if writer:
                await writer.queue(jobs)
        if writer:
            await writer.close()


async def _queued(crawl: Crawl, key: str) -> AsyncIterator[list[bytes]]:
    """Oldest first, from the sorted set or list that the project's queue class uses."""
    redis, start = crawl.redis.client, 0
    is_sorted = await redis.type(key) == b"zset"
    while True:
        if is_sorted:
            page = await redis.zrange(key, start, start + PAGE - 1)
        else:
            page = (await redis.lrange(key, -start - PAGE, -start - 1))[::-1]
        if not page:
            return
        yield page
        start += PAGE
