"""How many downloads a worker may have at once, given what its machine has left."""

import logging
import math
import sys
from time import monotonic

from crawler.errors import FleetError

logger = logging.getLogger(__name__)

#: Descriptors kept for Redis, stores, name look-ups, logs and the project's own files.
RESERVED_FILES = 128
#: Bounds the memory of idle connections where the limit on open files does not.
MOST_IDLE = 2048
#: A shortage is over when none was met for this long, and hopeless when it has lasted this long.
CALM_SECONDS, HOPELESS_SECONDS = 10, 300


def files_for_downloads() -> float:
    """How many descriptors downloads and idle connections may have between them."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return math.inf if limit == resource.RLIM_INFINITY else max(limit - RESERVED_FILES, limit // 2)


class Slowdown:
    """A worker's limit on downloads. A shortage halves it, and it then grows back."""

    def __init__(self, concurrency: int) -> None:
        files = files_for_downloads()
        self.most = int(min(concurrency, files * 3 / 4))
        #: How many idle connections there is room for.
        self.most_idle = int(min((files - self.most) * 3 / 4, max(MOST_IDLE, 2 * self.most)))
        self.limit: float = self.most
        self._began_at = self._met_at = self._halved_at = -math.inf
        if self.most < concurrency:
            logger.warning(
                "The limit on open files allows %d downloads at once, not %d. Raise `ulimit -n`.",
                *(self.most, concurrency),
            )

    def note_shortage(self, what: str, downloads: int) -> None:
        """Raises FleetError if even one download at a time has long been too many."""
        now = monotonic()
        if now - self._met_at > CALM_SECONDS:
            if now - self._met_at > HOPELESS_SECONDS:
                logger.warning(
                    "This worker is out of %s, so it slows down. No attempt is spent.", what
                )
            self._began_at = now
        self._met_at = now
        if self.limit >= 2 and downloads > 1:
            self._began_at = now
        elif now - self._began_at > HOPELESS_SECONDS:
            raise FleetError(
                f"This worker has been out of {what} for {HOPELESS_SECONDS} s. Raise its limit, or "
                "look for a leak in the project. Its jobs are queued again."
            )
        # The downloads that began together fail together, and count as one.
        if now - self._halved_at > 0.1:
            self.limit, self._halved_at = max(min(self.limit, downloads) / 2, 1), now

    def recover(self) -> None:
        """Call it ten times a second."""
        if self.limit < self.most and monotonic() - self._met_at > 1:
            self.limit = min(self.limit * 1.1, self.most)
