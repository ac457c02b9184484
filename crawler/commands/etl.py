"""``fleet etl [SPIDER] --from URL``"""

import argparse
import asyncio
import json
import logging
import signal
from contextlib import AsyncExitStack

from scrapy.utils.log import configure_logging

from crawler.addon import set_log_format
from crawler.brokers.address import BrokerAddress, Purpose, parse
from crawler.brokers.factory import connected_broker
from crawler.cli.command import FleetCommand
from crawler.config.fleet import crawl_name
from crawler.config.table import FleetSettings
from crawler.errors import ConfigError
from crawler.stores.base import Sink, Store
from crawler.stores.merge import MergeRule
from crawler.stores.record import WriteResult
from crawler.stores.urls import build_stores

logger = logging.getLogger(__name__)


class Command(FleetCommand):
    """The command that moves records from a broker to the databases."""

    summary = "Move records from RabbitMQ or Kafka to the databases of FLEET_STORE"
    positionals = ("[SPIDER]",)

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add(
            "--from",
            action="store",
            dest="source",
            metavar="URL",
            help="the broker (default: FLEET_ETL_FROM)",
        )
        add("--until-empty", action="store_true", help="exit once the queue is empty")
        add("--json", action="store_true", help="print the counts as JSON")

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        from crawler.brokers.etl import Etl
        from crawler.observe.metrics_server import MetricsServer
        from crawler.stores.schema import load_schemas

        settings = self.settings
        address, stores, schemas = self._source(args, opts), self._stores(), load_schemas(settings)
        values = FleetSettings(settings)
        rule, lease_seconds = MergeRule(values.FLEET_JOB_ID_TTL), values.FLEET_LEASE_SECONDS
        settings.set("LOG_LEVEL", "INFO", "command")
        set_log_format(settings)
        configure_logging(settings)
        async with AsyncExitStack() as stack:
            if values.FLEET_METRICS_PORT:
                server = MetricsServer(settings, is_ready=lambda: True)
                await server.open()
                stack.push_async_callback(server.close)
            for store in stores:
                stack.push_async_callback(store.close)
                await store.open()
            broker = await stack.enter_async_context(connected_broker(address, lease_seconds))
            await broker.declare()
            etl = Etl(broker, stores, schemas, rule)
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, etl.stopping.set)
            places = ", ".join(store.description for store in stores)
            logger.info("Moving records from %s to %s.", address, places)
            await etl.run(opts.until_empty)
        counts = {str(name): etl.counts[name] for name in (*WriteResult, "dead")}
        print(json.dumps(counts) if opts.json else f"Took {etl.summary()}.")

    def _source(self, args: list[str], opts: argparse.Namespace) -> BrokerAddress:
        url = opts.source or FleetSettings(self.settings).FLEET_ETL_FROM
        if not url:
            raise ConfigError("Name the broker to read: --from URL, or FLEET_ETL_FROM.")
        address = parse(url, Purpose.RECORDS, "--from" if opts.source else "FLEET_ETL_FROM")
        crawl = crawl_name(self.settings, args[0] if args else "")
        if not address.queue and not crawl:
            raise ConfigError("Name a spider, or name a queue or topic in the broker's URL.")
        return address.named(crawl)

    def _stores(self) -> list[Sink]:
        stores = build_stores(self.settings)
        for store in stores:
            if not isinstance(store, Store):
                raise ConfigError(
                    f"FLEET_STORE has the broker {store.description}, and etl writes to databases. "
                    "Give the broker as --from, and only databases in FLEET_STORE."
                )
        return stores
