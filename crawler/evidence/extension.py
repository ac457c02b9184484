"""Keeps responses as evidence, and deletes it when it expires."""

import asyncio
import logging
import random
import threading
import time
from contextlib import suppress
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spiders import CrawlSpider

from crawler.batching import GroupCommit
from crawler.compat.engine import Engine
from crawler.compat.exits import fail
from crawler.components import FromCrawler
from crawler.config.table import FleetSettings
from crawler.errors import ConfigError, FleetError
from crawler.evidence.gathering import Gathering
from crawler.evidence.redact import EvidenceRedactor
from crawler.evidence.responses import to_archived
from crawler.evidence.storage import warc_storage
from crawler.evidence.warc import write_warc
from crawler.scheduling.job import current_source
from crawler.scheduling.rules import RuleIds
from crawler.scheduling.scheduler import worker_of
from crawler.scheduling.values import Values
from crawler.signals import job_concluding

logger = logging.getLogger(__name__)
_REST_SECONDS = 30
_SWEEP_SECONDS = 3600
_PATIENCE_AT_EXIT = 5


class EvidenceWriter(FromCrawler):
    """The extension that writes responses to WARC files.

    A job waits for its evidence, but never for an evidence store that is away.
    """

    def __init__(self, crawler: Crawler) -> None:
        assert crawler.spider is not None
        self._crawler = crawler
        self._values = Values(crawler.spider)
        self._rules = RuleIds(crawler.spider) if isinstance(crawler.spider, CrawlSpider) else None
        self._batches = GroupCommit(self._write)
        # Scrapy stops downloading once this many bytes of responses are in the spider's hands.
        most_bytes = crawler.settings.getint("SCRAPER_SLOT_MAX_ACTIVE_SIZE")
        self._gathering = Gathering(self._expects_more, most_bytes // 2)
        self._away_until: float | None = None
        self._stopping = threading.Event()
        self._sweeper: threading.Thread | None = None
        values = FleetSettings(crawler.settings)
        self._mode, self._secret_names = values.FLEET_EVIDENCE, values.FLEET_EVIDENCE_REDACT
        self._sample = {"failures": values.FLEET_EVIDENCE_SAMPLE, "all": 1, "off": 0}[self._mode]
        self.wants_successes = self._sample > 0
        try:
            self._storage = warc_storage(crawler.settings, crawler.spider.name)
        except ConfigError as error:
            self._error = error
            crawler.signals.connect(self._refuse_to_start, signals.spider_opened)
            return
        crawler.signals.connect(self._started, signals.engine_started)
        crawler.signals.connect(self._stopped, signals.engine_stopped)
        if self._mode != "off":
            crawler.signals.connect(self._job_concluding, job_concluding)

    def _refuse_to_start(self) -> None:
        raise fail(self._crawler, self._error)

    def _started(self) -> None:
        if self._mode != "off":
            share = f" and {self._sample * 100:g}% of successes" if self._sample else ""
            days = self._storage.retention / 86400
            logger.info(
                "Keeping evidence of failures%s in %s for %.3g days.",
                *(share, self._storage.location, days),
            )
        # A daemon, so that a store that does not answer cannot keep the process alive.
        self._sweeper = threading.Thread(target=self._sweep, name="evidence", daemon=True)
        self._sweeper.start()

    async def _stopped(self) -> None:
        self._stopping.set()
        if self._sweeper and self._sweeper.is_alive():
            await asyncio.to_thread(self._sweeper.join, _PATIENCE_AT_EXIT)

    def _sweep(self) -> None:
        pause = 0.0
        while not pause or not self._stopping.wait(pause):
            pause = min(_SWEEP_SECONDS, self._storage.retention)
            try:
                if count := self._storage.expire():
                    logger.info("Deleted %d expired files of evidence.", count)
            except OSError as error:
                logger.warning("Cannot expire evidence in %s (%s).", self._storage.location, error)

    async def _job_concluding(
        self,
        request: Request,
        response: Response | None,
        failure: str | None,
        notes: dict[str, Any],
    ) -> None:
        if response is None or (failure is None and random.random() >= self._sample):
            return
        context = {
            "failure": failure,
            "reached_callback": getattr(current_source.get(), "reached_callback", False),
            "arguments": worker_of(self._crawler).membership.run.resolved or {},
        }
        if self._away_until is None:
            await self._gathering.join(len(response.body))
        pointer = await self._batches.add((request, response, context))
        self._crawler.stats.inc_value(f"fleet/evidence/{'kept' if pointer else 'lost'}")
        notes["evidence"] = pointer or f"not kept: {self._storage.location} was unavailable"

    async def _expects_more(self) -> bool:
        engine = Engine(self._crawler)
        if not engine.takes_work or engine.downloads:
            return engine.takes_work
        # Between two requests to a paced host, the next job is still in Redis.
        with suppress(FleetError):
            return (await worker_of(self._crawler).crawl.figures()).level["queued"] > 0
        return False

    async def _write(self, batch: list[tuple[Request, Response, dict[str, Any]]]) -> list[str]:
        if self._away_until is None or time.monotonic() >= self._away_until:
            try:
                pointers = await asyncio.to_thread(self._write_now, batch)
            except OSError as error:
                if self._away_until is None:
                    logger.warning(
                        "Cannot keep evidence in %s (%s). The crawl goes on without it for now.",
                        *(self._storage.location, error),
                    )
                self._away_until = time.monotonic() + _REST_SECONDS
            else:
                if self._away_until is not None:
                    logger.info("Evidence is being kept again.")
                self._away_until = None
                return pointers
        return [""] * len(batch)

    def _write_now(self, batch: list[tuple[Request, Response, dict[str, Any]]]) -> list[str]:
        responses = []
        for request, response, context in batch:
            if self._rules and (rule := self._rules.id_at(request.meta.get("rule"))):
                context["rule"] = rule.hex()
            redactor = EvidenceRedactor(self._secret_names)
            responses.append(to_archived(request, response, self._values, redactor, context))
        content, offsets = write_warc(responses)
        file = self._storage.add(content)
        return [f"{file}#{offset}" for offset in offsets]
