"""Moves records from a broker to stores."""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from time import monotonic

from crawler.brokers.base import BATCH, MAIN, Broker, Message
from crawler.brokers.envelopes import BadRecord, death_headers, read_record
from crawler.errors import StoreUnavailable
from crawler.outage import WaitOut, retry
from crawler.stores.base import Sink
from crawler.stores.items import Capture, refuse
from crawler.stores.merge import MergeRule
from crawler.stores.record import Quarantined, Record, Rejected, storable, timestamp
from crawler.stores.schema import Schema

logger = logging.getLogger(__name__)

_WAIT = 0.2
#: How long a queue must stay empty to count as drained.
_EMPTY_FOR = 1.0
_REPORT_EVERY = 60


class Etl:
    """The loop of ``fleet etl``, which reads records from a broker and writes them to stores.

    A message is acknowledged once every store has its record, or it is a dead letter.
    """

    def __init__(
        self, broker: Broker, stores: Sequence[Sink], schemas: Mapping[str, Schema], rule: MergeRule
    ) -> None:
        #: What became of the messages: each outcome of a write, and "dead".
        self.counts: Counter[str] = Counter()
        #: Set it to stop after the batch that is under way.
        self.stopping = asyncio.Event()
        self._broker = broker
        self._stores = stores
        self._schemas = schemas
        self._rule = rule
        self._outage_policy = WaitOut(broker.address, self.stopping.is_set)
        for store in stores:
            store.outage_policy = WaitOut(f"The store {store.description}", self.stopping.is_set)

    async def run(self, until_empty: bool) -> None:
        try:
            await self._move(until_empty)
        except StoreUnavailable as error:
            # Only a request to stop ends the waiting.
            logger.warning("%s Stopping. What was not stored stays on the broker.", error)

    async def _move(self, until_empty: bool) -> None:
        busy_at = reported_at = monotonic()
        while True:
            is_last = self.stopping.is_set()
            if messages := await retry(self._receive, self._outage_policy):
                await self._load(messages)
            if is_last:
                return
            is_busy = messages or not until_empty
            if is_busy or not await retry(self._broker.is_empty, self._outage_policy):
                busy_at = monotonic()
            elif monotonic() - busy_at > _EMPTY_FOR:
                return
            if messages and monotonic() - reported_at > _REPORT_EVERY:
                reported_at = monotonic()
                logger.info("So far: %s.", self.summary())

    def summary(self) -> str:
        counts = self.counts
        stored = counts.total() - counts["dead"]
        return (
            f"{stored:,} records ({counts['new']:,} new, {counts['changed']:,} changed), "
            f"{counts['dead']:,} dead letters"
        )

    async def _receive(self) -> list[Message]:
        lanes = () if self.stopping.is_set() else (MAIN,)
        await self._broker.listen(lanes, self._broker.address.number("prefetch", BATCH))
        return await self._broker.receive(_WAIT)

    async def _load(self, messages: list[Message]) -> None:
        valid: dict[str, list[tuple[Message, Record]]] = {}
        failed: list[tuple[Message, str, str, Quarantined]] = []
        for message in messages:
            try:
                spider, record = read_record(message.body, self._schemas)
            except BadRecord as error:
                text = storable(message.body.decode(errors="replace"))
                entry = refuse(text, str(error), Capture(timestamp()), None)
                failed.append((message, "bad_record", self._broker.address.queue, entry))
                continue
            if isinstance(record, Quarantined):
                failed.append((message, "invalid_item", spider, record))
            else:
                valid.setdefault(spider, []).append((message, record))
        for spider, pairs in valid.items():
            failed += await self._write(spider, pairs)
        for _, failure, spider, entry in failed:
            logger.warning("Dead letter (%s): %s: %s", failure, entry.source_url, entry.reason)
            # Nobody can work out a store's reason later, and a stranger's queue may keep nothing.
            if failure == "store_rejected" or not self._broker.keeps_dead:
                await self._stores[0].quarantine(spider, [entry])
        rejected = [(m, death_headers(failure, entry.reason)) for m, failure, _, entry in failed]
        await retry(lambda: self._broker.settle(rejected), self._outage_policy)
        self.counts["dead"] += len(failed)

    async def _write(
        self, spider: str, pairs: list[tuple[Message, Record]]
    ) -> list[tuple[Message, str, str, Quarantined]]:
        records = [record for _, record in pairs]
        answers = [await store.write(spider, records, self._rule) for store in self._stores]
        failed = []
        for (message, record), results in zip(pairs, zip(*answers, strict=True), strict=True):
            if refusal := next((one for one in results if isinstance(one, Rejected)), None):
                capture = Capture(record.captured_at, record.source_url)
                reason = f"rejected by the store: {refusal.reason}"
                entry = refuse(record.data, reason, capture, record.schema_version)
                failed.append((message, "store_rejected", spider, entry))
            else:
                self.counts[str(results[0])] += 1
        return failed
