"""This package's part of the add-on."""

from typing import Any

from scrapy.settings import Settings
from scrapy.utils.misc import load_object

from crawler.config import options
from crawler.config.components import add, force, replace
from crawler.config.downloads import FetchConfig
from crawler.config.fleet import class_path
from crawler.policy.routes import Policy

_STOCK_COOKIES = "scrapy.downloadermiddlewares.cookies.CookiesMiddleware"
_PLAYWRIGHT = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"
STOCK_HANDLER = "scrapy.core.downloader.handlers.http11.HTTP11DownloadHandler"
_OUR_HANDLER = "crawler.download.http.HttpHandler"
_OWN_TLS = ("DOWNLOADER_CLIENTCONTEXTFACTORY", "DOWNLOADER_CLIENT_TLS_METHOD")


def wire_fetching(settings: Settings) -> None:
    """Check the settings and add the components. Any job may ask for any of them."""
    policy = FetchConfig.read(settings).policy
    add(settings, "EXTENSIONS", "crawler.download.extension.Fetching", 0)
    name = "DOWNLOADER_MIDDLEWARES"
    add(settings, name, "crawler.middlewares.proxy.ProxyMiddleware", 60)
    add(settings, name, "crawler.middlewares.browser.BrowserMiddleware", 99_000)
    is_ours = replace(settings, name, _STOCK_COOKIES, "crawler.middlewares.cookies.Cookies")
    force(settings, "_FLEET_KEEPS_COOKIES", is_ours and settings.getbool("COOKIES_ENABLED"))
    _wrap_handlers(settings, policy)


def wire_offline(settings: Settings) -> None:
    """For ``fetch``, ``shell`` and the like, which have no Redis but must not go direct."""
    if policy := FetchConfig.read(settings).policy:
        add(
            settings,
            "DOWNLOADER_MIDDLEWARES",
            "crawler.middlewares.offline_routes.OfflineRoutes",
            740,
        )
        if _needs_our_handler(settings, policy, settings.getwithbase("DOWNLOAD_HANDLERS")["https"]):
            handlers = settings.getdict("DOWNLOAD_HANDLERS") | {"https": _OUR_HANDLER}
            force(settings, "DOWNLOAD_HANDLERS", handlers)


def _needs_our_handler(settings: Settings, policy: Policy | None, for_https: Any) -> bool:
    """Twisted's cannot speak TLS inside TLS. Ours would pass over a project's own checks of TLS."""
    return (
        policy is not None
        and any(route.address.startswith("https:") for route in policy.routes)
        and class_path(for_https) == STOCK_HANDLER
        and all(options.is_default(settings, name) for name in _OWN_TLS)
    )


def _wrap_handlers(settings: Settings, policy: Policy | None) -> None:
    handlers = settings.getwithbase("DOWNLOAD_HANDLERS")
    inner = {scheme: handlers[scheme] for scheme in ("http", "https") if handlers.get(scheme)}
    # scrapy-playwright is run by the dispatcher, and would leave plain requests to this one.
    inner |= {scheme: STOCK_HANDLER for scheme in inner if class_path(inner[scheme]) == _PLAYWRIGHT}
    if _needs_our_handler(settings, policy, inner.get("https")):
        inner["https"] = _OUR_HANDLER
    ours = {scheme: f"crawler.download.dispatch.{scheme.title()}" for scheme in inner}
    force(settings, "_FLEET_HANDLERS", inner)
    force(settings, "_FLEET_OWN_BROWSER", any(map(_is_own_browser, inner.values())))
    force(settings, "DOWNLOAD_HANDLERS", settings.getdict("DOWNLOAD_HANDLERS") | ours)


def _is_own_browser(handler: Any) -> bool:
    """Whether a project's handler is built on scrapy-playwright's."""
    if class_path(handler).startswith(("crawler.", "scrapy.")):
        return False
    return _PLAYWRIGHT in map(class_path, getattr(load_object(handler), "__mro__", ()))
