"""What rendering costs. Run from the checkout: python -m benchmarks.browser modes|memory|overhead

modes     auto against browser, on a site where one page in ten needs JavaScript
memory    the worker's and the browser's memory while it renders many pages
overhead  a worker's CPU time a page, with auto, with cookies and with neither
"""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.arguments import parser_for, positive
from tests.support.browser import SPIDER, browser_processes, make_shells
from tests.support.fleet import Fleet
from tests.support.servers import RedisServer
from tests.support.site import Answer, Site

HOSTS = 8
FILLER = "<li><span>Some ordinary words of an ordinary page.</span></li>" * 300


@contextlib.contextmanager
def project(site: Site, **settings):
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder, "redis")) as redis,
        Fleet(Path(folder, "fleet"), REDIS_URL=redis.url, START_URL=site.start_url) as fleet,
    ):
        fleet.write_spider(SPIDER, **settings)
        yield fleet


def finish(worker) -> None:
    if worker.wait(timeout=3600):
        sys.exit(worker.log[-4000:])


def modes(pages: int) -> bool:
    results = {}
    with Site(pages, HOSTS) as site:
        shells = make_shells(site, range(5, pages, 10))
        for mode in ("auto", "browser"):
            with project(site, FLEET_FETCH_MODE=mode) as fleet:
                began = time.monotonic()
                finish(fleet.start_worker())
                seconds, items = time.monotonic() - began, fleet.items()
            rendered = {item["url"] for item in items if item["rendered"]}
            results[mode] = seconds, {item["url"]: item["text"] for item in items}, rendered
            print(f"{mode:8} {seconds:6.1f} s, {len(items)} stored, {len(rendered)} rendered")
    (fast, stored, rendered), (slow, everything, _) = results.values()
    is_same = stored == everything and len(stored) == pages
    print(f"auto is {slow / fast:.1f}x as fast, start-up included")
    print(f"same records: {is_same}; rendered just the shells: {rendered == shells}")
    return is_same and rendered == shells


def megabytes(processes) -> float:
    """Proportional set size, which counts shared pages once."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            info = process.memory_full_info()
            total += getattr(info, "pss", info.uss)
    return total / 2**20


def memory(pages: int) -> bool:
    samples: dict[int, list[tuple[float, float]]] = {}
    with Site(pages, HOSTS) as site, project(site, FLEET_FETCH_MODE="browser") as fleet:
        make_shells(site, range(pages))
        began, worker = time.monotonic(), fleet.start_worker()
        own = psutil.Process(worker.pid)
        while worker.running:
            if 0 < (done := len(fleet.items())) < pages:
                sample = megabytes([own]), megabytes(browser_processes(worker.pid))
                samples.setdefault(done * 5 // pages, []).append(sample)
            time.sleep(1)
        finish(worker)
        print(f"{len(fleet.stored_urls())} pages in {time.monotonic() - began:.0f} s")
        print("pages up to   worker MB   browser MB (medians)")
        for fifth, rows in sorted(samples.items()):
            medians = [statistics.median(column) for column in zip(*rows, strict=True)]
            print(f"{(fifth + 1) * pages // 5:11} {medians[0]:11.0f} {medians[1]:12.0f}")
        return fleet.stored_urls() == site.urls


def overhead(pages: int) -> bool:
    trials = {
        "http": ("http", None),
        "auto": ("auto", None),
        "the same cookie on every page": ("http", "visit=1; Path=/; Max-Age=3600"),
        "a new cookie on every page": ("http", "visit={}; Path=/"),
    }
    for name, (mode, cookie) in trials.items():
        with Site(pages, HOSTS) as site, project(site, FLEET_FETCH_MODE=mode) as fleet:
            for number in range(pages):
                targets = range(number * 5 + 1, min(number * 5 + 6, pages))
                links = "".join(f'<a href="{site.page_url(n)}">more</a>' for n in targets)
                headers = {"Set-Cookie": cookie.format(number)} if cookie else {}
                body = f"<script>count()</script><p>{number}</p>{links}<ul>{FILLER}</ul>"
                site.script(f"/page/{number}", Answer(body=body, headers=headers))
            before = sum(os.times()[2:4])
            finish(fleet.start_worker(CONCURRENT_REQUESTS=64))
            spent = sum(os.times()[2:4]) - before
            if fleet.stored_urls() != site.urls:
                return False
        print(f"{name:32} {spent / pages * 1000:.2f} ms of CPU a page, start-up included")
    return True


def main() -> None:
    runs = {"modes": (modes, 400), "memory": (memory, 1000), "overhead": (overhead, 5000)}
    parser = parser_for("benchmarks.browser", __doc__)
    parser.add_argument("what", choices=list(runs))
    parser.add_argument("--pages", type=positive)
    arguments = parser.parse_args()
    run, pages = runs[arguments.what]
    if not run(max(arguments.pages or pages, 10)):
        sys.exit("The crawl did not store what it should have.")


if __name__ == "__main__":
    main()
