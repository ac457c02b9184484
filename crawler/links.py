"""Following links without paying for those that are already queued."""

from collections.abc import Iterable, Iterator
from typing import Any

from parsel import Selector
from scrapy import Request
from scrapy.http import Response
from scrapy.link import Link

from crawler.policy.urls import plain_url
from crawler.scheduling.dupefilter import NOT_PLAIN
from crawler.scheduling.job import current_source


def follow_new(
    response: Response, urls: Iterable[str | Link | Selector], **options: Any
) -> Iterator[Request]:
    """Like ``response.follow_all``, but builds no request for a link that is known to be queued.

    Spider middlewares do not see the links that it leaves out.
    """
    source = current_source.get()
    changes_identity = any(options.get(name) for name in ("dont_filter", "body"))
    if changes_identity or options.get("method", "GET") != "GET":
        source = None
    if not NOT_PLAIN.isdisjoint(options.get("meta") or ()) or (source and source.inherited):
        source = None
    base = response.urljoin("/")
    for link in urls:
        href = _href(link)
        if href is None:
            continue
        if source is not None:
            url = plain_url(base, href) or response.urljoin(href)
            if source.dupefilter.known.recall(url):
                source.drop_known(url)
                continue
        yield response.follow(href, **options)


def _href(link: str | Link | Selector) -> str | None:
    if isinstance(link, Selector):
        found = link.root if isinstance(link.root, str) else link.root.get("href")
        return None if found is None else str(found).strip()
    return link.url if isinstance(link, Link) else link
