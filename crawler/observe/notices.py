"""Tells the receivers of ``FLEET_NOTIFY`` of a run's end, and of what keeps one from ending."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import aiohttp
from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler

from crawler import signals
from crawler.components import FromCrawler
from crawler.config.fleet import crawl_name
from crawler.config.receivers import is_webhook, receiver_name, unlogged
from crawler.config.startup import startup_of
from crawler.config.table import FleetSettings
from crawler.frontier.history import Report
from crawler.policy.secrets import without_secrets
from crawler.policy.verdict import Verdict
from crawler.runs.text import crawl_and_arguments, figure_lines, title
from crawler.scheduling.scheduler import worker_opened
from crawler.scheduling.worker import Worker

logger = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ATTEMPT = 0.25, 8, 10
_KINDS = {Verdict.OK: "success", Verdict.FAILED: "failure"}


class Notices(FromCrawler):
    """The extension that sends notices. A receiver's trouble is only logged."""

    def __init__(self, crawler: Crawler) -> None:
        values = FleetSettings(crawler.settings)
        self._urls, self._deadline = values.FLEET_NOTIFY, values.FLEET_NOTIFY_DEADLINE
        self._sending: set[asyncio.Task[None]] = set()
        self._crawler = crawler
        self._worker: Worker | None = None
        self._has_started = False
        crawler.signals.connect(self._opened, worker_opened)
        crawler.signals.connect(self._started, scrapy_signals.engine_started)
        crawler.signals.connect(self._drift_paused, signals.drift_paused)
        crawler.signals.connect(self._closed, scrapy_signals.spider_closed)

    def _opened(self, worker: Worker) -> None:
        self._worker = worker
        worker.closer.announcers["notify"] = self._run_ended

    def _started(self) -> None:
        self._has_started = not self._crawler.stats.get_value("fleet/error")

    async def _run_ended(self, run: Report) -> None:
        run = run | {name: without_secrets(run[name]) for name in ("arguments", "given_arguments")}
        await self._send(run, f"{title(run)}: {run['verdict']}", figure_lines(run))

    def _drift_paused(self, host: str, reason: str) -> None:
        assert self._worker is not None
        run = self._worker.membership.run
        notice = {
            "event": "drift_pause",
            "run": run.id,
            "crawl": self._worker.crawl.name,
            "spider": run.spider,
            "arguments": without_secrets(run.resolved or {}),
            "verdict": Verdict.RUNNING,
            "reasons": [reason],
            "host": host,
        }
        sending = self._send(notice, f"{title(notice)}: {host} is paused", [reason])
        self._sending.add(task := asyncio.create_task(sending))
        task.add_done_callback(self._sending.discard)

    async def _closed(self) -> None:
        if (error := self._crawler.stats.get_value("fleet/error")) and self._would_go_untold():
            await self._worker_failed(error)
        await asyncio.gather(*self._sending)

    def _would_go_untold(self) -> bool:
        """Whether this worker's failure leaves no verdict, and nobody to come to one."""
        if self._worker and self._has_started:
            return not (self._worker.report or self._worker.membership.run.workers)
        # These are started again and again while an outage lasts, and begin no run.
        startup = startup_of(self._crawler)
        return not (startup.follows or startup.config.role == "work")

    async def _worker_failed(self, error: str) -> None:
        crawler, worker = self._crawler, self._worker
        spider, given = (crawler.spider or crawler.spidercls).name, startup_of(crawler).arguments
        run = worker.membership.run.id if worker and self._has_started else None
        notice = {
            "event": "worker_failed",
            "run": run,
            "crawl": worker.crawl.name if worker else crawl_name(crawler.settings, spider),
            "spider": spider,
            "arguments": without_secrets({name: str(value) for name, value in given.items()}),
            "verdict": Verdict.FAILED,
            "reasons": [error],
        }
        heading = f"{title(notice)} is unfinished" if run else crawl_and_arguments(notice)
        await self._send(notice, f"{heading}: its worker failed", [error])

    async def _send(self, notice: dict[str, Any], heading: str, lines: list[str]) -> None:
        async def send(number: int, url: str) -> None:
            if problem := await self._deliver(url, notice, heading, "\n".join(lines)):
                name = receiver_name(number, url)
                about = f"run {notice['run']}" if notice["run"] else "this failure"
                logger.error("%s got no notice of %s: %s.", name, about, problem)

        await asyncio.gather(*(send(number, url) for number, url in enumerate(self._urls, 1)))

    async def _deliver(self, url: str, notice: dict[str, Any], heading: str, text: str) -> str:
        """Tries until the deadline. Returns what was wrong, if it never got through."""
        problem, pause = "no answer", _FIRST_PAUSE
        with suppress(TimeoutError):
            async with asyncio.timeout(self._deadline):
                while True:
                    problem, may_pass = await _try_once(url, notice, heading, text)
                    if not may_pass:
                        return problem
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE)
        return f"{problem}, for {self._deadline:g} s"


async def _try_once(url: str, notice: dict[str, Any], heading: str, text: str) -> tuple[str, bool]:
    """What was wrong, if anything, and whether that may pass."""
    try:
        if is_webhook(url):
            if (status := await _post(url, notice)) >= 300:
                return f"HTTP {status}", status >= 500 or status in {408, 429}
        elif not await asyncio.to_thread(_apprise, url, notice["verdict"], heading, text):
            return "Apprise could not deliver it. Try the URL with `apprise -vv`", True
    except Exception as error:
        # Not its text, since a library's may quote the URL.
        return type(error).__name__, True
    return "", False


async def _post(url: str, notice: dict[str, Any]) -> int:
    timeout = aiohttp.ClientTimeout(_LONGEST_ATTEMPT)
    async with (
        aiohttp.ClientSession(timeout=timeout, trust_env=True) as session,
        # A client that follows a redirect turns the POST into a GET, without the notice.
        session.post(url, json=notice, allow_redirects=False) as response,
    ):
        return response.status


def _apprise(url: str, verdict: Verdict, heading: str, text: str) -> bool:
    from apprise import Apprise

    with unlogged():
        kind = _KINDS.get(verdict, "warning")
        return bool(Apprise(url).notify(text, heading, notify_type=kind, body_format="text"))
