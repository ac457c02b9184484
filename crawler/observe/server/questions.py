"""Reads what a request to the dashboard's routes asks for."""

import json
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from crawler.errors import ConfigError
from crawler.observe.server.crawl_reader import CrawlReader
from crawler.observe.server.monitor import Monitor


def text(given: Mapping[str, Any], name: str, default: str | None = None) -> str:
    value = given.get(name, default)
    if not isinstance(value, str) or (name in given and not value) or "\0" in value:
        raise ConfigError(f"Give {name!r} as text.")
    try:
        return value.encode().decode()
    except UnicodeError:
        raise ConfigError(f"{name!r} is not valid Unicode.") from None


def number(given: Mapping[str, str], name: str, default: int | None = None) -> int:
    value = given.get(name, str(default))
    if not value.isdecimal() or len(value) > 18:
        raise ConfigError(f"Give {name!r} as a whole number.")
    return int(value)


def cursor(given: Mapping[str, str], first: tuple[str, ...]) -> tuple[str, ...]:
    """Where a listing goes on, as its last page said in ``next``. Without one, ``first``."""
    try:
        parts = json.loads(given["next"]) if "next" in given else list(first)
    except (ValueError, RecursionError):
        parts = None
    if not isinstance(parts, list) or len(parts) != len(first):
        raise ConfigError("Give 'next' as the last page gave it.")
    return tuple(part if part == "" else text({"next": part}, "next") for part in parts)


def as_cursor(parts: tuple[str, ...] | None) -> str | None:
    return None if parts is None else json.dumps(parts)


async def reader_for(monitor: Monitor, given: Mapping[str, Any]) -> CrawlReader:
    name = text(given, "crawl")
    if reader := await monitor.ask(lambda: monitor.find(name)):
        return reader
    raise web.HTTPNotFound(text=f"There is no crawl named {name!r}.")
