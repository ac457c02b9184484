"""What a BBC address says: which article it is, or why it is none."""

import re
from urllib.parse import urlsplit, urlunsplit

from scrapy import Request
from scrapy.utils.request import fingerprint

SITE = "https://www.bbc.com"
FEEDS = "https://feeds.bbci.co.uk"
RECENT_INDEX = "/sitemaps/https-index-com-news.xml"
ARCHIVE_INDEX = "/sitemaps/https-index-com-archive.xml"

_HOST = re.compile(r"((www|m)\.)?bbc\.(com|co\.uk)")
_ARTICLE = re.compile(
    r"/[\w-]+/(?:[\w-]+/)*?"
    r"(?:articles/(?P<coded>[a-z0-9]+)(?:/(?:simp|trad|lat|cyr))?"
    r"|article/(?P<dated>\d{8}-[\w-]+)"
    # Fewer digits are a year, as in /news/election-2015.
    r"|(?:[\w-]*-)?(?P<numbered>\d{5,}))"
    r"(?:\.amp|\.lite)?/?"
)
_SKIPS = {
    "av": "video_page",
    "video": "video_page",
    "videos": "video_page",
    "live": "live_page",
    "byw": "live_page",
    "topics": "index_page",
}


def skip_reason(url: str) -> str | None:
    """Why the address alone shows that this is no article."""
    return next((_SKIPS[p] for p in urlsplit(url).path.split("/")[:-1] if p in _SKIPS), None)


def article_id(url: str) -> str | None:
    match = _ARTICLE.fullmatch(urlsplit(url).path)
    if not match or skip_reason(url):
        return None
    return match["coded"] or match["dated"] or match["numbered"]


def service(url: str) -> str:
    """The first part of the path: ``news``, ``sport``, ``mundo``."""
    return urlsplit(url).path.lstrip("/").partition("/")[0]


def is_bbc(url: str) -> bool:
    return bool(_HOST.fullmatch(urlsplit(url).hostname or ""))


def without_query(url: str) -> str:
    return urlunsplit(urlsplit(url)._replace(query="", fragment=""))


def record_url(url: str) -> str:
    """One address for a story, whichever host served it."""
    path = re.sub(r"(\.amp|\.lite)?/?$", "", urlsplit(url).path)
    return SITE + path if is_bbc(url) else without_query(url)


class Fingerprinter:
    """The request fingerprinter that makes a story on bbc.co.uk and on bbc.com one job."""

    def fingerprint(self, request: Request) -> bytes:
        # A redirect from one host to the other is not a repeat of itself.
        if "redirect_times" not in request.meta and is_bbc(request.url) and article_id(request.url):
            request = Request(record_url(request.url))
        return fingerprint(request)
