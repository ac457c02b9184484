"""Writes a run's items through Scrapy's exporters and storages, as its ``FeedExporter`` would."""

import asyncio
import hashlib
import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NotRequired, TypedDict
from urllib.parse import urlparse

from scrapy import signals
from scrapy.extensions.feedexport import (
    FeedExporter,
    FeedSlot,
    FileFeedStorage,
    GCSFeedStorage,
    S3FeedStorage,
    StdoutFeedStorage,
    apply_uri_params,
)
from scrapy.extensions.postprocessing import PostProcessingManager
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import build_from_crawler, load_object

from crawler.errors import ConfigError, StoreUnavailable
from crawler.pipelines.feeds.files import StagedFile
from crawler.pipelines.feeds.items import ItemValues, RunItems
from crawler.pipelines.feeds.spool import Spool
from crawler.policy.verdict import Reason, Verdict
from crawler.scheduling.classify import describe as describe_error
from crawler.stores.urls import describe

logger = logging.getLogger(__name__)


class Progress(TypedDict):
    """How far a feed that appends is written: its last item's number, and its last batch."""

    item: int
    batch: int
    #: A draft on its way into its file: the path, the file's size before, the item and the batch.
    appending: NotRequired[tuple[str, int, int, int]]


def shown(uri: str) -> str:
    return describe(uri) if "://" in uri else uri


class Feed:
    """One entry of ``FEEDS``."""

    def __init__(self, exporter: FeedExporter, template: str) -> None:
        assert exporter.crawler.spider is not None
        self.exporter = exporter
        self.template = template
        self.options = exporter.feeds[template]
        self.spider = exporter.crawler.spider
        #: Stands for it in what is stored, since a URI may hold a password.
        self.id = hashlib.sha256(ascii(template).encode()).hexdigest()[:16]

    def uri(self, run: int, batch: int) -> str:
        """Its times are the run's, so that a second try writes the same files."""
        began = datetime.fromtimestamp(run / 1000, UTC)
        batch_time = (began + timedelta(microseconds=batch)).isoformat(timespec="microseconds")
        params: dict[str, Any] = {name: getattr(self.spider, name) for name in dir(self.spider)}
        params["time"] = began.isoformat(timespec="seconds").replace(":", "-")
        params |= {"batch_time": batch_time.replace(":", "-"), "batch_id": batch}
        if function := self.options["uri_params"]:
            changed = load_object(function)(params, self.spider)
            params = params if changed is None else changed
        try:
            return apply_uri_params(self.template, params)
        except (KeyError, TypeError) as error:
            raise ConfigError(
                f"Cannot fill in the feed's URI {shown(self.template)} ({describe_error(error)}). "
                "Each %(name)s in it must be an attribute or an argument of the spider."
            ) from None

    def storage(self, uri: str) -> Any:
        storages = self.exporter.storages
        kind = storages.get(urlparse(uri).scheme, storages["file"])
        return build_from_crawler(kind, self.exporter.crawler, uri, feed_options=self.options)

    def appends(self, storage: object) -> bool:
        if isinstance(storage, S3FeedStorage | GCSFeedStorage):
            return False
        is_stream = isinstance(storage, StdoutFeedStorage)
        return is_stream or not self.options.get(
            "overwrite", not isinstance(storage, FileFeedStorage)
        )


def feeds_of(exporter: FeedExporter) -> list[Feed]:
    return [Feed(exporter, template) for template in exporter.feeds]


def _local_file(storage: object) -> Path | None:
    """The regular file of Scrapy's own storage. A device or a pipe has no place for a draft."""
    if type(storage) is not FileFeedStorage or storage.path.startswith("/dev/std"):
        return None
    path = Path(storage.path)
    return path.resolve() if path.is_file() or not path.exists() else None


