"""Fetches a request's cookies from Redis. The cookie middleware, or the browser, sends them."""

from scrapy import Request

from crawler.download_state import DownloadState
from crawler.frontier.notes import NOTES
from crawler.middlewares._base import FleetMiddleware
from crawler.scheduling.job import HandBack
from crawler.sessions.named import Sessions
from crawler.sessions.sealing import Unreadable
from crawler.sessions.sign_in import SignIns


class SessionMiddleware(FleetMiddleware):
    """Takes the session that a request names, and keeps the common jar as new as its job needs."""

    def open(self, sessions: Sessions, sign_ins: SignIns | None) -> None:
        self._sessions, self._sign_ins = sessions, sign_ins

    async def process_request(self, request: Request) -> None:
        try:
            if NOTES in request.meta:
                await self._sessions.common.catch_up(request.meta[NOTES].get("cookies", 0))
            if (state := self.states.get(request)) and (name := self._sessions.name_of(request)):
                await self._take(name, state)
            if self._sign_ins and (job := self.worker.jobs.active.get(request)):
                await self._sign_ins.admit(job)
        except Unreadable as error:
            self.worker.stop(error)
            raise HandBack from None

    async def _take(self, name: str, state: DownloadState) -> None:
        sessions, job = self._sessions, state.job
        state.session = await (sessions.take(name, job) if job else sessions.look_at(name))
        if job and (epoch := state.notes.get("epoch", state.session.epoch)) != state.session.epoch:
            await sessions.restart(job, epoch, "its session expired, was removed or lost its route")
