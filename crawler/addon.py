"""The add-on, and the table of the components that it adds to a Scrapy project."""

import logging
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from scrapy.settings import BaseSettings, Settings
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import load_object

from crawler.brokers.config import BrokerConfig
from crawler.compat.check import check_libraries
from crawler.compat.exits import running_command
from crawler.components import FromCrawler
from crawler.config import handlers, unused
from crawler.config.downloads import FetchConfig
from crawler.config.feeds import gathers_feed
from crawler.config.fleet import Config, class_path
from crawler.config.options import force
from crawler.config.startup import Startup
from crawler.config.table import FleetSettings, apply_environment
from crawler.errors import ConfigError

logger = logging.getLogger(__name__)

_ASYNCIO_REACTOR = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"
# These try a spider out on one page, and must never touch a running crawl.
_OFFLINE_COMMANDS = {f"scrapy.commands.{name}" for name in ("check", "fetch", "parse", "shell")}

SPIDER, DOWNLOADER = "SPIDER_MIDDLEWARES", "DOWNLOADER_MIDDLEWARES"
PIPELINE, EXTENSION = "ITEM_PIPELINES", "EXTENSIONS"
_ROBOTS = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"
_RETRY = "scrapy.downloadermiddlewares.retry.RetryMiddleware"
_REFRESH = "scrapy.downloadermiddlewares.redirect.MetaRefreshMiddleware"
_COOKIES = "scrapy.downloadermiddlewares.cookies.CookiesMiddleware"
_FEEDS = "scrapy.extensions.feedexport.FeedExporter"


class Component(NamedTuple):
    """A middleware, pipeline or extension that the add-on adds to one of Scrapy's lists."""

    setting: str
    #: Within ``crawler``. What is switched off is not even imported.
    path: str
    #: A number, or the component of Scrapy's whose place it takes, unless the project removed that.
    order: int | str = 0
    when: Callable[[FleetSettings], object] = lambda values: True


def _has_store(values: FleetSettings) -> bool:
    return bool(values.settings["FLEET_STORE"])


def _guards_drift(values: FleetSettings) -> bool:
    return _has_store(values) and values.FLEET_DRIFT_GUARD


def _gathers_feed(values: FleetSettings) -> bool:
    return gathers_feed(values.settings)


def _has_brokers(values: FleetSettings) -> bool:
    return bool(BrokerConfig.read(values.settings).addresses())


_CALLBACKS = Component(SPIDER, "middlewares.callbacks.Callbacks", 100_000)
COMPONENTS = (
    _CALLBACKS,
    Component(DOWNLOADER, "middlewares.admission.AdmissionMiddleware", -100_000),
    # Of one order, so that they run as listed, and none of the project's comes between them.
    Component(DOWNLOADER, "middlewares.state.StateMiddleware", 60),
    Component(DOWNLOADER, "middlewares.browser.BrowserMiddleware", 60),
    Component(DOWNLOADER, "middlewares.session.SessionMiddleware", 60),
    Component(DOWNLOADER, "middlewares.proxy.ProxyMiddleware", 60),
    Component(DOWNLOADER, "middlewares.robots.RobotsMiddleware", _ROBOTS),
    Component(DOWNLOADER, "middlewares.witness.WitnessMiddleware", 110),
    Component(DOWNLOADER, "middlewares.retry.InlineRetryMiddleware", _RETRY),
    Component(DOWNLOADER, "middlewares.refresh.RefreshMiddleware", _REFRESH),
    Component(DOWNLOADER, "middlewares.cookies.SharedCookiesMiddleware", _COOKIES),
    Component(DOWNLOADER, "middlewares.browser.BrowserPageMiddleware", 99_000),
    Component(DOWNLOADER, "middlewares.politeness.PolitenessMiddleware", 100_000),
    Component(PIPELINE, "pipelines.validate.Validate", 970, _has_store),
    Component(PIPELINE, "pipelines.dedupe.Dedupe", 980, _has_store),
    Component(PIPELINE, "pipelines.persist.Persist", 990, _has_store),
    Component(EXTENSION, "observe.report.Report"),
    Component(EXTENSION, "observe.notices.Notices", when=lambda v: v.FLEET_NOTIFY),
    Component(EXTENSION, "evidence.extension.EvidenceWriter", when=_has_store),
    Component(EXTENSION, "pipelines.drift.DriftGuard", when=_guards_drift),
    Component(EXTENSION, "pipelines.feeds.extension.RunFeed", _FEEDS, _gathers_feed),
    Component(
        EXTENSION, "pipelines.feeds.extension.FeedGuard", when=lambda v: not _gathers_feed(v)
    ),
    Component(EXTENSION, "download.extension.DownloadExtension"),
    Component(EXTENSION, "brokers.extension.Brokers", when=_has_brokers),
    Component(EXTENSION, "observe.job_log.JobLog", when=lambda v: v.FLEET_LOG_FORMAT == "json"),
    Component(EXTENSION, "observe.endpoint.MetricsEndpoint", when=lambda v: v.FLEET_METRICS_PORT),
)
#: For ``fetch``, ``shell`` and the like, which have no Redis but must not go direct.
_OFFLINE_ROUTES = Component(DOWNLOADER, "middlewares.offline_routes.OfflineRoutes", 740)


