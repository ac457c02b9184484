"""Decides whether a request is rendered, and learns from what HTTP gives.

``policy/rendering.py`` has the tests that it uses, and ``middlewares/browser.py`` acts on it.
"""

from functools import lru_cache, partial

from cachetools import FIFOCache
from scrapy import Request, Selector
from scrapy.http import HtmlResponse, Response
from scrapy.utils.httpobj import urlparse_cached

from crawler.config.downloads import FetchConfig
from crawler.frontier.jobs import derive_id
from crawler.outcomes import JobFailed
from crawler.policy import rendering
from crawler.policy.rendering import MODES, Experience
from crawler.policy.routes import is_within
from crawler.scheduling.classify import classify_response
from crawler.scheduling.shared_map import SharedMap
from crawler.scheduling.worker import Worker
from crawler.sessions.sealing import Sealer

#: In meta: a CSS selector or XPath that the callback needs to find.
EXPECT = "fleet_expect"
_REMEMBER_FOR, _MOST_HOSTS, _MOST_PATTERNS = 7 * 86400, 10_000, 100


def finds(document: Selector | HtmlResponse, selector: str) -> bool:
    is_xpath = selector.startswith(("/", "./", "("))
    return bool(document.xpath(selector) if is_xpath else document.css(selector))


def lacks_expected(request: Request, response: HtmlResponse) -> bool:
    try:
        return not finds(response, request.meta[EXPECT])
    except Exception as error:
        raise JobFailed("bad_request", f"meta[{EXPECT!r}] is no selector: {error}") from None


class FetchModes:
    """Decides whether to render, by a request's meta, the settings, and its host's past pages."""

    def __init__(self, worker: Worker, config: FetchConfig) -> None:
        #: Only hosts that have given a shell, by pattern.
        self.experience: FIFOCache[str, FIFOCache[str, Experience]] = FIFOCache(_MOST_HOSTS)
        self.shared = SharedMap(worker, "modes", _REMEMBER_FOR, _MOST_HOSTS, self._take_news)
        self._default = config.mode
        self._by_domain = sorted(config.host_modes.items(), key=lambda pair: -len(pair[0]))
        self._of_host = lru_cache(maxsize=_MOST_HOSTS)(self._look_up)
        self._classifier = worker.config.classifier
        self._sealer = Sealer()

    def _look_up(self, host: str) -> str:
        found = (mode for domain, mode in self._by_domain if is_within(host, domain))
        return next(found, self._default)

    def of(self, request: Request) -> str:
        """Raises ValueError for a mode that there is not."""
        meta = request.meta
        if "playwright" in meta:
            return "browser" if meta["playwright"] else "http"
        if (mode := meta.get("fetch_mode")) is not None:
            if mode not in MODES:
                raise ValueError(f"meta['fetch_mode'] is {mode!r}. Use: {', '.join(MODES)}.")
            return str(mode)
        if self._by_domain:
            return self._of_host(urlparse_cached(request).hostname or "")
        return self._default

    def _known(self, request: Request) -> Experience | None:
        url = urlparse_cached(request)
        patterns = self.experience.get(url.hostname or "")
        return patterns.get(rendering.path_pattern(url.path)) if patterns else None

    def skips_http(self, request: Request, key: bytes) -> bool:
        known = self._known(request) if self.experience and request.method == "GET" else None
        return known is not None and known.skips_http(int.from_bytes(key))

    def judge(self, request: Request, response: Response) -> bool:
        """Whether what HTTP gave needs rendering. Never for a refusal, nor to send a form twice."""
        needs_browser = (
            response.status == 200
            and request.method == "GET"
            and isinstance(response, HtmlResponse)
            and (
                lacks_expected(request, response) and rendering.has_scripts(response.body)
                if request.meta.get(EXPECT)
                else rendering.is_shell(response.body)
            )
            and self._class_of(request, response) in {None, "empty_page"}
        )
        # A missing page or a server's error says nothing of how the host's pages are made.
        if needs_browser or (self.experience and response.status in {200, 401, 403, 429, 503}):
            self.learn(request, needs_browser)
        return needs_browser

    def _class_of(self, request: Request, response: Response) -> str | None:
        name = classify_response(request, response)
        if self._classifier and name in {None, "empty_page"}:
            return self._classifier(request, response, name)
        return name

    def learn(self, request: Request, needed_browser: bool) -> None:
        url = urlparse_cached(request)
        host, pattern = url.hostname or "", rendering.path_pattern(url.path)
        is_new = host not in self.experience
        if is_new and not needed_browser:
            return
        known = self._experience_of(host, pattern)
        if known.note(needed_browser) or is_new:
            row = [host, pattern, known.is_mixed, known.needs_browser]
            self.shared.put(derive_id(f"{host}{pattern}".encode()), partial(self._sealer.seal, row))

    def _experience_of(self, host: str, pattern: str) -> Experience:
        patterns = self.experience.setdefault(host, FIFOCache(_MOST_PATTERNS))
        return patterns.setdefault(pattern, Experience())

    def _take_news(self, sealed: bytes) -> None:
        host, pattern, is_mixed, needs_browser = self._sealer.open(sealed)[:4]
        known = self._experience_of(host, pattern)
        if known.needs_browser and not needs_browser:
            known.streak = 0
        known.is_mixed, known.needs_browser = known.is_mixed or is_mixed, needs_browser
