"""Which records that were found gone may only have moved to a page that could not be read.

No run can tell the two apart, short of a 404. The next run that reads every page can.
"""

import math
from collections.abc import Sequence

from crawler.stores.base import Store, pages
from crawler.stores.history import Span, StoredRun, Trail


class Doubts:
    """The runs of a series that left pages unread, and the runs that have settled each."""

    def __init__(self, store: Store, spider: str, series: str, runs: Sequence[StoredRun]) -> None:
        self._store = store
        self._spider = spider
        self._series = series
        own = [run for run in runs if run.series == series]
        clear = [run.id for run in own if run.unread == 0]
        #: For each such run, the first after it that read every page.
        self._settled_by = {
            run.id: min((later for later in clear if later > run.id), default=math.inf)
            for run in own
            if run.unread
        }

    def first_open_after(self, run: int) -> int:
        """The first run whose findings may take effect later than ``run``."""
        return min([run + 1, *(own for own, later in self._settled_by.items() if later > run)])

    async def without_doubts(self, trails: list[Trail]) -> list[Trail]:
        """The trails with each doubtful finding put off until it was confirmed, if it ever was."""
        if not self._settled_by:
            return trails
        doubted = [
            index for index, trail in enumerate(trails) if any(map(self._is_open, trail.spans))
        ]
        ids = list({place.page for index in doubted for place in trails[index].places})
        not_found: dict[str, int] = {}
        for some in pages(ids):
            known = await self._store.get_pages(self._spider, self._series, some)
            not_found |= {page.id: page.not_found for page in known}
        sure = list(trails)
        for index in doubted:
            answers = (not_found.get(place.page, 0) for place in trails[index].places)
            sure[index] = self._put_off(trails[index], min(answers, default=0))
        return sure

    def _is_open(self, span: Span) -> bool:
        return not span.revision and span.first in self._settled_by

    def _put_off(self, trail: Trail, not_found: int) -> Trail:
        """``not_found`` is the last run by which all of the record's pages answered 404 or 410."""
        spans = []
        ends = [*(span.first for span in trail.spans[1:]), math.inf]
        for span, end in zip(trail.spans, ends, strict=True):
            if not self._is_open(span) or not_found >= span.first:
                spans.append(span)
            elif (confirmed := self._settled_by[span.first]) < end:
                spans.append(Span(int(confirmed), int(confirmed)))
        return Trail(trail.places, spans)
