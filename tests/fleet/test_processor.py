"""The processor's error branches: a real lease in a real Redis, with the engine scripted."""

import asyncio
from types import SimpleNamespace

import msgpack
import pytest
from scrapy import Request, Spider
from scrapy.exceptions import DownloadTimeoutError
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.signalmanager import SignalManager
from scrapy.statscollectors import MemoryStatsCollector
from scrapy.utils.request import RequestFingerprinter
from twisted.python.failure import Failure

from crawler.config.fleet import Config
from crawler.errors import StoreUnavailable
from crawler.frontier import dead
from crawler.frontier.client import FrontierClient
from crawler.frontier.jobs import Attempt, Field, NewJob
from crawler.frontier.runs import Run
from crawler.outcomes import JobFailed
from crawler.scheduling.enqueuer import Enqueuer
from crawler.scheduling.job import HandBack, current_source
from crawler.scheduling.leased_jobs import LeasedJobs
from crawler.scheduling.output import note_exception
from crawler.scheduling.processor import Processor
from tests.frontier.helpers import crawl_on

URL = "http://a.test/"
PAGE = Response(URL, body=b"a page")


class Bench:
    """A processor, and as much of a crawler and an engine as it uses."""

    takes_work, is_closing, downloads = True, False, 0

    def __init__(self, crawl, url, **own):
        settings = Settings({"REDIS_URL": url, "RETRY_TIMES": 1, **own})
        startup = SimpleNamespace(config=Config.read(settings), retries_downloads=True)
        crawler = SimpleNamespace(
            settings=settings,
            spider=Spider("shop"),
            signals=SignalManager(self),
            request_fingerprinter=RequestFingerprinter(),
            extensions=SimpleNamespace(middlewares=()),
            engine=None,
            get_addon=lambda kind: startup,
        )
        crawler.stats = MemoryStatsCollector(crawler)
        self.crawl, self.stopped, self.settled = crawl, [], []
        self.frontier = FrontierClient(crawl, startup.config.terms, "worker")
        self.frontier.enter(Run(id=1, generation=1))
        self.enqueuer = Enqueuer(crawler, self.frontier)
        self.jobs = LeasedJobs(crawler, self, self.frontier, self.enqueuer)
        self.jobs.observers.append(lambda job, *how: self.settled.append(how))
        self.processor = Processor(
            crawler, self, self.frontier, self.jobs, self.enqueuer, self.stopped.append
        )

    def wake(self):
        pass

    async def scrape(self, result, request):
        job = current_source.get()
        job.reached_callback = isinstance(result, Response)
        try:
            self.callback(request)
        except Exception as error:
            note_exception(job, error, "callback_error")

    async def process(self, result, callback=lambda request: None, **meta):
        """Returns the one outcome and label with which Redis has settled the job."""
        self.callback = callback
        self.enqueuer.add(Request(URL, meta=meta))
        await self.frontier.exchange()
        await self.processor.on_downloaded(self.jobs.next_request(), result)
        self.takes_work = False
        await self.frontier.exchange()
        assert (await self.crawl.figures()).level["leased"] == 0
        assert not self.jobs.active and not self.jobs.has_jobs()
        (how,) = self.settled
        return how


@pytest.fixture
async def bench(redis_server):
    async with crawl_on(redis_server.url) as crawl:
        yield lambda **settings: Bench(crawl, redis_server.url, **settings)


def raising(error, **meta):
    def callback(request):
        request.meta.update(meta)
        if error is not None:
            raise error

    return callback


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


async def test_each_error_of_a_callback_settles_its_job(bench):
    for callback, expected in [
        (raising(None), ("done", "")),
        (raising(ValueError()), ("retry", "callback_error")),
        (raising(ValueError(), deadline_at="tomorrow"), ("retry", "callback_error")),
        (raising(ValueError(), deadline_at=1), ("dead", "deadline")),
        (raising(None, revisit_after="soon"), ("retry", "callback_error")),
        (raising(Unprintable()), ("retry", "callback_error")),
        (raising(JobFailed("forbidden", "\udc80")), ("retry", "callback_error")),
        (raising(JobFailed(None)), ("retry", "None")),
        (raising(StoreUnavailable("away"), deadline_at="tomorrow"), ("back", "")),
        (raising(asyncio.CancelledError()), ("expire", "")),
    ]:
        one = bench()
        assert await one.process(PAGE, callback) == expected
        await one.crawl.redis.client.flushall()


async def test_each_failed_download_settles_its_job(bench):
    for result, expected in [
        (Failure(DownloadTimeoutError()), ("retry", "timeout")),
        (Failure(HandBack(5)), ("back", "")),
        (Response(URL, status=503), ("retry", "server_error")),
        (Failure(JobFailed("not_found")), ("skip", "not_found")),
        (Request(URL + "next", meta={"fleet_pool": "no pool"}), ("dead", "bad_request")),
        (Request(URL, meta={"retry_times": "many"}), ("retry", "callback_error")),
    ]:
        one = bench()
        assert await one.process(result) == expected
        await one.crawl.redis.client.flushall()


async def test_a_bad_deadline_does_not_hide_why_a_job_died(bench):
    one, callback = bench(RETRY_TIMES=0), raising(KeyError("price"), deadline_at="tomorrow")
    assert await one.process(PAGE, callback) == ("dead", "callback_error")
    (letter,) = [letter async for letter in dead.read(one.crawl, dead.Selection())]
    assert Attempt(*letter.job.fields()[Field.HISTORY][0]).detail == "KeyError: 'price'"


async def test_a_dead_letter_keeps_its_cause_when_the_errback_fails(bench):
    refused = Failure(JobFailed("forbidden"))
    assert await bench().process(refused, raising(ValueError())) == ("dead", "forbidden")


async def test_a_class_that_stops_the_worker_queues_its_job_again(bench):
    one = bench(FLEET_FAILURES={"forbidden": "stop"})
    assert await one.process(Response(URL, status=403)) == ("back", "")
    assert "FLEET_FAILURES asks for forbidden" in str(*one.stopped)


async def test_an_error_in_the_error_path_expires_the_lease(bench, caplog):
    class Undecided:
        def __bool__(self):
            raise RuntimeError("neither")

    callback = raising(ValueError(), dont_retry=Undecided())
    assert await bench().process(PAGE, callback) == ("expire", "")
    assert "Error while recording the failure" in caplog.text


async def test_a_payload_that_is_no_map_becomes_a_dead_letter_as_it_is(bench):
    one, payload = bench(), msgpack.packb(["a list"])
    one.frontier.enqueue(NewJob(b"12345678", "a.test", payload))
    await one.frontier.exchange()
    await one.frontier.exchange()
    (letter,) = [letter async for letter in dead.read(one.crawl, dead.Selection())]
    assert (letter.label, letter.job.payload) == ("bad_request", payload)
