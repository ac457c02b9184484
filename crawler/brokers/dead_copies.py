"""Shows the frontier's dead letters to those who watch a broker."""

import asyncio
import copy
import logging
from datetime import UTC, datetime
from time import monotonic

from crawler.brokers.base import DEAD, Message, deliver
from crawler.brokers.envelopes import death_headers, job_as_seed
from crawler.brokers.publisher import Publisher
from crawler.frontier import dead
from crawler.frontier.jobs import EndedJob, Field, pack_payload, renewed
from crawler.frontier.keys import Keys
from crawler.frontier.origins import origin_of
from crawler.frontier.views import letter_view
from crawler.stores.base import pages
from crawler.stores.record import timestamp

logger = logging.getLogger(__name__)


class DeadLetterCopier(Publisher):
    """The publisher of the frontier's dead letters, to the seeds' dead-letter queue."""

    _lock, _pause = "dead_copies_lock", 0.5

    def _progress(self, shard: Keys) -> str:
        # Outside the crawl's prefix: like the dead letters, it outlives a reset.
        return f"{shard.shard}dead_copied:{self.crawl.name}"

    async def _deaths(self, shard: Keys) -> tuple[bytes, int]:
        """What changes with each death, or nothing if the run had none; and the shard's time."""
        reply = await self.crawl.redis.call("level", [shard.crawl], {})
        run, count = dict(reply[b"level"]).get(b"run"), dict(reply[b"tally"]).get(b"dead")
        return b"%s:%s" % (run, count) if run and count else b"", reply[b"now"]

    async def _is_behind(self, shard: Keys) -> bool:
        deaths, _ = await self._deaths(shard)
        return bool(deaths) and deaths != await self._redis("hget", self._progress(shard), "deaths")

    async def _publish(self, shard: Keys) -> None:
        deaths, _ = await self._deaths(shard)
        # So that every letter counted above is from before ``until``.
        await asyncio.sleep(0.005)
        began, (_, until) = monotonic(), await self._deaths(shard)
        since = int(await self._redis("hget", self._progress(shard), "until") or 0)
        one_shard = copy.copy(self.crawl)
        one_shard.shards = [shard]
        new = dead.Selection(died_after=(since - 0.5) / 1000, died_before=(until - 0.5) / 1000)

        async def read() -> list[Message]:
            return [self._copy(letter) async for letter in dead.read(one_shard, new)]

        copies = await self.crawl.redis.persist(read)
        took = monotonic() - began
        for page in pages(copies):
            for refusal in filter(None, await deliver(self.broker, page, self.outage_policy)):
                logger.warning("A dead letter is kept in Redis alone: %s.", refusal)
        await self._redis("hset", self._progress(shard), mapping={"until": until, "deaths": deaths})
        # Finding the new letters reads all of them.
        await asyncio.sleep(min(10 * took, self.terms.lease_seconds / 4))

    def _copy(self, letter: EndedJob) -> Message:
        job, view = origin_of(letter.job), letter_view(letter)
        fields = job.fields()
        if Field.RAW_SEED in fields:
            body = fields[Field.RAW_SEED]
        else:
            seed = {"url": fields.get(Field.URL, ""), "priority": job.priority}
            payload = pack_payload(renewed(fields))
            body = job_as_seed(self.spider, payload, **seed)
        at = timestamp(datetime.fromtimestamp(letter.at, UTC))
        headers = death_headers(letter.label, view["detail"], view["attempts"], at)
        return Message(body, job.host, DEAD, f"{job.id.hex()}@{at}", headers)
