"""Checks that the installed libraries still have the insides that this package uses.

A replaced hook that Scrapy has stopped calling raises no error: the worker would only hang.
"""

from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from inspect import CO_OPTIMIZED
from types import CodeType
from typing import Any

from scrapy.settings import BaseSettings

from crawler.errors import ConfigError

#: The versions that work, as in pyproject.toml.
VERSIONS = {
    "scrapy": "scrapy>=2.19,<2.20",
    "aiohttp": "aiohttp>=3.13.4,<3.15",
    "scrapy_playwright": "scrapy-playwright>=0.0.48,<0.0.49",
    "http": "Python 3.11 to 3.15",
}
#: By module, the names that its own functions must still use.
NAMES = {
    "scrapy.cmdline": "_get_commands_dict _get_commands_from_module cmd exitcode",
    "scrapy.commands.crawl": "_create_crawler",
    "scrapy.crawler": "kwargs",
    "scrapy.core.engine": "_handle_downloader_output _slot _start nextcall closing running paused "
    "_start_scheduled_request start_time needs_backout process_start _start_error _download "
    "add_request remove_request schedule",
    "scrapy.core.scraper": "_scrape _check_if_closing handle_spider_output_async closing "
    "handle_spider_error add_response_request next_response_request_deferred finish_response "
    "spidermw start_itemproc_async scrape_response_async "
    "call_spider_async itemproc process_item_async",
    "scrapy.core.downloader": "_get_slot _enqueue_request _download _process_queue lastseen "
    "_delay per_slot_settings domain_concurrency ip_concurrency active "
    "slots _slot_gc middleware download_async",
    "scrapy.core.downloader.middleware": "_process_request _process_response _handle_mw_method "
    "_mw_methods_requiring_spider _spider _InvalidOutput _process_exception methods",
    "scrapy.core.downloader.handlers._aiohttp": "_make_ssl_context",
    "scrapy.core.downloader.handlers._base_streaming": "check_stop_download make_response "
    "get_dataloss_msg get_maxsize_msg get_warnsize_msg",
    "scrapy.downloadermiddlewares.cookies": "_get_request_cookies _debug_cookie _debug_set_cookie",
    "scrapy.core.spidermw": "MutableAsyncChain methods",
    "scrapy.http.request": "_url _body _encoding _meta _cookies _headers _cb_kwargs _flags",
    "scrapy.http.response.text": "_cached_selector",
    "scrapy.linkextractors.lxmlhtml": "_iter_links _nons _name_matches scan_tag scan_attr",
    "scrapy.middleware": "middlewares",
    "scrapy.spidermiddlewares.base": "_get_processed",
    "scrapy.spidermiddlewares.depth": "_init_depth",
    "scrapy.spiders.crawl": "_rules _callback _errback",
    "scrapy.statscollectors": "cached_name",
    "scrapy.utils.defer": "_warn",
    "scrapy.utils.log": "_get_formatter",
    "scrapy.utils.reactor": "_call",
    "scrapy.utils.response": "_baseurl_cache",
    "aiohttp.connector": "_factory _release _conns connection_key set_response_params",
    "http.cookiejar": "_cookies _rest",
    "scrapy_playwright.handler": "_launch _maybe_launch_browser _create_page context_wrappers "
    "context_semaphore startup_context_kwargs target_closed_max_retries abort_request "
    "restart_disconnected_browser process_request_headers _apply_page_methods "
    "_get_response_and_download",
}


def check_libraries(settings: BaseSettings) -> None:
    """Raise ConfigError unless every library that these settings call for fits."""
    for package in ("scrapy", "aiohttp", "http"):
        check_library(package)
    renders = str(settings.get("FLEET_FETCH_MODE")).strip().lower() in {"auto", "browser"}
    has_handler = "scrapy_playwright" in str(settings.getdict("DOWNLOAD_HANDLERS"))
    if (renders or has_handler) and find_spec("scrapy_playwright"):
        check_library("scrapy_playwright")


@cache
def check_library(package: str) -> None:
    for module, names in NAMES.items():
        if module.partition(".")[0] != package:
            continue
        if missing := set(names.split()).difference(_names_used(_code_of(module))):
            raise ConfigError(
                f"scrapy-fleet cannot run with the installed {module}, which lacks "
                f"{', '.join(sorted(missing))}. Install a version that works: {VERSIONS[package]}"
            )


def _code_of(module: str) -> CodeType | None:
    """Read without importing it, and so also without what other tools have patched into it."""
    spec: Any = find_spec(name := module.partition(".")[0])
    for part in module.split(".")[1:]:
        name += f".{part}"
        spec = spec and PathFinder.find_spec(name, spec.submodule_search_locations or [])
    return spec and spec.loader.get_code(module)


def _names_used(code: CodeType | None) -> Iterator[str]:
    """Within functions, so that a method which is defined but never called does not count."""
    for inner in code.co_consts if code else ():
        if isinstance(inner, CodeType):
            if inner.co_flags & CO_OPTIMIZED:
                yield from (*inner.co_names, *inner.co_varnames)
            yield from _names_used(inner)
