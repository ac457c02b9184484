"""The type of ``FLEET_NOTIFY``. Any part of a receiver's URL may be a secret, so none is shown."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from crawler.config.options import Urls
from crawler.errors import ConfigError

_is_quiet = ContextVar("is_quiet", default=False)


def _may_log(record: logging.LogRecord) -> bool:
    return not _is_quiet.get()


@contextmanager
def unlogged() -> Iterator[None]:
    """Drop what this task or thread logs meanwhile: Apprise and its clients log their URLs."""
    for handler in (*logging.getLogger().handlers, logging.lastResort):
        if handler:
            handler.addFilter(_may_log)
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def is_webhook(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def receiver_name(number: int, url: str) -> str:
    scheme = re.match(r"[a-zA-Z][\w+.-]*://", url)
    return f"URL {number} of FLEET_NOTIFY" + (f" ({scheme[0]}...)" if scheme else "")


class Receivers(Urls):
    """Webhooks, and URLs of Apprise's."""

    def _parse(self, value: Any, name: str) -> list[str]:
        urls = super()._parse(value, name)
        for number, url in enumerate(urls, 1):
            if problem := _problem(url):
                raise ConfigError(f"{receiver_name(number, url)} {problem}")
        return urls


def _problem(url: str) -> str:
    if "://" not in url:
        return "has no scheme. Give a URL such as https://example.com/hook."
    if is_webhook(url):
        try:
            parts = urlsplit(url)
            is_sound = parts.hostname and parts.port != 0 and not re.search(r"\s", url)
        except ValueError:
            is_sound = False
        return "" if is_sound else "has a space, or no valid host and port. Check it."
    if not find_spec("apprise"):
        return "needs Apprise: pip install 'scrapy-fleet[notify]'"
    from apprise import Apprise

    with unlogged():
        is_known = Apprise().add(url)
    return "" if is_known else "is not one that Apprise can read. See its list of services."
