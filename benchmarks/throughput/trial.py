"""One contender on one workload, with a site and a Redis of its own."""

import json
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.throughput import meter
from benchmarks.throughput.site import ArticleSite, SavedSite, Site
from tests.support.fleet import Fleet, Worker
from tests.support.relay import Relay
from tests.support.servers import RedisServer

CONCURRENCY = 64
BASELINE = "scrapy-redis"
_ARTICLE_SPIDERS = ("news", "bbc_news")


@dataclass(frozen=True)
class Workload:
    pages: int
    links: int = 0
    #: ``rules`` is Scrapy's. The others but ``plain`` are the fleet's alone.
    spider: str = "plain"
    #: Whether its pages are made of saved ones.
    real: bool = False
    tls: bool = False
    redis_round_trip: float = 0


WORKLOADS = {
    "links": Workload(2000, links=40),
    "links-helper": Workload(2000, links=40, spider="helper"),
    "tree": Workload(3000),
    # Fewer pages, because scrapy-redis pays the round trip for every link.
    "links-far": Workload(200, links=40, redis_round_trip=0.003),
    "links-tls": Workload(2000, links=40, tls=True),
    "real": Workload(400, real=True),
    "real-rules": Workload(400, real=True, spider="rules"),
    "real-pages": Workload(400, real=True, spider="pages"),
    "real-news": Workload(400, real=True, spider="news"),
    "real-bbc": Workload(400, real=True, spider="bbc_news"),
}
_COMMON = {
    "ADDONS": {},
    "SPIDER_MODULES": ["benchmarks.throughput.spiders"],
    "ITEM_PIPELINES": {"benchmarks.throughput.meter.Meter": 500},
    "CONCURRENT_REQUESTS": CONCURRENCY,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 8,
    "DOWNLOAD_DELAY": 0,
}
_SCRAPY_REDIS = {
    "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
    "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
}
CONTENDERS = {
    "fleet": {"ADDONS": {"crawler.Fleet": 0}},
    BASELINE: _SCRAPY_REDIS,
    "scrapy-redis-tuned": _SCRAPY_REDIS | {"ADDONS": {"benchmarks.throughput.tuned.Tuned": 0}},
    "scrapy": {},
    "crawlee": {},
    "bare": {},
    "native": {},
}
#: The contenders that are no Scrapy projects: a module, and its last arguments.
_SCRIPTS = {"crawlee": ["with_crawlee"], "bare": ["bare", "parsel"], "native": ["bare", "native"]}


def as_run_by(contender: str, workload: Workload) -> Workload:
    """A contender that cannot run the workload's spider runs the plain one."""
    can = contender == "fleet" or (workload.spider == "rules" and contender not in _SCRIPTS)
    return workload if can else replace(workload, spider="plain")


class TrialFailed(Exception):
    """A contender crashed or missed pages, so it has no rate."""


def _cpu_seconds(server: RedisServer) -> float:
    info = server.ask("INFO", "cpu")
    return info["used_cpu_sys"] + info["used_cpu_user"]


def _site(workload: Workload, saved: Path | None) -> Site:
    if not workload.real:
        return Site(workload.pages, workload.links, workload.tls)
    kind = ArticleSite if workload.spider in _ARTICLE_SPIDERS else SavedSite
    return kind(workload.pages, saved, workload.tls)


def _start_bundled(spider: str, project: Fleet, site: Site, server: RedisServer) -> Worker:
    project.settings |= {"SPIDER_MODULES": ["spiders"], "FLEET_STORE": "sqlite:///"}
    # After the store's pipelines, so that the clock stops when the last record is durable.
    project.settings["ITEM_PIPELINES"] = dict.fromkeys(_COMMON["ITEM_PIPELINES"], 1000)
    if spider == "pages":
        starts = ",".join(map(site.url, range(site.hosts)))
        return project.start("crawl", spider, "-a", f"url={starts}", "-a", "follow=1")
    # A pushed article is stored whatever its date. The site has no listings.
    server.ask("LPUSH", f"{spider}:start_urls", *map(site.url, range(site.pages)))
    return project.start("crawl", spider, "-a", f"site={site.origin(0)}")


def run_trial(contender: str, workload: Workload, saved: Path | None = None) -> dict[str, float]:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = stack.enter_context(_site(workload, saved))
        server = stack.enter_context(RedisServer(directory / "redis"))
        url = server.url
        if workload.redis_round_trip:
            url = stack.enter_context(Relay(server.port, workload.redis_round_trip)).through(url)
        settings = _COMMON | CONTENDERS[contender] | {"REDIS_URL": url, "START_URL": site.url(0)}
        project = stack.enter_context(Fleet(directory, **settings))

        redis_cpu = -_cpu_seconds(server)
        if contender in _SCRIPTS:
            module, *more = _SCRIPTS[contender]
            worker = project.start(
                site.url(0), CONCURRENCY, *more, module=f"{__package__}.{module}"
            )
        elif workload.spider in ("pages", *_ARTICLE_SPIDERS):
            worker = _start_bundled(workload.spider, project, site, server)
        else:
            worker = project.start("crawl", workload.spider, module="scrapy")
        code = worker.wait(timeout=120 + workload.pages)
        redis_cpu += _cpu_seconds(server)

        report_file = directory / meter.REPORT
        report = json.loads(report_file.read_text()) if report_file.exists() else {"items": 0}
        fetched = len(site.answers.keys() & site.requests)
        if code or not fetched == report["items"] == workload.pages:
            raise TrialFailed(
                f"{worker.log[-4000:]}\n{contender} exited with {code} after fetching {fetched} "
                f"and yielding {report['items']} of {workload.pages} pages."
            )
    return {
        "pages_per_second": workload.pages / (report["last_item_at"] - site.first_request_at),
        "worker_cpu_ms_per_page": 1000 * report["cpu_seconds"] / workload.pages,
        "redis_cpu_ms_per_page": 1000 * redis_cpu / workload.pages,
        "peak_mb": report["peak_bytes"] / 1e6,
        "requests": len(site.requests),
    }
