"""Routes for the commands that try a spider out on one page, without Redis."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.httpobj import urlparse_cached

from crawler.components import FromCrawler
from crawler.config.downloads import FetchConfig
from crawler.outcomes import JobFailed
from crawler.policy import routes
from crawler.proxies.logins import PROXY_LOGIN

_MARK = "_fleet_offline_route"


class OfflineRoutes(FromCrawler):
    """Gives each request the proxy that a worker would, were every route healthy."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self._policy = FetchConfig.read(crawler.settings).policy or routes.Policy()

    def process_request(self, request: Request) -> None:
        # A redirect carries the route of its last hop, whose host may be under another rule.
        if "proxy" in request.meta and _MARK not in request.meta:
            return
        assert self.crawler.spider is not None
        host = urlparse_cached(request).hostname or ""
        market = routes.market_name(request.meta.get("market"))
        choices = self._policy.choices(host, self.crawler.spider.name, market)
        if not (route := routes.choose(choices, host.encode(), ())):
            raise JobFailed("no_route", f"no route serves the market {market!r} for {host}")
        request.headers.pop(PROXY_LOGIN, None)
        url = route.url_with_login() if route.authorization() else route.address
        request.meta.update({"proxy": url or None, _MARK: True})
