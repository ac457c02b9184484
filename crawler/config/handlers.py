"""Decides which download handlers a project gets, without losing those that it chose."""

from scrapy.settings import Settings
from scrapy.utils.misc import load_object

from crawler.config.fleet import class_path
from crawler.config.options import force, is_default
from crawler.policy.routes import Policy

STOCK_HANDLER = "scrapy.core.downloader.handlers.http11.HTTP11DownloadHandler"
_OUR_HANDLER = "crawler.download.http.HttpHandler"
_PLAYWRIGHT = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"
_OWN_TLS = ("DOWNLOADER_CLIENTCONTEXTFACTORY", "DOWNLOADER_CLIENT_TLS_METHOD")
# A project that sets one of these keeps Scrapy's default download handler, which alone obeys it.
_TWISTED_ONLY = ("DNS_RESOLVER", "TWISTED_DNS_RESOLVER", *_OWN_TLS)


def set_handlers(settings: Settings, policy: Policy | None) -> None:
    """Put the dispatcher in front of the handlers for http and https."""
    has_reactor = settings.getbool("TWISTED_REACTOR_ENABLED")
    if not has_reactor or all(is_default(settings, name) for name in _TWISTED_ONLY):
        handlers = dict.fromkeys(("http", "https"), _OUR_HANDLER)
        force(settings, "DOWNLOAD_HANDLERS", handlers | settings.getdict("DOWNLOAD_HANDLERS"))
    chosen = settings.getwithbase("DOWNLOAD_HANDLERS")
    inner = {scheme: chosen[scheme] for scheme in ("http", "https") if chosen.get(scheme)}
    # scrapy-playwright is run by the dispatcher, and would leave plain requests to this one.
    inner |= {scheme: STOCK_HANDLER for scheme in inner if class_path(inner[scheme]) == _PLAYWRIGHT}
    if _needs_our_handler(settings, policy, inner.get("https")):
        inner["https"] = _OUR_HANDLER
    ours = {scheme: f"crawler.download.dispatch.{scheme.title()}" for scheme in inner}
    force(settings, "_FLEET_HANDLERS", inner)
    force(settings, "_FLEET_OWN_BROWSER", any(map(_is_own_browser, inner.values())))
    force(settings, "DOWNLOAD_HANDLERS", settings.getdict("DOWNLOAD_HANDLERS") | ours)
    if not has_reactor:
        # Scrapy then changes its base handlers, at a priority that would put them above ours.
        settings["DOWNLOAD_HANDLERS"].update(ours, "cmdline")


def set_offline_handlers(settings: Settings, policy: Policy) -> None:
    """For a command without Redis, which keeps Scrapy's handlers where they can use its proxies."""
    if _needs_our_handler(settings, policy, settings.getwithbase("DOWNLOAD_HANDLERS")["https"]):
        handlers = settings.getdict("DOWNLOAD_HANDLERS") | {"https": _OUR_HANDLER}
        force(settings, "DOWNLOAD_HANDLERS", handlers)


def _needs_our_handler(settings: Settings, policy: Policy | None, for_https: object) -> bool:
    """Twisted's cannot speak TLS inside TLS. Ours would pass over a project's own checks of TLS."""
    return (
        policy is not None
        and any(route.address.startswith("https:") for route in policy.routes)
        and class_path(for_https) == STOCK_HANDLER
        and all(is_default(settings, name) for name in _OWN_TLS)
    )


def _is_own_browser(handler: str | type) -> bool:
    """Whether a project's handler is built on scrapy-playwright's."""
    if class_path(handler).startswith(("crawler.", "scrapy.")):
        return False
    return _PLAYWRIGHT in map(class_path, getattr(load_object(handler), "__mro__", ()))
