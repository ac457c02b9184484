"""Tells a run of the traps that a worker notices."""

import logging

from scrapy.http import Response

from crawler.policy.traps import TrapFinder
from crawler.policy.verdict import Verdict
from crawler.runs.membership import Membership

logger = logging.getLogger(__name__)

#: Bounds what one worker adds to a run's reasons.
_MOST_NAMED = 20


class TrapNotices:
    """Adds each trap to the run's reasons, where ``status`` shows it. The verdict stays."""

    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._run, self._finder, self._named = 0, TrapFinder(), 0

    def page_done(self, host: str, response: Response) -> None:
        if self._run != self._membership.run.id:
            self._run, self._finder, self._named = self._membership.run.id, TrapFinder(), 0
        if self._named < _MOST_NAMED and (
            trap := self._finder.see(host, response.url, response.body)
        ):
            self._named += 1
            logger.warning("%s", trap)
            self._membership.note(f"trap {trap.deny}", Verdict.OK, str(trap))
