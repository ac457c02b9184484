"""Pages that need a browser, and a look at the browser that a worker has started."""

import contextlib

import psutil

from tests.projects import project_file
from tests.support.site import Answer, Site

SPIDER = project_file("read")


def shell(html: str, head: str = "") -> Answer:
    """A page that is empty until its script has put ``html`` into it."""
    script = f"document.getElementById('root').innerHTML = `{html}`"
    body = f"<body><div id='root'></div><script>{script}</script></body>"
    return Answer(body=f"<html><head><title>App</title>{head}</head>{body}</html>")


def make_shells(site: Site, numbers) -> set[str]:
    """Turn these pages of the site into shells with the same text and links."""
    for number in numbers:
        first = number * site.branches + 1
        targets = range(first, min(first + site.branches, site.pages))
        links = "".join(f'<a href="{site.page_url(target)}">more</a>' for target in targets)
        site.script(f"/page/{number}", shell(f"<p>/page/{number}</p>{links}"))
    return {site.page_url(number) for number in numbers}


def browser_processes(pid: int) -> list[psutil.Process]:
    """Playwright's driver and Chromium, under the worker with this process id."""
    with contextlib.suppress(psutil.Error):
        return [one for one in psutil.Process(pid).children(recursive=True) if is_alive(one)]
    return []


def chromium_of(pid: int, kind: str | None = None) -> list[psutil.Process]:
    """Chromium's main process, or those of a ``kind`` such as "renderer"."""
    found = []
    for process in browser_processes(pid):
        with contextlib.suppress(psutil.Error):
            line = " ".join(process.cmdline())
            is_main = "--remote-debugging-pipe" in line and "--type=" not in line
            # Debian starts it from a shell script, which has the same arguments.
            is_main &= not process.exe().endswith("sh")
            if f"--type={kind}" in line if kind else is_main:
                found.append(process)
    return found


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
