"""A broker as a store that is only written to."""

from collections.abc import Sequence

from crawler.brokers.address import Purpose, parse
from crawler.brokers.base import Broker, deliver
from crawler.brokers.envelopes import quarantine_message, record_message
from crawler.brokers.factory import make_broker
from crawler.errors import FleetError
from crawler.stores.base import Sink, refuse_size
from crawler.stores.merge import MergeRule
from crawler.stores.record import Quarantined, Record, Rejected, WriteResult


class BrokerSink(Sink):
    """A store that publishes each record as a message."""

    def __init__(self, url: str) -> None:
        self._address = parse(url, Purpose.RECORDS, "FLEET_STORE")
        self._brokers: dict[str, Broker] = {}
        self._shared: dict[object, object] = {}
        super().__init__(str(self._address))

    def _broker(self, spider: str) -> Broker:
        address = self._address.named(self.crawl or spider) if spider else self._address
        if address.queue not in self._brokers:
            self._brokers[address.queue] = make_broker(address, shared=self._shared)
        return self._brokers[address.queue]

    async def open(self) -> None:
        # A queue that is named after the spider has to wait for the first record.
        broker = self._broker(self.crawl)
        await (broker.declare() if broker.address.queue else broker.reach())

    async def close(self) -> None:
        for broker in self._brokers.values():
            await broker.close()

    async def write(
        self, spider: str, records: Sequence[Record], rule: MergeRule
    ) -> Sequence[WriteResult | Rejected]:
        """Every record is new to a broker. Whoever stores them merges the repeats."""
        too_large = [refuse_size(record) for record in records]
        fitting = [record for record, no in zip(records, too_large, strict=True) if no is None]
        messages = [record_message(spider, one) for one in fitting]
        refusals = await deliver(self._broker(spider), messages, self.outage_policy)
        results = (Rejected(refusal) if refusal else WriteResult.NEW for refusal in refusals)
        return [refusal or next(results) for refusal in too_large]

    async def quarantine(self, spider: str, entries: Sequence[Quarantined]) -> None:
        letters = [quarantine_message(spider, entry) for entry in entries]
        for refusal in filter(
            None, await deliver(self._broker(spider), letters, self.outage_policy)
        ):
            raise FleetError(f"{self.description} cannot keep an invalid item: {refusal}.")
