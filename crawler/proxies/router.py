"""Gives a request its route, sends it that way, and tells a proxy's failure from a site's."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import NoReturn

from cachetools import LRUCache
from scrapy import Request
from scrapy.exceptions import DownloadFailedError
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from crawler.compat import proxy_meta
from crawler.config.downloads import FetchConfig
from crawler.download_state import DownloadState
from crawler.frontier.jobs import Attempt, Field, pack_payload, unpack_payload
from crawler.frontier.notes import NOTES
from crawler.outcomes import JobFailed
from crawler.policy import routes
from crawler.policy.failures import NO_ANSWER
from crawler.policy.routes import DIRECT, Choices, Policy, Route
from crawler.proxies.connector import WRONG_LOGIN, ProxyConnector
from crawler.proxies.health import RouteHealth
from crawler.proxies.logins import PROXY_LOGIN
from crawler.scheduling.classify import classify_exception, describe
from crawler.scheduling.job import HandBack, Job
from crawler.scheduling.worker import Worker

logger = logging.getLogger(__name__)

#: A session outlives a failure of its route that is no longer than this.
STICKY_WAIT = 30
_PROXY_META = ("proxy", proxy_meta.FROM_ENVIRONMENT, proxy_meta.AUTHORISED_FOR)


class RouteLost(Exception):
    """A session cannot go on by the route that it has gone by."""


def has_own_proxy(request: Request) -> bool:
    """Scrapy marks the proxy that it takes from ``https_proxy`` and the like."""
    return "proxy" in request.meta and proxy_meta.FROM_ENVIRONMENT not in request.meta


class Router:
    """A worker's routes: ``choose`` picks a healthy one, ``send`` uses it and judges it."""

    def __init__(self, worker: Worker, connector: ProxyConnector, config: FetchConfig) -> None:
        self._worker = worker
        self._encoding = connector.encoding
        self._policy = config.policy or Policy()
        self._route_wait = config.route_wait
        self._names = {route.name for route in self._policy.routes} | {DIRECT.name}
        self._missing_since: LRUCache[str, float] = LRUCache(10_000)
        #: When each job first got a 407.
        self._refused_at: LRUCache[bytes, float] = LRUCache(10_000)
        self._started = worker.redis.now()
        self.health = RouteHealth(worker, connector, self._policy, config.route_wait)

    async def choose(self, state: DownloadState) -> Route:
        """Raises if the request has to wait, or has waited long enough."""
        host, market = state.host, routes.market_name(state.request.meta.get("market"))
        choices = self._policy.choices(host, self._worker.spider.name, market)
        if not choices.by_name:
            self.wait_or_give_up(
                state.job,
                f"no route serves the market {market!r} for {host}. Add one to FLEET_PROXIES",
            )
        await self.health.is_informed.wait()
        while True:
            route, wanted, most_wait = self._pick(choices, state)
            if route:
                return route
            why, since = self.health.trouble(wanted)
            if most_wait < self._route_wait and self._waited(None, since) >= most_wait:
                raise RouteLost(why)
            try:
                scope = f"for the market {market!r}" if market else "for it"
                self.wait_or_give_up(state.job, f"no route {scope} works: {why}", since)
            except HandBack as error:
                if state.may_hand_back or self._worker.engine.is_closing:
                    raise
                await asyncio.sleep(error.wait)

    def _pick(
        self, choices: Choices, state: DownloadState
    ) -> tuple[Route | None, list[str], float]:
        """The route, or else those that it waits for and how long a session would."""
        quarantined, session, wait = self.health.quarantined, state.session, self._route_wait
        for name in session.routes if session else ():
            if name not in self._names:
                raise RouteLost(f"its route {name} is no longer in FLEET_PROXIES")
            if name in choices.by_name and name not in quarantined:
                return choices.by_name[name], [], 0
            if name in choices.by_name:
                has_other = not choices.by_name.keys() <= quarantined
                return None, [name], min(STICKY_WAIT, wait / 2) if has_other else wait
        key = state.host.encode() if choices.rule.sticky else state.key
        key = session.name.encode() if session else key
        last = failure = ""
        if state.job and (history := state.job.payload.get(Field.HISTORY)):
            last, failure = state.notes.get("route", ""), Attempt(*history[-1][:6]).failure
        route = routes.choose(choices, key, quarantined, last, failure)
        is_bound = last in choices.by_name and not choices.rule.change_on_retry
        return route, [] if route else [last] if is_bound else [*choices.by_name], wait

    def _waited(self, job: Job | None, since: float) -> float:
        # A new worker starts the count again, since it may have been started to mend just this.
        queued_at = job.lease.job.queued_at if job else 0
        return self._worker.redis.now() - max(since, queued_at, self._started)

    def wait_or_give_up(self, job: Job | None, why: str, since: float | None = None) -> NoReturn:
        """Without ``since``, the wait began when this worker first met the reason."""
        if since is None:
            if why not in self._missing_since:
                logger.warning("Jobs wait up to %g s, because %s.", self._route_wait, why)
            since = self._missing_since.setdefault(why, self._worker.redis.now())
        if (waited := self._waited(job, since)) >= self._route_wait:
            raise JobFailed("no_route", f"after {self._route_wait:g} s, {why}")
        raise HandBack(routes.next_look(waited, self._route_wait))

    async def send(
        self,
        state: DownloadState,
        route: Route,
        download: Callable[[DownloadState], Awaitable[Response]],
    ) -> Response:
        """The request has the route's address and login only while it is on the wire."""
        request, meta = state.request, state.request.meta
        for name in _PROXY_META:
            meta.pop(name, None)
        request.headers.pop(PROXY_LOGIN, None)
        if route.address:
            meta["proxy"] = route.address
            if login := route.authorization(self._encoding):
                request.headers[PROXY_LOGIN] = login
        meta["fleet_route"], state.has_gone_by_route, began = route.name, True, monotonic()
        self.health.note_request(route)
        try:
            response = await download(state)
        except Exception as error:
            _note_route(state)
            if route.address:
                await self._judge_error(state, route, error, began)
            raise
        finally:
            meta.pop("proxy", None)
            request.headers.pop(PROXY_LOGIN, None)
        if response.status >= 400:
            _note_route(state)
        if not (route.address and await self._is_doubtful(state, route, response, began)):
            seconds = meta.get("download_latency", monotonic() - began)
            self.health.note_answer(route, state.host, seconds)
            if state.session and route.name not in state.session.routes:
                state.session.routes.append(route.name)
                state.session.touch()
        return response

    async def _judge_error(
        self, state: DownloadState, route: Route, error: Exception, began: float
    ) -> None:
        failure = None if isinstance(error, JobFailed) else classify_exception(error)
        if failure and failure.name == "proxy_auth":
            await self._judge_407(state, route)
        if not failure or failure.name not in NO_ANSWER:
            return
        if trouble := await self.health.examine(route):
            self._blame(state, route, trouble)
        self._doubt(state, route, began)
        if failure.name in {"connect", "dns"}:
            # The only connection that this worker makes is to the proxy, which is back already.
            state.spares_host = True
            if state.job:
                raise JobFailed("proxy_error", f"route {route.name}: {describe(error)}") from error

    async def _is_doubtful(
        self, state: DownloadState, route: Route, response: Response, began: float
    ) -> bool:
        """Only over plain HTTP can a proxy answer in a site's place."""
        status, headers = response.status, response.headers
        if status < 401 or urlparse_cached(state.request).scheme != "http":
            return False
        if status == 401 and (trouble := await self.health.examine(route)).startswith(WRONG_LOGIN):
            self._blame(state, route, trouble)
        if status == 407 and (b"Proxy-Authenticate" in headers or await self.health.examine(route)):
            await self._judge_407(state, route)
        names_error = b"error=" in (headers.get(b"Proxy-Status") or b"")
        if status in {502, 504} or (status >= 500 and (names_error or b"X-Squid-Error" in headers)):
            self._doubt(state, route, began)
            return True
        return False

    async def _judge_407(self, state: DownloadState, route: Route) -> NoReturn:
        """A proxy may answer 407 for one URL only, which must not cost the fleet its routes."""
        first = self._refused_at.setdefault(state.key, monotonic())
        has_worked_since = self.health.worked_at.get(route.name, 0) > first
        if has_worked_since and not await self.health.examine(route):
            state.spares_host = True
            raise JobFailed("proxy_error", f"route {route.name} works, but answers 407 to this job")
        self._blame(state, route, f"{WRONG_LOGIN} (407)")

    def _doubt(self, state: DownloadState, route: Route, began: float) -> None:
        if self.health.note_doubt(route, state.host, state.key, began):
            state.spares_host = True

    def _blame(self, state: DownloadState, route: Route, trouble: str) -> NoReturn:
        """Neither the job nor its host is at fault, so nothing is spent."""
        self.health.quarantine(route, trouble)
        self.health.note_ending(route, is_usable=False)
        state.spares_host, state.has_gone_by_route = True, False
        state.proxy_refused_login = trouble.startswith(WRONG_LOGIN)
        if state.may_hand_back:
            raise HandBack from None
        raise DownloadFailedError(f"The proxy of route {route.name} {trouble}.") from None


def _note_route(state: DownloadState) -> None:
    """A retry is made from the stored job, which must therefore know the route that was tried."""
    if state.job and state.route:
        stored = state.job.lease.job
        payload = unpack_payload(stored.payload)
        payload.setdefault(int(Field.META), {}).setdefault(NOTES, {})["route"] = state.route.name
        stored.payload = pack_payload(payload)
