"""The settings that name brokers."""

from collections.abc import Sequence
from dataclasses import dataclass

from scrapy.settings import BaseSettings

from crawler.brokers.address import BrokerAddress, Purpose, is_broker, parse
from crawler.config.table import FleetSettings
from crawler.errors import ConfigError


def _single(urls: Sequence[str], name: str, purpose: Purpose) -> BrokerAddress | None:
    if len(urls) > 1:
        raise ConfigError(f"{name} has {len(urls)} URLs. Give one.")
    return parse(urls[0], purpose, name) if urls else None


@dataclass(frozen=True)
class BrokerConfig:
    """The queues that a crawl's settings name, and its high-water mark."""

    seeds: tuple[BrokerAddress, ...]
    spill: BrokerAddress | None
    publish: BrokerAddress | None
    records: tuple[BrokerAddress, ...]
    is_first_store: bool
    high_water: int
    publishes_dead: bool

    @classmethod
    def read(cls, settings: BaseSettings) -> "BrokerConfig":
        values = FleetSettings(settings)
        stores = values.FLEET_STORE
        config = cls(
            seeds=tuple(parse(url, Purpose.SEEDS, "FLEET_SEEDS") for url in values.FLEET_SEEDS),
            spill=_single(values.FLEET_SPILL, "FLEET_SPILL", Purpose.SPILL),
            publish=_single(values.FLEET_PUBLISH, "FLEET_PUBLISH", Purpose.SEEDS),
            records=tuple(
                parse(url, Purpose.RECORDS, "FLEET_STORE") for url in stores if is_broker(url)
            ),
            is_first_store=bool(stores) and is_broker(stores[0]),
            high_water=values.FLEET_HIGH_WATER,
            publishes_dead=values.FLEET_PUBLISH_DEAD,
        )
        if config.publishes_dead and not config.seeds:
            raise ConfigError(
                "FLEET_PUBLISH_DEAD copies dead letters to the broker of FLEET_SEEDS, which is "
                "not set. Set it, or turn FLEET_PUBLISH_DEAD off."
            )
        return config

    @property
    def spill_queue(self) -> BrokerAddress | None:
        """Where jobs wait that Redis has no room for. Seeds need such a place too."""
        if self.spill or not self.seeds or not self.seeds[0].may_declare:
            return self.spill
        return self.seeds[0].for_spill()

    def addresses(self, crawl: str = "") -> list[BrokerAddress]:
        """Every queue that a worker uses. Refuses one that would hold two kinds of message."""
        found = filter(None, (*self.seeds, self.spill_queue, self.publish, *self.records))
        by_queue: dict[tuple[str, str], BrokerAddress] = {}
        for address in (one.named(crawl) if crawl else one for one in found):
            first = by_queue.setdefault((address.server, address.queue or address.purpose), address)
            if first.purpose is not address.purpose:
                raise ConfigError(
                    f"{first.setting} and {address.setting} both use {address}. "
                    "Give each a queue of its own."
                )
        return list(by_queue.values())
