"""Keeps a crawl on one site."""

from urllib.parse import urlsplit

from scrapy import Request
from w3lib.url import safe_url_string

from crawler import Skip

#: The meta key that names the site which a request, redirects included, may not leave.
STAY_ON = "stay_on"


def site_of(url: str) -> str:
    """The host without ``www.``, and any unusual port. The scheme makes no difference."""
    parts = urlsplit(url)
    host = (parts.hostname or "").rstrip(".")
    if not host.isascii():
        host = urlsplit(safe_url_string(url)).hostname or host
    host = host.removeprefix("www.")
    return host if parts.port in (None, 80, 443) else f"{host}:{parts.port}"


def is_within(url: str, site: str) -> bool:
    """Whether ``url`` is on ``site`` or on one of its subdomains."""
    return f".{site_of(url)}".endswith(f".{site}")


class StayOnSite:
    """The downloader middleware that skips a redirect off the site, before it is followed."""

    def process_request(self, request: Request) -> None:
        site = request.meta.get(STAY_ON)
        if site and "redirect_times" in request.meta and site_of(request.url) != site:
            raise Skip("offsite", request.url)
