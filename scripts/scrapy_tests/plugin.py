"""A pytest plugin for Scrapy's suite: records outcomes, and puts the add-on into every crawler."""

import json
import os
import uuid
from pathlib import Path

import pytest
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.utils.misc import load_object

from scripts.scrapy_tests.suite import read_results

RESULTS = Path(os.environ["CONFORMANCE_RESULTS"])
#: Set only for the run with the add-on.
REDIS_URL = os.environ.get("CONFORMANCE_REDIS_URL")
# Scrapy retries at once, and never waits for a host to come back. Only the waits are shortened.
SHORT_WAITS = {"FLEET_BACKOFF": 0.01, "FLEET_HOST_GIVE_UP": 2}
_current: dict = {}


def pytest_collection_modifyitems(items):
    done = read_results(RESULTS)
    items[:] = [item for item in items if item.nodeid not in done]
    if chosen := os.environ.get("CONFORMANCE_ONLY"):
        wanted = set(json.loads(Path(chosen).read_text()))
        items[:] = [item for item in items if item.nodeid in wanted]


def _record() -> None:
    with RESULTS.open("a") as file:
        print(json.dumps(_current), file=file)


def pytest_runtest_logstart(nodeid):
    # This line stands if the process never gets to write the next.
    _current.update(test=nodeid, outcome="hung", error="", crawls=False, seconds=0)
    _record()
    _current["outcome"] = "passed"


def pytest_runtest_logreport(report):
    _current["seconds"] += report.duration
    if not report.passed and _current["outcome"] == "passed":
        crash = getattr(report.longrepr, "reprcrash", None)
        _current.update(outcome=report.outcome, error=crash.message[:300] if crash else "")


def pytest_runtest_logfinish():
    _record()


@pytest.fixture(autouse=True)
def _note_crawls(monkeypatch):
    open_spider = ExecutionEngine.open_spider_async

    def noting(engine, **options):
        _current["crawls"] = True
        return open_spider(engine, **options)

    monkeypatch.setattr(ExecutionEngine, "open_spider_async", noting)


class AddOnsHandler:
    """Builds the handler that the add-on chose."""

    @staticmethod
    def from_crawler(crawler):
        return load_object(crawler.settings["_FLEET_HANDLERS"]["https"]).from_crawler(crawler)


@pytest.fixture(autouse=bool(REDIS_URL))
def _add_on(monkeypatch, request, tmp_path):
    apply_settings = Crawler._apply_settings

    def with_add_on(crawler):
        settings = crawler.settings
        if not settings.frozen:
            settings["ADDONS"]["crawler.Fleet"] = 0
            # Scrapy's crawlers share nothing, even if their spiders have one name.
            place = {"REDIS_URL": REDIS_URL, "FLEET_CRAWL": uuid.uuid4().hex, "FLEET_DIR": tmp_path}
            settings.setdict(place | SHORT_WAITS, "project")
        apply_settings(crawler)

    monkeypatch.setattr(Crawler, "_apply_settings", with_add_on)
    if mixin := getattr(request.module, "HTTP11DownloadHandlerMixin", None):
        # These tests name Scrapy's handler, where a project names none.
        monkeypatch.setattr(request.module, "HTTP11DownloadHandler", AddOnsHandler)
        monkeypatch.setattr(mixin, "settings_dict", {})
