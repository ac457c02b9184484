"""Gives a request its route, sends it that way, and tells a proxy's failure from a site's."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, NoReturn

from scrapy import Request
from scrapy.exceptions import DownloadFailedError
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from crawler.config.downloads import FetchConfig
from crawler.download.state import NOTES, DownloadState
from crawler.frontier.jobs import Attempt, Field, pack_payload, unpack_payload
from crawler.middlewares.politeness import NOT_THE_HOST, ROBOTS_FETCH
from crawler.outcomes import JobFailed
from crawler.policy import routes
from crawler.policy.failures import NO_ANSWER
from crawler.policy.routes import DIRECT, Choices, Policy, Route
from crawler.proxies.dialer import WRONG_LOGIN, Dialer
from crawler.proxies.health import Health
from crawler.proxies.logins import PROXY_LOGIN
from crawler.scheduling.classify import classify_exception, describe
from crawler.scheduling.job import HandBack, Job
from crawler.scheduling.worker import Worker

logger = logging.getLogger(__name__)

#: A session outlives a failure of its route that is no longer than this.
STICKY_PATIENCE = 30
_PROXY_META = ("proxy", "_scheme_proxy", "_auth_proxy")


class RouteLost(Exception):
    """A session cannot go on by the route that it has gone by."""


def has_own_proxy(request: Request) -> bool:
    """Scrapy marks the proxy that it takes from ``https_proxy`` and the like."""
    return "proxy" in request.meta and "_scheme_proxy" not in request.meta


class Router:
    def __init__(self, worker: Worker, dialer: Dialer, config: FetchConfig) -> None:
        self._worker = worker
        self._encoding = dialer.encoding
        self._policy = config.policy or Policy()
        self._patience = config.route_wait
        self._names = {route.name for route in self._policy.routes} | {DIRECT.name}
        self._missing_since: dict[str, float] = {}
        #: When each job first got a 407.
        self._refused_at: dict[bytes, float] = {}
        self._started = worker.redis.now()
        self.health = Health(worker, dialer, self._policy, config.route_wait)

    async def choose(self, request: Request, way: DownloadState, notes: dict[str, Any]) -> Route:
        """Raises if the request has to wait, or has waited long enough."""
        host = urlparse_cached(request).hostname or ""
        market = routes.market_name(request.meta.get("market"))
        choices = self._policy.choices(host, self._worker.spider.name, market)
        if not choices.by_name:
            self.wait_or_give_up(
                way.job,
                f"no route serves the market {market!r} for {host}. Add one to FLEET_PROXIES",
            )
        await self.health.is_informed.wait()
        while True:
            route, wanted, patience = self._pick(choices, host, way, notes)
            if route:
                return route
            why, since = self.health.trouble(wanted)
            if patience < self._patience and self._waited(None, since) >= patience:
                raise RouteLost(why)
            try:
                scope = f"for the market {market!r}" if market else "for it"
                self.wait_or_give_up(way.job, f"no route {scope} works: {why}", since)
            except HandBack as error:
                if way.job or ROBOTS_FETCH in request.meta or self._worker.engine.is_closing:
                    raise
                await asyncio.sleep(error.wait)

    def _pick(
        self, choices: Choices, host: str, way: DownloadState, notes: dict[str, Any]
    ) -> tuple[Route | None, list[str], float]:
        """The route, or else those that it waits for and how long a session would."""
        quarantined, session = self.health.quarantined, way.session
        for name in session.routes if session else ():
            if name not in self._names:
                raise RouteLost(f"its route {name} is no longer in FLEET_PROXIES")
            if name in choices.by_name and name not in quarantined:
                return choices.by_name[name], [], 0
            if name in choices.by_name:
                has_other = not choices.by_name.keys() <= quarantined
                patience = min(STICKY_PATIENCE, self._patience / 2) if has_other else self._patience
                return None, [name], patience
        key = (
            session.name.encode() if session else host.encode() if choices.rule.sticky else way.key
        )
        history = way.job.payload.get(Field.HISTORY) if way.job else None
        last = (notes.get("route", ""), Attempt(*history[-1][:6]).failure) if history else ("", "")
        route = routes.choose(choices, key, quarantined, *last)
        is_bound = last[0] in choices.by_name and not choices.rule.change_on_retry
        return route, [] if route else [last[0]] if is_bound else [*choices.by_name], self._patience

    def _waited(self, job: Job | None, since: float) -> float:
        # A new worker starts the count again, since it may have been started to mend just this.
        queued_at = job.lease.job.queued_at if job else 0
        return self._worker.redis.now() - max(since, queued_at, self._started)

    def wait_or_give_up(self, job: Job | None, why: str, since: float | None = None) -> NoReturn:
        """Without ``since``, the wait began when this worker first met the reason."""
        if since is None:
            if len(self._missing_since) > 10_000:
                self._missing_since.clear()
            if why not in self._missing_since:
                logger.warning("Jobs wait up to %g s, because %s.", self._patience, why)
            since = self._missing_since.setdefault(why, self._worker.redis.now())
        if (waited := self._waited(job, since)) >= self._patience:
            raise JobFailed("no_route", f"after {self._patience:g} s, {why}")
        raise HandBack(routes.next_look(waited, self._patience))

    async def send(
        self,
        request: Request,
        way: DownloadState,
        download: Callable[[Request], Awaitable[Response]],
    ) -> Response:
        """The request has the route's address and login only while it is on the wire."""
        route, meta = way.route, request.meta
        assert route is not None
        for name in _PROXY_META:
            meta.pop(name, None)
        request.headers.pop(PROXY_LOGIN, None)
        if route.address:
            meta["proxy"] = route.address
            if login := route.authorization(self._encoding):
                request.headers[PROXY_LOGIN] = login
        meta["fleet_route"], way.has_gone_by_route, began = route.name, True, monotonic()
        self.health.note_request(route)
        try:
            response = await download(request)
        except Exception as error:
            _note_route(way)
            if route.address:
                await self._judge_error(request, way, route, error, began)
            raise
        finally:
            meta.pop("proxy", None)
            request.headers.pop(PROXY_LOGIN, None)
        if response.status >= 400:
            _note_route(way)
        if not (route.address and await self._is_doubtful(request, way, route, response, began)):
            host = urlparse_cached(request).hostname or ""
            self.health.note_answer(route, host, meta.get("download_latency", monotonic() - began))
            if way.session and route.name not in way.session.routes:
                way.session.routes.append(route.name)
                way.session.touch()
        return response

    async def _judge_error(
        self, request: Request, way: DownloadState, route: Route, error: Exception, began: float
    ) -> None:
        failure = None if isinstance(error, JobFailed) else classify_exception(error)
        if failure and failure.name == "proxy_auth":
            await self._judge_407(request, way, route)
        if not failure or failure.name not in NO_ANSWER:
            return
        if trouble := await self.health.examine(route):
            self._blame(request, way, route, trouble)
        self._doubt(request, way, route, began)
        if failure.name in {"connect", "dns"}:
            # The only connection that this worker makes is to the proxy, which is back already.
            request.meta[NOT_THE_HOST] = True
            if way.job:
                raise JobFailed("proxy_error", f"route {route.name}: {describe(error)}") from None

    async def _is_doubtful(
        self, request: Request, way: DownloadState, route: Route, response: Response, began: float
    ) -> bool:
        """Only over plain HTTP can a proxy answer in a site's place."""
        if response.status < 401 or urlparse_cached(request).scheme != "http":
            return False
        if response.status == 401:
            trouble = await self.health.examine(route)
            if trouble.startswith(WRONG_LOGIN):
                self._blame(request, way, route, trouble)
        headers = response.headers
        if response.status == 407 and (
            b"Proxy-Authenticate" in headers or await self.health.examine(route)
        ):
            await self._judge_407(request, way, route)
        is_proxys_own = b"X-Squid-Error" in headers or b"error=" in (
            headers.get(b"Proxy-Status") or b""
        )
        if response.status in {502, 504} or (response.status >= 500 and is_proxys_own):
            self._doubt(request, way, route, began)
            return True
        return False

    async def _judge_407(self, request: Request, way: DownloadState, route: Route) -> NoReturn:
        """A proxy may answer 407 for one URL only, which must not cost the fleet its routes."""
        if len(self._refused_at) > 10_000:
            self._refused_at.clear()
        first = self._refused_at.setdefault(way.key, monotonic())
        has_worked_since = self.health.worked_at.get(route.name, 0) > first
        if has_worked_since and not await self.health.examine(route):
            request.meta[NOT_THE_HOST] = True
            raise JobFailed("proxy_error", f"route {route.name} works, but answers 407 to this job")
        self._blame(request, way, route, f"{WRONG_LOGIN} (407)")

    def _doubt(self, request: Request, way: DownloadState, route: Route, began: float) -> None:
        if self.health.note_doubt(route, urlparse_cached(request).hostname or "", way.key, began):
            request.meta[NOT_THE_HOST] = True

    def _blame(self, request: Request, way: DownloadState, route: Route, trouble: str) -> NoReturn:
        """Neither the job nor its host is at fault, so nothing is spent."""
        self.health.quarantine(route, trouble)
        self.health.note_ending(route, is_usable=False)
        request.meta[NOT_THE_HOST], way.has_gone_by_route = True, False
        request.meta["_fleet_407"] = trouble.startswith(WRONG_LOGIN)  # For the metrics.
        if way.job or ROBOTS_FETCH in request.meta:
            raise HandBack from None
        raise DownloadFailedError(f"The proxy of route {route.name} {trouble}.") from None


def _note_route(way: DownloadState) -> None:
    """A retry is made from the stored job, which must therefore know the route that was tried."""
    if way.job and way.route:
        stored = way.job.lease.job
        payload = unpack_payload(stored.payload)
        payload.setdefault(int(Field.META), {}).setdefault(NOTES, {})["route"] = way.route.name
        stored.payload = pack_payload(payload)
