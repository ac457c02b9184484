"""What the middlewares, the router and the browser know of one download."""

import os
from dataclasses import dataclass
from typing import Protocol

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from crawler.frontier.notes import NOTES, Notes
from crawler.policy.routes import Route
from crawler.scheduling.job import Job
from crawler.sessions.common_jars import CommonJars
from crawler.sessions.jar import Jar
from crawler.sessions.named import Session

#: In a request's meta: a PNG of a rendered page that looks wrong, to be kept as evidence.
SCREENSHOT = "fleet_screenshot"


class RobotsRequest(Request):
    """The request for a robots.txt, or a redirect of it. Its failure is its origin's alone."""

    @property
    def fetch(self) -> "RobotsFetch":
        fetch: RobotsFetch = self.meta.setdefault("fleet_robots", RobotsFetch())
        return fetch


@dataclass(slots=True)
class RobotsFetch:
    """What came over the wire for a robots.txt, at the end of its redirects."""

    #: Whether a job asked for it, which can wait in Redis.
    has_job: bool = False
    #: Whether the origin is crawled, by expired rules, even if this fails.
    has_rules: bool = False
    #: Before any middleware decoded it.
    response: Response | None = None
    #: The failure class, if the origin gave no answer.
    failure: str = ""


class WitnessRequest(Request):
    """A request for a URL that worked, which shows whether its host is still up."""

    #: Whether it worked again or failed as a host does. A sign-in page, say, shows neither.
    is_conclusive = False


class OpenPage(Protocol):
    """A browser page that has been opened for a download."""

    async def load(self) -> Response: ...
    async def close(self) -> None: ...


@dataclass(slots=True, eq=False)
class DownloadState:
    """What has been decided about one download, and how it went. A plain HTTP one has none."""

    request: Request
    #: None for a download that a callback or a pipeline awaits.
    job: Job | None
    notes: Notes
    #: Spreads jobs over routes, and stays the same when a job moves to the browser.
    key: bytes
    session: Session | None = None
    route: Route | None = None
    has_gone_by_route: bool = False
    #: The outcome is not the host's doing, as when a proxy fails, so the host is not told of it.
    spares_host: bool = False
    proxy_refused_login: bool = False
    in_browser: bool = False
    #: The request that takes this one's place, its escalation or its redirect, is to be rendered.
    renders_next: bool = False
    page: OpenPage | None = None

    @property
    def host(self) -> str:
        return urlparse_cached(self.request).hostname or ""

    @property
    def was_escalated(self) -> bool:
        """Whether the fleet chose the browser, rather than the spider or a setting."""
        return "render" in self.notes

    def jar(self, common: CommonJars) -> Jar:
        if self.session:
            return self.session.jar
        name = (
            self.request.meta.get("playwright_context") if self.in_browser or self.route else None
        )
        return common.default if name in (None, "default") else common.jar(str(name))

    @property
    def may_hand_back(self) -> bool:
        """Whether a job can wait in Redis in this download's stead."""
        return self.job is not None or isinstance(self.request, RobotsRequest)


class DownloadStates(dict[Request, DownloadState]):
    """The states of the downloads under way. A job keeps its own afterwards, for ``state_of``."""

    def begin(self, request: Request, job: Job | None) -> DownloadState:
        notes: Notes = request.meta.get(NOTES, {}) if job else {}
        key = notes.get("key") or (job.id if job else os.urandom(8))
        self[request] = state = DownloadState(request, job, notes, key)
        if job:
            job.download = state
        return state

    def end(self, request: Request) -> None:
        self.pop(request, None)


def state_of(job: Job | None) -> DownloadState | None:
    return job.download if job and isinstance(job.download, DownloadState) else None
