"""What the three pipelines share."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NoReturn

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import load_object

from crawler.compat.exits import fail
from crawler.components import FromCrawler
from crawler.errors import ConfigError, FleetError
from crawler.outcomes import InvalidItem
from crawler.pipelines.run_tracker import RunTracker
from crawler.scheduling.origin import item_response
from crawler.stores.base import Store
from crawler.stores.capture import capture_of, captured_at
from crawler.stores.items import Capture, refuse, to_record
from crawler.stores.machines import warn_if_split
from crawler.stores.record import Quarantined, Record, Rejected, WriteResult
from crawler.stores.schema import Schema, load_schemas
from crawler.stores.shared import CrawlerStores

# Carries a record to the next pipeline, so that an item is encoded once and never replaced.
_handed_on: ContextVar[tuple[Any, Record] | None] = ContextVar("record", default=None)
_ATTRIBUTE = "_fleet_record_writer"


class RecordWriter:
    """The part that a crawler's pipelines share: it makes records of items, and stores them."""

    stores: CrawlerStores
    schemas: Mapping[str, Schema]

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._stats = crawler.stats
        #: None without a run, as under ``scrapy parse``, or without a database.
        self.runs: RunTracker | None = None
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._engine_started, signals.engine_started)
        crawler.signals.connect(self._response_received, signals.response_received)
        setattr(crawler, _ATTRIBUTE, self)

    @classmethod
    def of(cls, crawler: Crawler) -> "RecordWriter":
        return getattr(crawler, _ATTRIBUTE, None) or cls(crawler)

    async def open(self) -> None:
        self.schemas = load_schemas(self._crawler.settings)
        if (version := self._spiders_schema()) is not None and version not in self.schemas:
            raise ConfigError(
                f"The spider's schema_version is {version!r}, which is not registered. "
                f"Add it to FLEET_SCHEMAS, or use one of: {', '.join(self.schemas)}."
            )
        self.stores = CrawlerStores.of(self._crawler)
        await self.stores.open()

    async def _spider_opened(self) -> None:
        try:
            await self.open()
        except FleetError as error:
            raise fail(self._crawler, error) from None
        worker = getattr(self._crawler.engine.scheduler, "worker", None)
        if worker and worker.is_open and any(isinstance(s, Store) for s in self.stores.stores):
            self.runs = RunTracker(self._crawler, worker, self.stores)

    def _engine_started(self) -> None:
        worker = getattr(self._crawler.engine.scheduler, "worker", None)
        if worker and self.runs:
            worker.spawn("visits", self.runs.keep_moving_visits())
        for store in self.stores.stores:
            if worker and store.local and isinstance(store, Store):
                worker.spawn(f"machines of {store.description}", warn_if_split(worker.crawl, store))

    def _response_received(self, response: Response) -> None:
        captured_at(response)

    def _spiders_schema(self) -> str | None:
        version = getattr(self._crawler.spider, "schema_version", None)
        return None if version is None else str(version)

    async def record(self, item: Any, *, validate: bool) -> Record:
        """The record of ``item``. Raises ``InvalidItem`` once the quarantine has it instead."""
        response = item_response.get()
        capture = capture_of(
            response if isinstance(response, Response) else None, self._spiders_schema()
        )
        record = to_record(item, capture, self.schemas, validate=validate)
        if isinstance(record, Quarantined):
            await self._quarantine(record)
        return record

    async def write(self, record: Record) -> WriteResult:
        """Return once every store has ``record``. Raises ``InvalidItem`` if one rejects it."""
        if self.runs and record.sighting is None:
            record.sighting = await self.runs.sighting(record.identity)
        outcome = await self.stores.records.add(record)
        if isinstance(outcome, Rejected):
            capture = Capture(record.captured_at, record.source_url)
            reason = f"rejected by the store: {outcome.reason}"
            await self._quarantine(refuse(record.data, reason, capture, record.schema_version))
        return outcome

    async def _quarantine(self, entry: Quarantined) -> NoReturn:
        await self.stores.quarantine.add(entry)
        self._stats.inc_value("fleet/quarantined")
        # Scrapy would log the whole item, which the quarantine has.
        raise InvalidItem(entry.reason, log_level="DEBUG")


class RecordPipeline(FromCrawler):
    """The base of our item pipelines. Each works alone, and with a project's own in between."""

    def __init__(self, crawler: Crawler) -> None:
        self.writer = RecordWriter.of(crawler)
        self.stats = crawler.stats
        classes = [load_object(path) for path in listed_pipelines(crawler.settings)]
        following = classes[classes.index(type(self)) + 1 :] if type(self) in classes else []
        # Anyone else's pipeline may change the item, which makes its record stale.
        self._ours_is_next = bool(following) and is_ours(following[0])

    def hand_on(self, item: Any, record: Record) -> None:
        if self._ours_is_next:
            _handed_on.set((item, record))

    async def record_of(self, item: Any) -> Record:
        handed = _handed_on.get()
        if handed is not None and handed[0] is item:
            _handed_on.set(None)
            return handed[1]
        return await self.writer.record(item, validate=False)


def listed_pipelines(settings: BaseSettings) -> list[Any]:
    """Each as a class or a dotted path, in the order in which items pass them."""
    return build_component_list(settings.get_component_priority_dict_with_base("ITEM_PIPELINES"))


def is_ours(pipeline: Any) -> bool:
    return RecordPipeline in getattr(load_object(pipeline), "__mro__", ())
