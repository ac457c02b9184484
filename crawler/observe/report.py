"""What a worker says at its start and at its end."""

import logging
import sys

from scrapy import signals
from scrapy.crawler import Crawler

from crawler.components import FromCrawler
from crawler.config.feeds import gathers_feed, has_feeds
from crawler.config.table import FleetSettings
from crawler.frontier.crawl import Figures
from crawler.observe.progress import show_progress
from crawler.policy.verdict import Verdict, breakdown
from crawler.scheduling.scheduler import worker_of
from crawler.scheduling.worker import Worker

logger = logging.getLogger(__name__)


def summary(crawl: str, figures: Figures) -> list[str]:
    tally = figures.tally
    state = f"has {figures.open:,} jobs to go" if figures.open else "is out of work"
    lines = [
        f"The crawl {crawl} {state}: {tally['done']:,} done, {tally['skipped']:,} skipped"
        f"{breakdown(figures.tallied('skipped'))}, {figures.dead:,} dead"
        f"{breakdown(figures.dead_by_class)}."
    ]
    if figures.level["dead"]:
        lines.append(f"See its {figures.level['dead']:,} dead letters: fleet dead list {crawl}")
    return lines


class Report(FromCrawler):
    """The extension that logs a worker's limits at its start, and a summary at its end."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._worker: Worker | None = None
        crawler.signals.connect(self._started, signals.engine_started)
        crawler.signals.connect(self._stopped, signals.engine_stopped)

    def _started(self) -> None:
        self._worker = worker = worker_of(self._crawler)
        settings, address = self._crawler.settings, worker.redis.address
        where = "the embedded Redis" if address.directory else f"Redis at {address}"
        logger.info("Worker %s joined the crawl %s on %s.", worker.name, worker.crawl.name, where)
        if address.directory or settings.get("FLEET_STORE"):
            logger.info("FLEET_DIR is %s", FleetSettings(settings).FLEET_DIR)
        politeness = worker.config.terms.politeness
        steered = ", or slower by AutoThrottle" if politeness.auto else ""
        logger.info("The whole fleet sends each host %s%s.", politeness.default, steered)
        if politeness.per_address:
            logger.info("The whole fleet sends each IP address %s.", politeness.per_address)
        for name, limits in list((politeness.domains | politeness.slots).items())[:20]:
            logger.info("The whole fleet sends %s %s.", name, limits)
        if has_feeds(settings) and not gathers_feed(settings):
            logger.warning(
                "A feed (-o, FEEDS) is this worker's own buffered file: it lacks other workers' "
                "items and loses some in a crash. FLEET_FEEDS=run makes it whole."
            )
        worker.spawn("eviction check", self._check_eviction(worker))
        if settings.getbool("LOG_ENABLED"):
            worker.spawn("progress", show_progress(worker.crawl))

    @staticmethod
    async def _check_eviction(worker: Worker) -> None:
        policies = {node.get("maxmemory_policy") for node in await worker.redis.memory()}
        for policy in policies - {None, "noeviction"}:
            logger.warning(
                "Redis's maxmemory-policy is %s, so when full it may drop jobs or permits. "
                "Set it to noeviction.",
                policy,
            )

    def _stopped(self) -> None:
        worker, stats = self._worker, self._crawler.stats
        if worker is None or worker.last_figures is None:
            return
        lines = summary(worker.crawl.name, worker.last_figures)
        if store := stats.get_value("fleet/store"):
            stored, refused = (stats.get_value(f"fleet/{n}", 0) for n in ("stored", "quarantined"))
            lines.append(
                f"This worker stored {stored:,} records in {store} and quarantined {refused:,}. "
                f"Read them: fleet export {worker.spider.name}"
            )
        for line in lines:
            logger.info("%s", line)
        if run := worker.report:
            level = logging.INFO if run["verdict"] == Verdict.OK else logging.WARNING
            reasons = "".join(f" {reason}" for reason in run["reasons"])
            logger.log(level, "The verdict on run %d: %s.%s", run["run"], run["verdict"], reasons)
        elif worker.last_figures.open and worker.config.role == "all":
            logger.warning(
                "The run is unfinished, and the next `crawl %s` resumes it. To begin anew, add "
                "--fresh to `fleet crawl`, or -s FLEET_FRESH=1.",
                worker.spider.name,
            )
        # Scrapy's stats have pushed it off the screen.
        if (error := stats.get_value("fleet/error")) and sys.stderr:
            print(error, file=sys.stderr)
