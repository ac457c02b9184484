"""Begins a download, for the middlewares that decide how it goes."""

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from crawler.browser.modes import FetchModes
from crawler.config.downloads import FetchConfig
from crawler.download_state import RobotsRequest, WitnessRequest
from crawler.frontier.jobs import Field
from crawler.frontier.notes import NOTES
from crawler.middlewares._base import FleetMiddleware
from crawler.outcomes import JobFailed
from crawler.proxies.logins import ProxyLogins, address_of
from crawler.proxies.router import Router
from crawler.scheduling.enqueuer import START
from crawler.scheduling.job import HandBack, Job, current_source
from crawler.sessions.restart import RESTART
from crawler.sessions.sealing import Unreadable

#: What a job's requests get from it, unless they set their own.
_INHERITED = ("session_key", RESTART)
_NEEDS_STATE = frozenset({*_INHERITED, "cookiejar", "fetch_mode", "playwright"})


class StateMiddleware(FleetMiddleware):
    """Gives a request its ``DownloadState`` and its secrets back. A plain one needs neither."""

    def open(
        self, config: FetchConfig, modes: FetchModes, logins: ProxyLogins, router: Router
    ) -> None:
        self._modes, self._logins, self._router = modes, logins, router
        self._is_plain = not (config.policy or config.host_modes or config.mode == "browser")
        self._inherited = (*_INHERITED, "market") if config.policy else _INHERITED
        self._reads_files = not config.public_only
        # A data: URL fetches nothing. Any other scheme takes a handler in the project's own list.
        handlers = self.crawler.settings.getdict("DOWNLOAD_HANDLERS")
        self._schemes = {"http", "https", "data", *(name for name in handlers if handlers[name])}

    def process_request(self, request: Request) -> None:
        meta, job = request.meta, self.worker.jobs.active.get(request)
        if (scheme := urlparse_cached(request).scheme) not in self._schemes:
            self._check_other_scheme(scheme, job)
        if job is None and not isinstance(request, RobotsRequest | WitnessRequest):
            _inherit(request)
        has_notes = job and meta.get(NOTES, {}).keys() - {"cookies", "cookies_later"}
        is_plain = self._is_plain and not has_notes and not self._modes.experience
        if is_plain and _NEEDS_STATE.isdisjoint(meta):
            return
        notes = self.states.begin(request, job).notes
        if job:
            job.inherited = {n: meta[n] for n in self._inherited if meta.get(n) is not None}
        if notes.get("pool"):
            meta.pop("fleet_pool", None)
        try:
            has_login = self._logins.restore(request, notes)
        except Unreadable as error:
            self.worker.stop(error)
            raise HandBack from None
        if not has_login:
            self._router.wait_or_give_up(
                job,
                f"this worker lacks the login of the proxy {address_of(meta.get('proxy', ''))}, "
                "which is not kept in Redis. Set FLEET_SECRET_KEY, or add it to FLEET_PROXIES",
            )

    def _check_other_scheme(self, scheme: str, job: Job | None) -> None:
        """A page or a seed must not make a worker read its own files. ``start()`` may."""
        if scheme != "file" or not self._reads_files:
            raise JobFailed("unsafe_target", f"only http and https are fetched, not {scheme}")
        if job:
            is_own = Field.FROM_START in job.payload and Field.ORIGIN not in job.payload
        else:
            is_own = (source := current_source.get()) is not None and source.id == START
        if not is_own:
            raise JobFailed("unsafe_target", "only the spider's start() may ask for a file: URL")


def _inherit(request: Request) -> None:
    """A download that a callback or pipeline awaits belongs to its job."""
    source = current_source.get()
    if isinstance(source, Job) and source.inherited and not source.settled:
        request.meta.update(source.inherited | request.meta)
