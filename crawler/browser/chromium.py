"""Finds Chromium, and says how to get one. Imports nothing of Playwright."""

import shutil
from importlib.util import find_spec

NO_PLAYWRIGHT = "scrapy-playwright is not installed. Run: pip install 'scrapy-fleet[browser]'"
NO_CHROMIUM = (
    "Chromium was not found. Run `apt-get install chromium` or `playwright install chromium`, "
    "or set FLEET_CHROMIUM to its path"
)
_PROGRAMS = (
    *("chromium-headless-shell", "chromium", "chromium-browser"),
    *("google-chrome-stable", "google-chrome"),
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


def has_playwright() -> bool:
    return find_spec("scrapy_playwright") is not None


def system_chromium(chosen: str, headless: bool = True) -> str | None:
    """None leaves it to Playwright's own. Raises FileNotFoundError if the chosen one is missing."""
    if not chosen:
        return next(filter(None, map(shutil.which, _PROGRAMS[0 if headless else 1 :])), None)
    if found := shutil.which(chosen):
        return found
    raise FileNotFoundError(f"FLEET_CHROMIUM is {chosen}, which is no program. {NO_CHROMIUM}")