class Fleet(FromCrawler, Startup):
    """The Scrapy add-on: ``ADDONS = {"crawler.Fleet": 0}`` runs a project's spiders as a fleet."""

    @classmethod
    def update_pre_crawler_settings(cls, settings: BaseSettings) -> None:
        apply_environment(settings)
        set_log_format(settings)
        # Only a command is sure to make its event loop after this.
        has_choice = running_command() and "twisted.internet.reactor" not in sys.modules
        if has_choice and find_spec("uvloop"):
            settings.set("ASYNCIO_EVENT_LOOP", "uvloop.Loop", "addon")

    def update_settings(self, settings: Settings) -> None:
        apply_environment(settings)
        command = running_command()
        try:
            check_libraries(settings)
            if _OFFLINE_COMMANDS & {kind.__module__ for kind in type(command).__mro__}:
                _set_up_offline(settings)
            else:
                self._read_config(settings)
                self._set_up_worker(settings)
        except ConfigError as error:
            if command is None:
                raise
            print(error, file=sys.stderr)
            raise SystemExit(error.exit_code) from None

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
        for warning in (*unused.ignored(settings), *unused.misspelt(settings)):
            logger.warning("%s", warning)
        FleetSettings(settings).check()

    def _set_up_worker(self, settings: Settings) -> None:
        if self.config.address.directory:
            # For scrapy-redis's pipeline and stats collector.
            socket = self.config.address.params["unix_socket_path"]
            force(settings, "REDIS_URL", f"unix://{socket}")
        force(settings, "SCHEDULER", "crawler.scheduling.scheduler.Scheduler")
        if class_path(settings["DUPEFILTER_CLASS"]) != unused.NO_DUPEFILTER:
            force(settings, "DUPEFILTER_CLASS", "crawler.scheduling.dupefilter.DupeFilter")
        settings.set("LOG_FORMATTER", "crawler.observe.formatter.Formatter", "addon")
        set_log_format(settings)
        handlers.set_handlers(settings, FetchConfig.read(settings).policy)
        # The frontier steers the shared delay instead.
        _remove(settings, EXTENSION, "scrapy.extensions.throttle.AutoThrottle")
        places = {component.order for component in COMPONENTS if _add(settings, component)}
        if gathers_feed(settings) and _FEEDS not in places:
            raise ConfigError(
                "FLEET_FEEDS=run, which --workers implies, takes the place of Scrapy's "
                "FeedExporter, and EXTENSIONS switches that off. Switch it on, or remove the feeds."
            )
        self.retries_downloads = _RETRY in places
        keeps_cookies = _COOKIES in places and settings.getbool("COOKIES_ENABLED")
        force(settings, "_FLEET_KEEPS_COOKIES", keeps_cookies)


def is_fleet(settings: BaseSettings) -> bool:
    """Whether Scrapy would run the add-on, or a subclass of it."""
    addons = map(load_object, build_component_list(settings["ADDONS"]))
    return any(isinstance(addon, type) and issubclass(addon, Fleet) for addon in addons)


def set_log_format(settings: BaseSettings) -> None:
    """Called before Scrapy's first line. A wrong value is reported later, with the others."""
    if str(settings.get("FLEET_LOG_FORMAT")).strip().lower() == "json":
        from crawler.observe.logs import use_json

        use_json(settings)


def _set_up_offline(settings: Settings) -> None:
    _add(settings, _CALLBACKS)
    if policy := FetchConfig.read(settings).policy:
        _add(settings, _OFFLINE_ROUTES)
        handlers.set_offline_handlers(settings, policy)


def _add(settings: Settings, component: Component) -> bool:
    """Add it to the base list, so that the project's own list can still move or remove it."""
    setting, path, place, when = component
    # A project may list a pipeline by its name in the top-level package.
    is_listed = setting == PIPELINE and path in map(class_path, settings.getdict(setting))
    if is_listed or not when(FleetSettings(settings)):
        return False
    order = _remove(settings, setting, place) if isinstance(place, str) else place
    if order is not None:
        base = f"{setting}_BASE"
        force(settings, base, settings.getdict(base) | {f"crawler.{path}": order})
    return order is not None


def _remove(settings: Settings, setting: str, stock: str) -> int | None:
    """Take out a component of Scrapy's. Gives its order, or None if the project took it out."""
    own = settings.getdict(setting)
    keys = [key for key in own if class_path(key) == stock] or [stock]
    order: int | None = (settings.getdict(f"{setting}_BASE") | own).get(keys[0])
    force(settings, setting, own | dict.fromkeys(keys))
    return order
