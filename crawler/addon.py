"""The add-on: wires the fleet's components into a Scrapy project."""

import logging
import sys
from importlib.util import find_spec
from typing import NoReturn

from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings, Settings

from crawler.brokers.wiring import wire_brokers
from crawler.compat.exits import running_command
from crawler.config import options
from crawler.config.components import add, force, replace
from crawler.config.fleet import Config, class_path, queue_class_name
from crawler.config.startup import Startup, startup_of
from crawler.config.table import misspelt
from crawler.download.wiring import wire_fetching, wire_offline
from crawler.errors import ConfigError
from crawler.observe.wiring import wire_logs, wire_observation

logger = logging.getLogger(__name__)

_ASYNCIO_REACTOR = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"
_STOCK_RETRY = "scrapy.downloadermiddlewares.retry.RetryMiddleware"
_STOCK_ROBOTS = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"
_NO_DUPEFILTER = "scrapy.dupefilters.BaseDupeFilter"
_REPLACED = {
    "SCHEDULER": ("scrapy.core.scheduler.Scheduler", "scrapy_redis.scheduler.Scheduler"),
    "DUPEFILTER_CLASS": (
        "scrapy.dupefilters.RFPDupeFilter",
        "scrapy_redis.dupefilter.RFPDupeFilter",
    ),
}
_NOT_HONOURED = {
    "JOBDIR": "the queue is in Redis, and a run resumes by itself",
    "CONCURRENT_REQUESTS_PER_IP": "limits are per host; group hosts with meta['download_slot']",
    "SCHEDULER_SERIALIZER": "jobs are always msgpack",
    "SCHEDULER_QUEUE_KEY": "name the crawl with FLEET_CRAWL",
    "SCHEDULER_DUPEFILTER_KEY": "name the crawl with FLEET_CRAWL",
    "SCHEDULER_IDLE_BEFORE_CLOSE": "use MAX_IDLE_TIME_BEFORE_CLOSE",
    "SCHEDULER_PRIORITY_QUEUE": "every host has its own queue",
    "SCHEDULER_MEMORY_QUEUE": "order is first in, first out; see SCHEDULER_QUEUE_CLASS",
}
# A project that sets one of these keeps Scrapy's default download handler, which alone obeys it.
_TWISTED_ONLY = (
    "DNS_RESOLVER",
    "DOWNLOADER_CLIENTCONTEXTFACTORY",
    "DOWNLOADER_CLIENT_TLS_METHOD",
    "TWISTED_DNS_RESOLVER",
)
# These try a spider out on one page, and must never touch a running crawl.
_OFFLINE_COMMANDS = {f"scrapy.commands.{name}" for name in ("check", "fetch", "parse", "shell")}


