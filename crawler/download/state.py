"""What has been decided about one request."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from crawler.policy.routes import Route
from crawler.scheduling.job import Job
from crawler.sessions.named import Session

if TYPE_CHECKING:
    from crawler.browser.visit import Visit

#: In a job's meta: what this package notes for the worker that will take it. Stored, so a name
#: keeps its meaning and an unknown one is passed over:
#:   cookies, cookies_later   the default jar's version, needed before the request or the callback
#:   epoch                    the life of its session that it belongs to
#:   key, route               what its route is picked by, and the route of its last attempt
#:   login, login_optional, context_login, private   see ``logins.py``
#:   pool                     its pool was not named by the spider
#:   render                   it was escalated
NOTES = "_fleet"
#: In the meta of a request that goes on in the browser, until it is queued.
RENDER = "_fleet_render"
#: In a request's meta: a PNG of a rendered page that looks wrong, to be kept as evidence.
SCREENSHOT = "fleet_screenshot"


@dataclass(slots=True, eq=False)
class DownloadState:
    job: Job | None
    #: Spreads jobs over routes, and stays the same when a job moves to the browser.
    key: bytes
    session: Session | None = None
    route: Route | None = None
    in_browser: bool = False
    #: Whether the fleet chose the browser, rather than the spider or a setting.
    was_escalated: bool = False
    has_gone_by_route: bool = False
    visit: "Visit | None" = None