class FeedWriter:
    """Writes one feed from a spool. A feed that overwrites gets all items, another the new ones."""

    def __init__(self, feed: Feed, spool: Spool) -> None:
        self._feed = feed
        self._spool = spool
        self._crawler = feed.exporter.crawler
        self._values = ItemValues(feed.spider)
        self._progress = Progress(item=0, batch=0)
        self._appends = False
        self._slot: FeedSlot | None = None
        self._where, self._storage_name = shown(feed.template), "unknown"
        self._refused = 0
        self._first_refusal = ""

    async def write(self, items: RunItems, again: bool = False) -> list[Reason]:
        """Says how it went. With ``again``, a file that is gone gets all its items once more."""
        try:
            await self._find_progress(again)
            await self._export(items)
        except StoreUnavailable:
            raise
        except Exception as error:
            logger.debug("Error while writing %s", self._where, exc_info=True)
            self._crawler.stats.inc_value(f"feedexport/failed_count/{self._storage_name}")
            why = describe_error(error)
            return [Reason(Verdict.FAILED, f"Cannot write the feed {self._where} ({why}).")]
        finally:
            self._discard_draft()
        return self._reasons()

    def _reasons(self) -> list[Reason]:
        reasons, where = [], self._where
        if self._refused:
            text = f"The feed {where} lacks {self._refused:,} items that it could not export"
            reasons.append(Reason(Verdict.FAILED, f"{text} ({self._first_refusal})."))
        if lost := ", ".join(sorted(self._values.lost_classes)):
            text = (
                f"Items of {lost} went to the feed {where} as dicts, with no serializers. Define "
                "the class at the top of a module that the spider's module imports."
            )
            reasons.append(Reason(Verdict.DEGRADED, text))
        return reasons

    async def _find_progress(self, again: bool) -> None:
        feed = self._feed
        storage = feed.storage(feed.uri(self._spool.run, 1))
        self._storage_name, self._appends = type(storage).__name__, feed.appends(storage)
        if not self._appends:
            return
        self._progress = await self._spool.get(feed.id) or self._progress
        await self._finish_appending()
        path = _local_file(storage)
        is_here = isinstance(storage, FileFeedStorage | StdoutFeedStorage)
        if again and is_here and not (path and path.exists()):
            await self._save(Progress(item=0, batch=0))

    async def _export(self, items: RunItems) -> None:
        feed, last = self._feed, self._progress["item"]
        batch_size = feed.options["batch_item_count"]
        accepts = feed.exporter.filters[feed.template].accepts
        async for last, packed in items.after(self._progress["item"]):
            try:
                item = self._values.unpack(packed)
                is_wanted = accepts(item)
            except Exception as error:
                is_wanted = self._refuse(error)
            if is_wanted and self._add(item).itemcount == (batch_size or -1):
                await self._store(last)
        if self._slot or (feed.options["store_empty"] and not self._progress["batch"]):
            await self._store(last)

    def _add(self, item: Any) -> FeedSlot:
        slot = self._open_slot()
        assert slot.exporter is not None
        try:
            slot.exporter.export_item(item)
        except OSError:
            raise
        except Exception as error:
            self._refuse(error)
        else:
            slot.itemcount += 1
        return slot

    def _refuse(self, error: Exception) -> bool:
        """As in Scrapy, one item that cannot be exported does not cost the others."""
        if not self._refused:
            logger.error("Error while exporting an item to %s", self._where, exc_info=error)
            self._first_refusal = describe_error(error)
        self._refused += 1
        return False

    def _open_slot(self) -> FeedSlot:
        if self._slot is None:
            feed, options, batch = self._feed, self._feed.options, self._progress["batch"] + 1
            uri = feed.uri(self._spool.run, batch if options["batch_item_count"] else 1)
            storage, self._where = feed.storage(uri), shown(uri)
            if path := _local_file(storage):
                storage = StagedFile(path, self._spool.name)
            self._slot = FeedSlot(
                storage=storage,
                uri=uri,
                format=options["format"],
                store_empty=options["store_empty"],
                batch_id=batch,
                uri_template=feed.template,
                filter=feed.exporter.filters[feed.template],
                feed_options=options,
                spider=feed.spider,
                exporters=feed.exporter.exporters,
                settings=self._crawler.settings,
                crawler=self._crawler,
            )
            self._slot.start_exporting()
        return self._slot

    async def _store(self, last: int) -> None:
        slot = self._open_slot()
        slot.finish_exporting()
        file, storage = slot.file, slot.storage
        assert file is not None
        if isinstance(file, PostProcessingManager):
            file.close()
            file = file.file
        if isinstance(storage, StagedFile):
            await asyncio.to_thread(storage.store, file)
            await self._publish(storage, last, slot.batch_id)
        else:
            await ensure_awaitable(storage.store(file))
            if isinstance(storage, StdoutFeedStorage):
                file.flush()
            await self._save(Progress(item=last, batch=slot.batch_id))
        self._slot = None
        logger.info("Stored %s feed (%d items) in: %s", slot.format, slot.itemcount, self._where)
        self._crawler.stats.inc_value(f"feedexport/success_count/{self._storage_name}")
        await self._crawler.signals.send_catch_log_async(signals.feed_slot_closed, slot=slot)

    async def _publish(self, file: StagedFile, last: int, batch: int) -> None:
        if not self._appends:
            await asyncio.to_thread(file.replace)
            return await self._save(Progress(item=last, batch=batch))
        if (await self._spool.get(self._feed.id) or self._progress) != self._progress:
            raise OSError("another worker has taken the writing over")
        # From here on the draft is the next writer's, if this one fails.
        self._slot = None
        await self._save(self._progress | {"appending": (str(file.path), file.size(), last, batch)})
        await self._finish_appending()

    async def _finish_appending(self) -> None:
        if "appending" not in self._progress:
            return
        path, offset, item, batch = self._progress.pop("appending")
        file = StagedFile(Path(path), self._spool.name)
        # Without its draft, it was begun on another machine.
        if file.draft.exists():
            await asyncio.to_thread(file.append, offset)
            self._progress = Progress(item=item, batch=batch)
        await self._save(self._progress)
        file.draft.unlink(missing_ok=True)

    async def _save(self, progress: Progress) -> None:
        self._progress = progress
        if self._appends:
            await self._spool.put(self._feed.id, progress)

    def _discard_draft(self) -> None:
        if self._slot and isinstance(self._slot.storage, StagedFile):
            with suppress(OSError):
                self._slot.storage.discard()


async def write_feeds(
    feeds: list[Feed], spool: Spool, items: RunItems, again: bool = False
) -> list[Reason]:
    """What went wrong, if anything. One feed's failure does not keep the others back."""
    reasons: list[Reason] = []
    for feed in feeds:
        reasons += await FeedWriter(feed, spool).write(items, again)
    await feeds[0].exporter.crawler.signals.send_catch_log_async(signals.feed_exporter_closed)
    return reasons
