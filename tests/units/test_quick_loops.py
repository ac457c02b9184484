"""The quick loops call middlewares and receivers as Scrapy's do, whatever those do."""

import asyncio
import logging
import random
import warnings
from types import SimpleNamespace

import pytest
from pydispatch import dispatcher
from scrapy import Request
from scrapy.core.downloader.middleware import DownloaderMiddlewareManager
from scrapy.core.spidermw import SpiderMiddlewareManager
from scrapy.exceptions import IgnoreRequest, StopDownload
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.signalmanager import SignalManager
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.spidermiddlewares.depth import DepthMiddleware
from scrapy.statscollectors import MemoryStatsCollector
from twisted.internet.defer import succeed

from crawler.compat.downloads import quicken_downloader_middlewares
from crawler.compat.signals import quicken_signals
from crawler.compat.spider_middlewares import quicken_spider_middlewares, sees_requests
from crawler.compat.stats import quicken_stats
from crawler.observe.formatter import Formatter

URL = "http://a.test/"
CRAWLER = SimpleNamespace(spider="the spider")


class Actor:
    """Notes each call in ``trace``, and answers in a seeded way."""

    def __init__(self, trace, chance):
        self.trace, self.name = trace, chance.random()
        self.chance = random.Random(self.name)

    def act(self, usual, *seen):
        self.trace.append((self.name, repr(seen)))
        odd = [None, 0, Request(f"{URL}r"), Response(f"{URL}r"), IgnoreRequest(), StopDownload()]
        answer = self.chance.choice([usual] * 25 + odd + [ValueError(self.name)])
        if isinstance(answer, Exception):
            raise answer
        return answer


class Downloading(Actor):
    def process_request(self, request):
        return self.act(None, request)

    def process_response(self, request, response):
        return self.act(response, request, response)


class Awaiting(Actor):
    async def process_request(self, request, spider):
        return self.act(None, request, spider)

    def process_response(self, request, response, spider):
        return succeed(self.act(response, response, spider))

    def process_exception(self, request, exception):
        return self.act(None, exception)


class Simple(Actor, BaseSpiderMiddleware):
    def get_processed_request(self, request, response):
        return self.act(request, request, request.meta)


class OfItems(Actor, BaseSpiderMiddleware):
    def get_processed_item(self, item, response):
        return self.act(item, item)


class Recovering(Simple):
    def process_spider_exception(self, response, exception):
        self.trace.append((self.name, repr(exception)))
        return [Request(f"{URL}again")] if self.name < 0.7 else None


class Looping(Actor):
    async def process_spider_output(self, response, result):
        async for one in result:
            yield self.act(one, one)


class Receivers(Actor):
    def some(self, item, absent=1):
        return self.act("answer", item, absent)

    def every(self, **named):
        return self.act(None, sorted(named))

    def deferring(self, signal):
        return succeed(self.act(1, signal))

    async def waiting(self, item):
        return self.act(2, item)


def depth(trace, chance):
    middleware = DepthMiddleware(0, SimpleNamespace(max_value=lambda *seen: trace.append(seen)))
    middleware.crawler = CRAWLER
    return middleware


def some_of(kinds, trace, chance):
    return [kind(trace, chance) for kind in chance.choices(kinds, k=chance.randrange(7))]


async def downloading(trace, chance, is_quick):
    async def download(request):
        return Response(request.url)

    middlewares = some_of([Downloading, Awaiting], trace, chance)
    manager = DownloaderMiddlewareManager(*middlewares, crawler=CRAWLER)
    if is_quick:
        quicken_downloader_middlewares(manager)
        assert "_process_request" in vars(manager)
    trace.append(repr(await manager.download_async(download, Request(URL))))


async def scraping(trace, chance, is_quick):
    async def callback(response, request):
        return [Request(f"{URL}1"), {"item": 1}, None, Request(f"{URL}2")]

    middlewares = some_of([Simple, Simple, OfItems, Recovering, Looping, depth], trace, chance)
    manager = SpiderMiddlewareManager(*middlewares, crawler=CRAWLER)
    if is_quick:
        quicken_spider_middlewares(manager)
    response = Response(URL, request=Request(URL))
    async for one in await manager.scrape_response_async(callback, response, response.request):
        trace.append(repr(one))


async def signalling(trace, chance, is_quick):
    manager = SignalManager(Actor(trace, chance))
    if is_quick:
        quicken_signals(manager)
        assert "send_catch_log" in vars(manager)
    names = ["some", "some", "every", "deferring"]
    owners = some_of([Receivers], trace, chance)
    for owner in owners:
        signal = chance.choice(["plain"] * 9 + [dispatcher.Any])
        manager.connect(getattr(owner, chance.choice(names)), signal)
        manager.connect(getattr(owner, chance.choice([*names, "waiting"])), "awaited")
    answers = manager.send_catch_log("plain", item=1, dont_log=IgnoreRequest)
    answers += await manager.send_catch_log_async("awaited", item=2)
    trace += [(one.__name__, repr(answer).partition(" at 0x")[0]) for one, answer in answers]


@pytest.mark.parametrize("scene", [downloading, scraping, signalling])
def test_calls_results_logs_and_warnings_equal_scrapys(scene, caplog):
    async def play(seed, is_quick):
        trace = []
        caplog.clear()
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            try:
                await scene(trace, random.Random(seed), is_quick)
            except Exception as error:
                assert not isinstance(error, AssertionError)
                trace.append(repr(error))
        logged = sorted((line.name, line.msg, bool(line.exc_info)) for line in caplog.records)
        return trace, logged, sorted(str(one.message) for one in warned if "Defer" in str(one))

    async def compare():
        scrapys = [await play(seed, False) for seed in range(300)]
        assert sum(len(trace) for trace, *_ in scrapys) > 1000
        assert [await play(seed, True) for seed in range(300)] == scrapys

    asyncio.run(compare())


def test_only_a_middleware_that_is_shown_requests_counts_as_seeing_them():
    kinds = Simple, OfItems, Looping, Downloading
    simple, _, looping, _ = middlewares = [kind([], random.Random(1)) for kind in kinds]
    assert sees_requests(SpiderMiddlewareManager(*middlewares, crawler=CRAWLER)) == [
        simple,
        looping,
    ]


def test_stats_keep_their_values_and_a_projects_collector_its_class():
    class Own(MemoryStatsCollector):
        pass

    for kind in (MemoryStatsCollector, Own):
        stats = kind(SimpleNamespace(settings=Settings()))
        stats.inc_value("a")
        quicken_stats(stats)
        stats.inc_value("a", 2)
        assert stats.get_stats() == {"a": 3}
        assert (type(stats) is kind) == (kind is Own)


@pytest.mark.parametrize("level", [logging.DEBUG, logging.INFO])
def test_a_pages_debug_line_is_made_only_if_a_handler_takes_it(monkeypatch, level):
    monkeypatch.setattr(logging.root, "handlers", [logging.Handler(level)])
    line = Formatter().crawled(Request(URL), Response(URL), None)
    assert (line is not None) == (level == logging.DEBUG)
