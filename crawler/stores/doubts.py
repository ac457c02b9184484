"""Which records that were found gone may only have moved to a page that could not be read.

No run can tell the two apart, short of a 404. The next run that reads every page can.
"""

import math
from collections.abc import Sequence

from crawler.stores.history import Span, StoredRun, Trail


class Doubts:
    """The runs of a series that left pages unread, and the runs that have settled each."""

    def __init__(self, series: str, runs: Sequence[StoredRun]) -> None:
        own = [run for run in runs if run.series == series]
        # One whose entry point answered 404 has left no page unread, and has seen nothing.
        clear = [run for run in own if run.unread == 0 and not run.has_failed]
        #: For each such run, the first after it that read every page, for the same days.
        self._settled_by = {
            run.id: min(
                (later.id for later in clear if later.alike_since <= run.id < later.id),
                default=math.inf,
            )
            for run in own
            # A run marks what is gone before it counts its unread pages.
            if run.unread or run.counts is None
        }

    def first_open_after(self, run: int) -> int:
        """The first run whose findings may take effect later than ``run``."""
        return min([run + 1, *(own for own, later in self._settled_by.items() if later > run)])

    def without_doubts(self, trail: Trail) -> Trail:
        """The trail with each doubtful finding put off until it was confirmed, if it ever was."""
        if not trail.absent or not (doubted := self._settled_by.keys() & trail.absent):
            return trail
        spans = []
        ends = [*(span.first for span in trail.spans[1:]), math.inf]
        for span, end in zip(trail.spans, ends, strict=True):
            if span.first not in doubted:
                spans.append(span)
            elif (confirmed := self._settled_by[span.first]) < end:
                spans.append(Span(int(confirmed), int(confirmed)))
        return Trail(trail.places, spans)
