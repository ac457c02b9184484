"""The demonstration: three workers crawl the demo site, one is killed, and nothing is lost."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

from scrapy.settings import Settings

from crawler.config.table import SHARED_NAMES
from crawler.dates import today
from crawler.demo.content import Content
from crawler.demo.newsroom import Story, invent_stories
from crawler.demo.server import DemoSite, Fault, Hit
from crawler.errors import FleetError
from crawler.stores import RecordFilter, open_store

_WORKERS, _DAYS, _STORIES_A_DAY = 3, 3, 60
_PATIENCE_SECONDS = 180
_SETTINGS = {
    "CONCURRENT_REQUESTS_PER_DOMAIN": 6,
    "DOWNLOAD_DELAY": 0.03,
    "FLEET_FETCH_MODE": "http",
    "FLEET_LEASE_SECONDS": 3,
}


def differences(stories: Iterable[Story], records: Iterable[Mapping[str, Any]]) -> list[str]:
    """Each way in which the records are not exactly the stories."""
    expected = {story.id: story.fields() for story in stories}
    missing = dict(expected)
    found = []
    for record in records:
        key = record["id"]
        if key not in expected:
            found.append(f"{key} is stored, but is no story of the site")
        elif missing.pop(key, None) is None:
            found.append(f"{key} is stored twice")
        elif wrong := [name for name, value in expected[key].items() if record.get(name) != value]:
            found.append(f"{key} differs in {', '.join(wrong)}")
    return found + [f"{key} is missing" for key in missing]


def demo_site() -> DemoSite:
    last = today()
    days = [last - timedelta(days=ago) for ago in reversed(range(_DAYS))]
    stories = invent_stories(days, _STORIES_A_DAY)
    site = DemoSite(Content(stories, last), latency=0.05)
    site.faults = {stories[5].path: Fault(status=500), stories[-5].path: Fault(drop=True)}
    return site


class Show:
    """One run of ``fleet demo``: it starts the workers, kills one and checks the records."""

    def __init__(self, site: DemoSite, folder: Path) -> None:
        self._site = site
        self._folder = folder
        self._stories = site.content.stories
        self._workers: dict[str, subprocess.Popen[bytes]] = {}
        self._asked: set[str] = set()
        self._killed: str | None = None

    async def run(self) -> None:
        """Raises ``FleetError`` unless the store ends up equal to the site."""
        began = time.monotonic()
        self._site.on_hit = self._watch
        with self._site, ExitStack() as running:
            _say(f"A news site with {len(self._stories)} invented stories is at {self._site.url}.")
            _say(f"It will fail {len(self._site.faults)} requests on purpose.")
            for number in range(1, _WORKERS + 1):
                worker = self._start(f"worker-{number}")
                running.callback(worker.wait)
                running.callback(worker.kill)
            _say(f"Started {_WORKERS} workers of bbc_news, sharing one embedded Redis.")
            await self._wait(began + _PATIENCE_SECONDS)
        self._report_workers()
        if found := differences(self._stories.values(), await self._records()):
            shown = "\n  ".join(found[:10])
            raise FleetError(f"The store differs from the site in {len(found)} ways:\n  {shown}")
        _say(
            f"The store matches the site: {len(self._stories)} of {len(self._stories)} articles, "
            f"each once, none lost ({time.monotonic() - began:.0f} s)."
        )

    def _start(self, name: str) -> subprocess.Popen[bytes]:
        days = sorted(story.published_at.date() for story in self._stories.values())
        command = [sys.executable, "-m", "crawler.cli", "crawl", "bbc_news"]
        for argument in (f"site={self._site.url}", f"start={days[0]}", f"end={days[-1]}"):
            command += ["-a", argument]
        # Its name as its user agent lets the site tell who is asking.
        for setting, value in (_SETTINGS | {"FLEET_DIR": self._folder, "USER_AGENT": name}).items():
            command += ["-s", f"{setting}={value}"]
        with (self._folder / f"{name}.log").open("wb") as log:
            self._workers[name] = subprocess.Popen(
                command,
                cwd=self._folder,
                env=_own_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self._workers[name]

    def _watch(self, hit: Hit) -> None:
        """Kill a worker while it waits for a story, so that it surely dies holding a lease."""
        if hit.path not in self._stories or hit.path in self._asked:
            return
        self._asked.add(hit.path)
        asked, total = len(self._asked), len(self._stories)
        if self._killed is None and asked >= total // 3 and hit.user_agent in self._workers:
            self._killed = hit.user_agent
            self._workers[self._killed].kill()
            _say(f"Killed {self._killed} with SIGKILL while it was fetching {hit.path}.")
        elif asked % max(total // 4, 1) == 0:
            _say(f"  {asked} of {total} stories requested")

    async def _wait(self, deadline: float) -> None:
        while any(worker.poll() is None for worker in self._workers.values()):
            if time.monotonic() > deadline:
                raise FleetError(f"The workers did not finish in {_PATIENCE_SECONDS} s.")
            await asyncio.sleep(0.1)

    def _report_workers(self) -> None:
        for name, worker in self._workers.items():
            if name != self._killed and worker.returncode:
                log = (self._folder / f"{name}.log").read_text(errors="replace")
                raise FleetError(f"{name} exited with {worker.returncode}:\n{log[-2000:]}")
            requests = sum(hit.user_agent == name for hit in self._site.hits)
            ending = "was killed" if name == self._killed else "finished"
            _say(f"  {name} made {requests} requests and {ending}")

    async def _records(self) -> list[dict[str, Any]]:
        async with open_store(Settings({"FLEET_DIR": str(self._folder)})) as store:
            batches = [batch async for batch in store.records("bbc_news", RecordFilter())]
        return [record.as_dict() for batch in batches for record in batch]


def _own_environment() -> dict[str, str]:
    """Nothing that would point a worker at the user's Redis, store, proxy or project."""
    return {
        name: value
        for name, value in os.environ.items()
        if name not in SHARED_NAMES
        and not name.startswith(("FLEET_", "SCRAPY_"))
        and not name.lower().endswith("_proxy")
    } | {"SCRAPY_SETTINGS_MODULE": "crawler.settings", "no_proxy": "*"}


def _say(line: str) -> None:
    print(line, flush=True)
