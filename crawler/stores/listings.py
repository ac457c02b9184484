"""Listings whose next page failed. New entries at the front push old ones onto that page."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable
from itertools import chain

from crawler.stores.base import Store, pages
from crawler.stores.history import StoredRun, trail_of
from crawler.stores.visits import Page


class CutListings:
    """One run's listings that were cut short, and which of their entries may be past the cut."""

    def __init__(self, store: Store, spider: str, run: StoredRun) -> None:
        self._store = store
        self._spider = spider
        self._run = run
        #: For each of their pages: the first position from which an entry can have been pushed off.
        self._in_sight: dict[str, float] = {}

    def may_hide(self, page_id: str, position: int | None, last_seen: int) -> bool:
        """Whether an entry that the run ``last_seen`` found at ``position`` may be past a cut."""
        in_sight = self._in_sight.get(page_id)
        if in_sight is None:
            return False
        # Nobody counted what came in front of it during the runs that did not see it.
        if last_seen < self._run.previous:
            return True
        return in_sight < math.inf if position is None else position >= in_sight

    async def measure(self, get_page: Callable[[str], Awaitable[Page | None]]) -> None:
        about = self._spider, self._run.series, self._run.id
        listings = []
        for page_id in await self._store.cut_listings(*about):
            # From the last page that was read back to the first.
            listing: dict[str, None] = {}
            while page_id not in listing and (page := await get_page(page_id)):
                listing[page_id], page_id = None, page.parent
            listings.append(listing)
        if not (wanted := set(chain.from_iterable(listings))):
            return
        entries, new = await self._count_entries(wanted)
        # An entry whose own page failed may be new too.
        failed: Counter[str] = Counter()
        for parents in pages(list(wanted)):
            failed.update(await self._store.count_failed(*about, parents))
        for listing in listings:
            # One failure is the next page itself.
            pushed, following = sum(new[name] + failed[name] for name in listing) - 1, -1
            for name in listing:
                following += entries[name] + failed[name]
                in_sight = following - pushed if pushed > 0 else math.inf
                self._in_sight[name] = min(in_sight, self._in_sight.get(name, math.inf))

    async def _count_entries(self, wanted: set[str]) -> tuple[Counter[str], Counter[str]]:
        """For each wanted page: its entries that the run saw, and how many of them are new."""
        run = self._run
        found: dict[tuple[str, object], bool] = {}
        async for rows in self._store.columns(self._spider, ("key", "kind", "history"), run.id):
            for key, kind, history in rows:
                trail = trail_of(history, run.series)
                if trail and trail.seen_by(run.id):
                    is_new = trail.change(run.previous, run.id) == "new"
                    for place in trail.places:
                        # An entry is a record on the listing itself, or a page that it links to.
                        if place.page in wanted:
                            found[place.page, (key, kind)] = is_new
                        elif place.parent in wanted:
                            entry = place.parent, place.page
                            found[entry] = found.get(entry, True) and is_new
        new = Counter(name for (name, _), is_new in found.items() if is_new)
        return Counter(name for name, _ in found), new
