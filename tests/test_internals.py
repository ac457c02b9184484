"""Fails loudly when a Scrapy release moves something that this project reaches into."""

import inspect

import pytest
from scrapy import cmdline
from scrapy.commands import crawl
from scrapy.core import engine, scraper
from scrapy.core.downloader import Downloader
from scrapy.core.downloader.middleware import DownloaderMiddlewareManager
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.downloadermiddlewares.redirect import BaseRedirectMiddleware
from scrapy.downloadermiddlewares.retry import RetryMiddleware
from scrapy.http import TextResponse
from scrapy.middleware import MiddlewareManager
from scrapy.utils import log

Engine, Scraper = engine.ExecutionEngine, scraper.Scraper
RELIED_ON = [
    (Engine._start_scheduled_request, "d.addBoth(self._handle_downloader_output, request)"),
    (Engine._start_scheduled_request, "self._remove_request"),
    (Engine.open_spider_async, "self._start = await self.scraper.spidermw.process_start()"),
    (Engine._start_request_processing, "while self._start and"),
    (Engine.spider_is_idle, "scheduler.has_pending_requests()"),
    (engine._Slot, "self.closing = Deferred()"),
    (engine._Slot, "self.nextcall"),
    (Scraper._scrape, "await self.handle_spider_output_async(output, request, result)"),
    (Scraper.enqueue_scrape, "self.slot.add_response_request(result, request)"),
    (Scraper.enqueue_scrape, "self.slot.finish_response(result, request)"),
    (Scraper._scrape_next, "self.slot.next_response_request_deferred()"),
    (Scraper._scrape, "self.spidermw.scrape_response_async("),
    (Scraper.start_itemproc_async, "self.itemproc.process_item_async(item)"),
    (Scraper._scrape, "self.call_spider_async, result, request"),
    (MiddlewareManager.__init__, "self.middlewares"),
    (Engine.start_async, "self.start_time = time()"),
    (Scraper._check_if_closing, "self.slot.closing"),
    (Scraper.start_itemproc_async, "signals.item_error"),
    (Scraper.handle_spider_error, "signals.spider_error"),
    (Downloader._get_slot, "self.per_slot_settings"),
    (Downloader._get_slot, "self.ip_concurrency or self.domain_concurrency"),
    (Downloader._get_slot, "self._delay"),
    (Downloader.fetch, "self.middleware.download_async("),
    (DownloaderMiddlewareManager.download_async, "self._process_exception(ex, request)"),
    (RetryMiddleware.process_response, "self._retry(request, reason)"),
    (BaseRedirectMiddleware._redirect, "max redirections"),
    (HttpCompressionMiddleware, "DOWNLOAD_MAXSIZE"),
    (TextResponse, "self._cached_selector"),
    (Crawler.crawl_async, "**kwargs"),
    (cmdline.execute, "cmds = _get_commands_dict(settings, inproject)"),
    (crawl.Command.run, "self._create_crawler(spname)"),
    (log._get_handler, "_get_formatter(handler, settings)"),
    (cmdline.execute, "sys.exit(cmd.exitcode)"),
]


@pytest.mark.parametrize(("place", "code"), RELIED_ON, ids=[code for _, code in RELIED_ON])
def test_scrapy_still_does_what_the_worker_relies_on(place, code):
    assert code in inspect.getsource(place), "See crawler/compat/engine.py."
