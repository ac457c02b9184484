"""What the site of a chaos run has: its pages, its links, its hosts and their limits.

Every eighth page is a list, which links to the eight pages that are ``width`` further on, and back
to the list that led to it. So the queue stays short, and one lost link loses pages for good.
"""

from dataclasses import dataclass

from benchmarks.chaos.network import SITE_NETWORK

PORT = 8000
LINKS = 8
#: The statuses of the pages that fail for good, by their number's remainder.
_FAILING, _FAILING_EVERY = {101: 404, 202: 403, 303: 500}, 1000


@dataclass(frozen=True)
class Host:
    """A host's limits, and the seconds that it takes to answer."""

    concurrency: int
    delay: float = 0
    latency: float = 0.01


#: The site keeps lists waiting to hold the crawl back, so their hosts have room for all.
_OF_LISTS = [Host(10_000, latency=0)] * 7
_USUAL = [Host(8)] * 47
#: These get their pages seven at a time, so that their limits bind.
_STRICT = [Host(1, delay=0.1), Host(2, delay=0.1), Host(1, latency=0.05), Host(2, latency=0.1)] * 2
HOSTS = [*_OF_LISTS, *_USUAL, *_STRICT]


def address(host: int) -> str:
    return f"{SITE_NETWORK}{host + 1}"


def host_of(page: int) -> int:
    group, place = divmod(page, LINKS)
    if not place:
        return group % len(_OF_LISTS)
    if group % 37 == 0:
        return len(_OF_LISTS) + len(_USUAL) + group % len(_STRICT)
    return len(_OF_LISTS) + page % len(_USUAL)


def url(page: int) -> str:
    return f"http://{address(host_of(page))}:{PORT}/page/{page}"


def title(page: int) -> str:
    return f"Page {page}"


def status(page: int) -> int:
    return _FAILING.get(page % _FAILING_EVERY, 200)


def width(pages: int) -> int:
    """How many of the first pages ``start()`` yields."""
    return LINKS * min(max(pages // 200, 1), 256)


def links(page: int, pages: int) -> list[int]:
    if page % LINKS:
        return []
    step = width(pages)
    onward = range(page + step, min(page + step + LINKS, pages))
    return [*onward, page - step] if page >= step else list(onward)
