"""This package's part of ``fleet doctor``. It contacts nothing but the configured proxies."""

import asyncio
from pathlib import Path

from scrapy.settings import BaseSettings

from crawler.browser.chromium import NO_CHROMIUM, NO_PLAYWRIGHT, has_playwright, system_chromium
from crawler.config.downloads import FetchConfig
from crawler.config.table import FleetSettings
from crawler.policy.routes import Route
from crawler.proxies.connector import UNTRUSTED, WRONG_LOGIN, ProxyConnector

_AT_ONCE = 50


async def check(settings: BaseSettings) -> list[tuple[bool, str]]:
    """Each finding is whether all is well, and a message."""
    config = FetchConfig.read(settings)
    routes = [route for route in config.policy.routes if route.address] if config.policy else []
    connector, turns = ProxyConnector(settings), asyncio.Semaphore(_AT_ONCE)
    findings = await asyncio.gather(*(_check_route(route, connector, turns) for route in routes))
    return [*findings, await _check_browser(config, settings)]


async def _check_route(
    route: Route, connector: ProxyConnector, turns: asyncio.Semaphore
) -> tuple[bool, str]:
    async with turns:
        trouble = await connector.probe(route)
    subject = f"The proxy of route {route.name} at {route.address}"
    if not trouble:
        return True, f"{subject} answers."
    if trouble.startswith(UNTRUSTED):
        return (
            False,
            f"{subject} {trouble}. Put its authority in the file that SSL_CERT_FILE names.",
        )
    what = "username and password" if trouble.startswith(WRONG_LOGIN) else "address"
    return False, f"{subject} {trouble}. Check its {what} in FLEET_PROXIES."


async def _check_browser(config: FetchConfig, settings: BaseSettings) -> tuple[bool, str]:
    is_remote = settings.get("PLAYWRIGHT_CDP_URL") or settings.get("PLAYWRIGHT_CONNECT_URL")
    named = FleetSettings(settings).FLEET_CHROMIUM
    try:
        if not has_playwright():
            raise FileNotFoundError(NO_PLAYWRIGHT)
        if is_remote:
            return True, "Pages are rendered by a remote browser, which was not contacted."
        chosen = settings.getdict("PLAYWRIGHT_LAUNCH_OPTIONS").get("executable_path")
        program = system_chromium(chosen or named) or await _playwrights_own()
    except FileNotFoundError as error:
        # In auto mode most crawls never need one, so its absence is only worth a word.
        is_needed = "browser" in {config.mode, *config.host_modes.values()}
        is_fine = not (is_needed or named)
        return is_fine, f"No browser, so a page that needs one becomes a dead letter. {error}"
    return True, f"Pages are rendered by {program}."


async def _playwrights_own() -> str:
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        program = playwright.chromium.executable_path
    if not Path(program).exists():
        raise FileNotFoundError(NO_CHROMIUM)
    return program