class Fleet(Startup):
    """``ADDONS = {"crawler.Fleet": 0}`` makes a project's spiders run as a fleet."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "Fleet":
        return cls(crawler)

    @classmethod
    def update_pre_crawler_settings(cls, settings: BaseSettings) -> None:
        options.apply_environment(settings)
        wire_logs(settings)
        # Only a command is sure to make its event loop after this.
        has_choice = running_command() and "twisted.internet.reactor" not in sys.modules
        if has_choice and find_spec("uvloop"):
            settings.set("ASYNCIO_EVENT_LOOP", "uvloop.Loop", "addon")

    def update_settings(self, settings: Settings) -> None:
        options.apply_environment(settings)
        add(settings, "SPIDER_MIDDLEWARES", "crawler.middlewares.callbacks.Callbacks", 100_000)
        try:
            if _OFFLINE_COMMANDS & {kind.__module__ for kind in type(running_command()).__mro__}:
                return wire_offline(settings)
            self._read_config(settings)
            _warn_of_unused(settings)
            self._wire_scheduling(settings)
            self._wire_downloads(settings)
            if settings.get("FLEET_STORE"):
                _wire_stores(settings)
            for wire in (wire_fetching, wire_brokers, wire_observation):
                wire(settings)
        except ConfigError as error:
            _refuse(error)

    def _read_config(self, settings: Settings) -> None:
        has_reactor = settings.getbool("TWISTED_REACTOR_ENABLED")
        if has_reactor and settings["TWISTED_REACTOR"] != _ASYNCIO_REACTOR:
            raise ConfigError("scrapy-fleet needs asyncio. Remove the TWISTED_REACTOR setting.")
        # Scrapy reads these old attributes only after its add-ons.
        for attribute, name in (
            ("download_delay", "DOWNLOAD_DELAY"),
            ("max_concurrent_requests", "CONCURRENT_REQUESTS_PER_DOMAIN"),
        ):
            if hasattr(self.crawler.spider, attribute) and (settings.getpriority(name) or 0) < 30:
                settings.set(name, getattr(self.crawler.spider, attribute), 29)
        self.config = Config.read(settings)
        if self.config.address.directory:
            # For scrapy-redis's pipeline and stats collector.
            socket = self.config.address.params["unix_socket_path"]
            force(settings, "REDIS_URL", f"unix://{socket}")

    def _wire_scheduling(self, settings: Settings) -> None:
        force(settings, "SCHEDULER", "crawler.scheduling.scheduler.Scheduler")
        if class_path(settings["DUPEFILTER_CLASS"]) != _NO_DUPEFILTER:
            force(settings, "DUPEFILTER_CLASS", "crawler.scheduling.dupefilter.DupeFilter")
        add(settings, "EXTENSIONS", "crawler.observe.report.Report", 0)
        settings.set("LOG_FORMATTER", "crawler.observe.formatter.Formatter", "addon")
        # The frontier steers the shared delay instead.
        replace(settings, "EXTENSIONS", "scrapy.extensions.throttle.AutoThrottle", None)

    def _wire_downloads(self, settings: Settings) -> None:
        if all(options.is_default(settings, name) for name in _TWISTED_ONLY):
            handlers = dict.fromkeys(("http", "https"), "crawler.download.http.HttpHandler")
            force(settings, "DOWNLOAD_HANDLERS", handlers | settings.getdict("DOWNLOAD_HANDLERS"))
        name = "DOWNLOADER_MIDDLEWARES"
        add(settings, name, "crawler.middlewares.admission.AdmissionMiddleware", -100_000)
        add(settings, name, "crawler.middlewares.politeness.PolitenessMiddleware", 100_000)
        replace(settings, name, _STOCK_ROBOTS, "crawler.middlewares.robots.RobotsMiddleware")
        self.retries_downloads = replace(
            settings, name, _STOCK_RETRY, "crawler.middlewares.retry.InlineRetry"
        )


fleet_of = startup_of


def _wire_stores(settings: Settings) -> None:
    add(settings, "EXTENSIONS", "crawler.evidence.extension.EvidenceKeeper", 0)
    if options.flag(settings, "FLEET_DRIFT_GUARD", True):
        add(settings, "EXTENSIONS", "crawler.pipelines.drift.DriftGuard", 0)
    for order, name in ((970, "Validate"), (980, "Dedupe"), (990, "Persist")):
        listed = {class_path(path) for path in settings.getdict("ITEM_PIPELINES")}
        if f"pipelines.{name.lower()}.{name}" not in listed:
            path = f"crawler.pipelines.{name.lower()}.{name}"
            add(settings, "ITEM_PIPELINES", path, order)


def _refuse(error: ConfigError) -> NoReturn:
    if running_command() is None:
        raise error
    print(error, file=sys.stderr)
    raise SystemExit(error.exit_code)


def _warn_of_unused(settings: Settings) -> None:
    unused = {
        name: advice
        for name, advice in _NOT_HONOURED.items()
        if settings.get(name) and not options.is_default(settings, name)
    }
    for name, advice in (
        ("SCHEDULER", "the fleet has its own"),
        ("DUPEFILTER_CLASS", "say what is a duplicate with REQUEST_FINGERPRINTER_CLASS"),
    ):
        path = class_path(settings[name])
        if path not in (*_REPLACED[name], _NO_DUPEFILTER) and not path.startswith("crawler."):
            unused[name] = advice
    queue = class_path(settings.get("SCHEDULER_QUEUE_CLASS"))
    if queue and not queue.startswith("scrapy_redis."):
        unused["SCHEDULER_QUEUE_CLASS"] = (
            f"{queue_class_name(settings)} is not one of scrapy-redis's"
        )
    for name, advice in unused.items():
        logger.warning("%s has no effect in a fleet: %s.", name, advice)
    for warning in misspelt(settings):
        logger.warning("%s", warning)
