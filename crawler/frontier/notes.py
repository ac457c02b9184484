"""What one worker notes in a job's meta, for the worker that will download it."""

from typing import TypedDict

NOTES = "_fleet"


class Notes(TypedDict, total=False):
    """The value of ``meta[NOTES]``. Stored: a key keeps its meaning, an unknown one is ignored."""

    cookies: int  # The version of the common jar that is needed before the request,
    cookies_later: int  # and the one that is needed only before the callback.
    epoch: bytes  # The life of its session that the job belongs to.
    key: bytes  # What its route is picked by, if not by its id.
    market: bool  # Its meta["market"] asks for a route, also of a worker that has none.
    route: str  # The route of its last attempt.
    login: list[bytes]  # Its own proxy's login; see proxies/logins.py.
    login_optional: bool  # A middleware of the project gave that proxy, and will again.
    context_login: list[bytes]  # The login of its browser context's proxy.
    private: bytes  # Its cookies and Authorization header, encrypted.
    pool: bool  # Its pool was not named by the spider.
    render: bool  # Present if it was escalated to the browser. The value is its dont_filter.
    rendered: bool  # The fleet set meta["playwright"], not the spider.
