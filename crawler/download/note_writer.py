"""The last look at a request before it becomes a job: secrets out, notes in."""

from typing import Any

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from crawler.browser.callables import name_callables
from crawler.browser.modes import FetchModes
from crawler.config.downloads import BROWSER_POOL, FetchConfig
from crawler.download_state import SCREENSHOT, DownloadState, state_of
from crawler.frontier.notes import NOTES, Notes
from crawler.proxies.logins import CONTEXT, PROXY_LOGIN, ProxyLogins
from crawler.scheduling.codec import CodecError
from crawler.scheduling.job import Job, current_source
from crawler.scheduling.worker import Worker
from crawler.sessions.jar import site_of
from crawler.sessions.named import Sessions
from crawler.sessions.restart import RESTART

#: What belongs to one download, and is in a request only because it was made from the last one.
_SPENT = ("fleet_route", "playwright_page", "playwright_security_details", SCREENSHOT)
_OURS = frozenset(
    {NOTES, *_SPENT, "cookiejar", "fetch_mode", "market", "playwright", "proxy", "session_key"}
)


class NoteWriter:
    """Writes a new job's ``Notes``, and takes out of its request what must not be stored."""

    def __init__(
        self,
        worker: Worker,
        config: FetchConfig,
        logins: ProxyLogins,
        sessions: Sessions,
        modes: FetchModes,
    ) -> None:
        self._spider = worker.spider
        self._has_routes = bool(config.policy)
        self._reads_envelopes = not hasattr(worker.spider, "make_request_from_data")
        self._logins, self._sessions, self._modes = logins, sessions, modes
        self._looks_at_all = config.keys or "browser" in {config.mode, *config.host_modes.values()}
        self._jar_sets_header = worker.crawler.settings.getbool("_FLEET_KEEPS_COOKIES")

    def write(self, request: Request) -> None:
        meta, headers = request.meta, request.headers
        notes: Notes = {}
        source = current_source.get()
        parent = source if isinstance(source, Job) else None
        # As a dict, since Scrapy's headers first normalise the name.
        has_cookie = dict.__contains__(headers, b"Cookie")
        if has_cookie and self._jar_sets_header and not meta.get("dont_merge_cookies"):
            del headers[b"Cookie"]
        has_login = dict.__contains__(headers, PROXY_LOGIN)
        if (state := state_of(parent)) and state.renders_next and _is_next(request, state):
            notes = {"key": state.key, "render": state.request.dont_filter}
        if notes or self._looks_at_all or has_login or not _OURS.isdisjoint(meta):
            self._examine(request, parent, notes)
        if self._sessions.common.sites:
            self._note_cookies(request, parent, notes)
        if notes:
            meta[NOTES] = notes

    def _examine(self, request: Request, parent: Job | None, notes: Notes) -> None:
        meta = request.meta
        inherited = meta.pop(NOTES, None)
        if isinstance(inherited, dict) and inherited.get("rendered"):
            meta.pop("playwright", None)
        page: Any = meta.get("playwright_page")
        for name in _SPENT:
            meta.pop(name, None)
        # A callback that hands its open page on means the next request to be made in it.
        is_handed_on = meta.get("playwright") and parent and parent.reached_callback
        if is_handed_on and hasattr(page, "is_closed") and not page.is_closed():
            meta["playwright_page"] = page
        try:
            is_for_browser = self._modes.of(request) == "browser" or "render" in notes
            if meta.get("playwright"):
                _carry_context(request, parent)
                name_callables(meta, self._spider)
            self._logins.hide(request, notes)
        except (TypeError, ValueError) as error:
            raise CodecError(f"The request for {request.url} cannot be queued: {error}") from None
        is_envelope = self._reads_envelopes and meta.get("fleet_seed")
        if meta.get("market") not in (None, "") and (self._has_routes or is_envelope):
            notes["market"] = True
        if "login" in notes and _has_middlewares_proxy(request, parent):
            notes["login_optional"] = True
        if is_for_browser and meta.get("fleet_pool") is None:
            meta["fleet_pool"], notes["pool"] = BROWSER_POOL, True
        session = self._sessions.held.get(parent) if parent else None
        # A flow that is started again belongs to no earlier life of its session.
        is_same_life = parent and meta.get(RESTART) == parent.request.meta.get(RESTART)
        if session and is_same_life and self._sessions.name_of(request) == session.name:
            notes["epoch"] = session.epoch

    def _note_cookies(self, request: Request, parent: Job | None, notes: Notes) -> None:
        jars = self._sessions.common
        if site_of(urlparse_cached(request).hostname or "") in jars.sites:
            notes["cookies"] = jars.version
        elif parent and (
            not {"cookies", "cookies_later"}.isdisjoint(parent.request.meta.get(NOTES, ()))
            or site_of(urlparse_cached(parent.request).hostname or "") in jars.sites
        ):
            # The flow may come back to a site with cookies, as after a login elsewhere.
            notes["cookies_later"] = jars.version


def _is_next(request: Request, state: DownloadState) -> bool:
    """Whether it takes the job's place. A redirect that was not followed may have children."""
    hops: int = request.meta.get("redirect_times", 0)
    return not state.in_browser or hops > int(state.request.meta.get("redirect_times", 0))


def _has_middlewares_proxy(request: Request, parent: Job | None) -> bool:
    """A redirect carries the proxy that the project's middleware gave, and will give again."""
    if parent is None or parent.reached_callback:
        return False
    before = parent.request.meta
    notes = before.get(NOTES, ())
    was_given = "login" not in notes or "login_optional" in notes
    return was_given and "proxy" in before and before["proxy"] == request.meta.get("proxy")


def _carry_context(request: Request, parent: Job | None) -> None:
    """Spiders give a context's options only once, but the next job may be on another worker."""
    before, name = parent.request.meta if parent else {}, request.meta.get("playwright_context")
    if CONTEXT in before and before.get("playwright_context") == name:
        request.meta.setdefault(CONTEXT, before[CONTEXT])
