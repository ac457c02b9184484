"""What the dashboard's tests do with its page."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from playwright.sync_api import expect

from tests.support.wait import wait_for

MARKUP = "<img src=x onerror=document.title='ran'>"
WIDE, NARROW = {"width": 1360, "height": 900}, {"width": 375, "height": 740}


def off_thread(function, *args):
    """For what runs an event loop, since Playwright has this thread's."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()


def look_up(page, url):
    page.get_by_label("Why this URL?").fill(url)
    page.get_by_role("button", name="Look up").click()
    return page.locator("#answer")


def point_at(page, button):
    """Where the pointer has come to rest on ``button``. The page may move until it is there."""

    def aim():
        box = button.bounding_box()
        spot = [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]
        page.mouse.move(*spot)
        is_hit = "(button, spot) => button.contains(document.elementFromPoint(...spot))"
        return button.evaluate(is_hit, spot) and spot

    return wait_for(aim)


def open_tab(page, name):
    page.locator("#tabs").get_by_role("link", name=name).click()


def expect_figures(page, **figures):
    for name, amount in figures.items():
        expect(page.locator(f"[data-figure={name}] dd").first).to_have_text(str(amount))


def expect_word(page, word):
    expect(page.locator("#title .pill")).to_have_text(word)


def check_layout(page, name):
    """The view fits a phone and a desk, and crawled text made no element.

    To look at it, set SCREENSHOTS to a folder.
    """
    assert page.locator("main img").count() == 0
    for width, size in {"narrow": NARROW, "wide": WIDE}.items():
        page.set_viewport_size(size)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        if folder := os.environ.get("SCREENSHOTS"):
            is_whole = not page.get_by_role("dialog").count()
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=is_whole)
