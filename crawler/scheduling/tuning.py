"""Speed-ups that are safe only under conditions, and those conditions."""

import gc

from pydispatch import dispatcher
from scrapy import signals
from scrapy.crawler import Crawler

from crawler.compat import shortcuts
from crawler.compat.engine import Engine
from crawler.compat.exits import running_command
from crawler.policy import urls

_HARMLESS = ("scrapy.", "crawler.")


def may_drop_links_early(crawler: Crawler, engine: Engine) -> bool:
    """Whether none of the project's code would have seen, or changed, a duplicate request."""
    watchers = [
        getattr(receiver, "__self__", receiver)
        for signal in (signals.request_scheduled, signals.request_dropped)
        for receiver in dispatcher.liveReceivers(dispatcher.getAllReceivers(crawler, signal))
    ]
    components = (*engine.spider_middlewares, *watchers)
    return all(str(component.__module__).startswith(_HARMLESS) for component in components)


def settle_garbage_collector() -> None:
    """Stop it from walking Scrapy's modules again and again. A host program's is left alone."""
    if running_command() and gc.get_threshold()[0] <= 2000:
        gc.freeze()
        gc.set_threshold(5000, 5, 10)


def install_shortcuts() -> None:
    """Safe whatever the project does with its requests and responses, as they come out the same."""
    shortcuts.install(urls.urljoin, urls.safe_url_string)
