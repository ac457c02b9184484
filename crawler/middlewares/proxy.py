"""Decides which proxy a request goes by. ``policy/routes.py`` has the rules."""

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from crawler.config.downloads import FetchConfig
from crawler.middlewares._base import FleetMiddleware
from crawler.outcomes import JobFailed
from crawler.proxies.router import RouteLost, Router, has_own_proxy
from crawler.sessions.named import Sessions


class ProxyMiddleware(FleetMiddleware):
    """Chooses each request's route. Runs before robots.txt, which goes by the job's proxy."""

    def open(self, config: FetchConfig, router: Router, sessions: Sessions) -> None:
        self._has_routes, self._router, self._sessions = bool(config.policy), router, sessions

    async def process_request(self, request: Request) -> None:
        state = self.states.get(request)
        if not state or has_own_proxy(request):
            return
        needs_route = self._has_routes or "market" in state.notes
        if not needs_route or urlparse_cached(request).scheme not in {"http", "https"}:
            return
        try:
            state.route = await self._router.choose(state)
        except RouteLost as error:
            if not (state.job and state.session):
                raise JobFailed("session_lost", str(error)) from None
            await self._sessions.start_over(state.session)
            if "epoch" in state.notes:
                await self._sessions.restart(state.job, state.notes["epoch"], str(error))
            state.route = await self._router.choose(state)
