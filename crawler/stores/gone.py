"""Decides whether a record that a run did not capture is gone. Gone needs evidence."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from cachetools import LRUCache

from crawler.stores.base import PAGE, Store, pages
from crawler.stores.history import Finding, Place, Sighting, StoredRun, Trail, trail_of
from crawler.stores.listings import CutListings
from crawler.stores.merge import MergeRule
from crawler.stores.record import Record, timestamp
from crawler.stores.visits import Page, pack_links, record_link, unpack_links, url_hash

_REMEMBERED = 20_000
_MOST_REDIRECTS = 50
#: Of a set of hashed URLs. Where two share a bit, a record is only found gone later.
_BITS = 2**27
#: How many links from a page that was out of sight are followed, each in a pass over the store.
_MOST_HOPS = 8


async def note_answers(store: Store, spider: str, run: StoredRun, urls: Mapping[str, str]) -> None:
    """Apply 304s and 404s at once, since some runs never end. ``urls`` has each page's URL."""
    for ids in pages(list(urls)):
        answered = {page.id: page for page in await store.get_pages(spider, run.series, ids)}
        by_url = {urls[name]: page for name, page in answered.items()}
        records = await store.records_at(spider, list(by_url))
        for record in records:
            page = by_url[record.source_url or ""]
            if not page.read_at:
                # Read before runs were kept: its latest records are those that it last had.
                page.read_at = max(r.last_seen_at for r in records if r.source_url == urls[page.id])
        writes = []
        for record in records:
            trail = trail_of(record.history, run.series)
            if trail and not trail.spans[-1].revision:
                continue
            if trail and trail.places:
                own = [answered.get(place.page) for place in trail.places]
            else:
                own = [] if record.history and not trail else [by_url[record.source_url or ""]]
            if write := _answer_for(record, own, run, is_placed=bool(trail and trail.places)):
                writes.append(write)
        await store.write(spider, writes, MergeRule())


def _answer_for(
    record: Record, own: Sequence[Page | None], run: StoredRun, is_placed: bool
) -> Record | None:
    later = [page for page in own if page and page.answered_at > record.last_seen_at]
    place = None if is_placed or not later else Place(later[0].id, later[0].parent)
    if later and len(later) == len(own) and all(_is_not_found(page, run) for page in later):
        return _found(record, Sighting(run, place, Finding.GONE), later[0].answered_at)
    for page in later:
        if _confirms(page, record, run):
            return _found(record, Sighting(run, place, Finding.CONFIRMED), page.answered_at)
    return None


def _is_not_found(page: Page, run: StoredRun) -> bool:
    return page.not_found == run.id and page.answered_at > page.read_at


def _confirms(page: Page, record: Record, run: StoredRun) -> bool:
    """A 304 vouches only for the records that the page had when it was last read."""
    is_unchanged = page.unchanged == run.id and page.not_found != run.id
    return is_unchanged and record.last_seen_at >= page.read_at


def _found(record: Record, sighting: Sighting, moment: str) -> Record:
    found = record.copy()
    found.data, found.captured_at, found.sighting = "", moment, sighting
    return found


def _had_only(page: Page, record: Record, run: StoredRun) -> bool:
    """Whether it is an unread page that had this record and nothing else, and so is no listing."""
    is_unread = page.unchanged < run.id <= page.records_unsure
    return is_unread and page.links == pack_links([record_link(record.identity)])


def _has_dropped(parent: Page, page: Page) -> bool:
    """Whether ``parent`` has been read since it led to ``page``, and had no link to it."""
    is_at_depth_limit = parent.records_unsure < parent.visited <= parent.links_unsure
    is_later = parent.read_at > page.answered_at and parent.target != page.id
    return is_later and not is_at_depth_limit and page.url_hash not in unpack_links(parent.links)


def _has(bits: bytearray, link: int) -> bool:
    byte, bit = divmod(link % _BITS, 8)
    return bool(bits and bits[byte] >> bit & 1)


def _add(bits: bytearray, links: Iterable[int]) -> bool:
    """Whether any was new. An empty set takes no memory."""
    new = [link for link in links if not _has(bits, link)]
    if new and not bits:
        bits.extend(bytes(_BITS // 8))
    for link in new:
        byte, bit = divmod(link % _BITS, 8)
        bits[byte] |= 1 << bit
    return bool(new)


class Sweep:
    """The search, at the end of a complete run, for records that it would have met and did not."""

    def __init__(self, store: Store, spider: str, run: StoredRun) -> None:
        self._store = store
        self._spider = spider
        self._run = run
        self._pages: LRUCache[str, Page | None] = LRUCache(_REMEMBERED)
        #: For a page that the run did not visit: the nearest one on the way to it that it did.
        self._ways: LRUCache[str, Page | None] = LRUCache(_REMEMBERED)
        #: A bit for each URL and record that an unread page had. Made when it is first needed.
        self._unfollowed: bytearray | None = None
        self._orphans: LRUCache[str, None] = LRUCache(_REMEMBERED)
        self._cuts = CutListings(store, spider, run)
        self._unread_of_one_record = 0

    async def mark(self) -> None:
        await self._cuts.measure(self._page)
        run, now, names = self._run, timestamp(), ("key", "kind", "last_seen_at", "history")
        missed: list[tuple[Record, Trail]] = []
        async for rows in self._store.columns(self._spider, names, noted_since=1):
            for key, kind, last_seen_at, history in rows:
                if (trail := trail_of(history, run.series)) and self._missed(trail):
                    # A finding needs no more of its record than this.
                    record = Record(key, kind, "", "", None, None, "", None, "", last_seen_at)
                    record.history = history
                    missed.append((record, trail))
            if len(missed) >= PAGE:
                await self._judge(missed[:PAGE], now)
                del missed[:PAGE]
        await self._judge(missed, now)

    async def count_unread(self) -> int:
        """After ``mark``: how many pages went unread to which a record may have moved."""
        about = self._spider, self._run.series, self._run.id
        return max(await self._store.count_unread(*about) - self._unread_of_one_record, 0)

    async def _judge(self, missed: list[tuple[Record, Trail]], now: str) -> None:
        run, writes = self._run, []
        await self._load(chain.from_iterable(p[:2] for _, t in missed for p in t.places))
        for record, trail in missed:
            own = [await self._page(place.page) for place in trail.places]
            self._unread_of_one_record += sum(_had_only(page, record, run) for page in own if page)
            if page := next((p for p in own if p and _confirms(p, record, run)), None):
                sighting = Sighting(run, None, Finding.CONFIRMED)
                writes.append(_found(record, sighting, page.answered_at))
            elif finding := await self._how_gone(record, trail, own):
                writes.append(_found(record, Sighting(run, None, finding), now))
        await self._store.write(self._spider, writes, MergeRule())

    def _missed(self, trail: Trail) -> bool:
        latest = trail.spans[-1]
        return bool(latest.revision) and latest.last < self._run.id

    async def _how_gone(
        self, record: Record, trail: Trail, own: list[Page | None]
    ) -> Finding | None:
        """None if nothing shows that it is."""
        if not (trail.places and all([await self._has_left(p, trail) for p in trail.places])):
            return None
        if all(page and page.not_found == self._run.id for page in own):
            return Finding.GONE
        # Its places leave out a page that had already failed when it was last seen.
        links = await self._unfollowed_links()
        if links and _has(links, url_hash(record_link(record.identity))):
            return None
        return Finding.ABSENT

    async def _has_left(self, place: Place, trail: Trail) -> bool:
        run, last_seen = self._run.id, trail.spans[-1].last
        # A run over other days would not have met it.
        is_alike = last_seen >= self._run.alike_since
        page = await self._page(place.page)
        if page is None:
            return False
        if page.visited >= run:
            end = await self._after_redirects(page)
            if end is None or end.records_unsure >= run:
                return False
            may_have_moved = self._cuts.may_hide(end.id, place.position, last_seen)
            return end.not_found == run or (is_alike and not may_have_moved)
        fork = await self._way_to(page) if is_alike else None
        end = await self._after_redirects(fork) if fork else None
        if fork is None or end is None or end.links_unsure >= run:
            return False
        # An entry point that has moved says nothing of the site behind it.
        if end.not_found == run and await self._is_entry_point(fork):
            return False
        if await self._is_linked(page, await self._unfollowed_links()):
            return False
        position = place.link_position if fork.id == place.parent else None
        return not self._cuts.may_hide(end.id, position, last_seen)

    async def _is_linked(self, page: Page | None, links: bytearray) -> bool:
        """Whether one of ``links`` leads to this unvisited page, or to one on the way here."""
        passed: set[str] = set()
        while links and page and page.visited < self._run.id and page.id not in passed:
            if _has(links, page.url_hash):
                return True
            passed.add(page.id)
            page = await self._page(page.parent)
        return False

    async def _unfollowed_links(self) -> bytearray:
        """What the pages had that the run could not read, and those to which they lead."""
        if self._unfollowed is None:
            self._unfollowed = links = bytearray()
            for _ in range(_MOST_HOPS):
                if not await self._add_links_of_unread_pages(links):
                    break
        return self._unfollowed

    async def _add_links_of_unread_pages(self, links: bytearray) -> bool:
        """Whether another pass may find more."""
        run, has_grown, has_left_out = self._run, False, False
        async for unread in self._store.unread_pages(self._spider, run.series, run.id):
            await self._load(page.parent for page in unread)
            for page in unread:
                if _has(links, page.url_hash) or (
                    await self._was_out_of_sight(page) and not await self._is_orphan(page, links)
                ):
                    has_grown |= _add(links, unpack_links(page.links))
                else:
                    has_left_out = True
        return has_grown and has_left_out

    async def _was_out_of_sight(self, page: Page) -> bool:
        """False for a page that went unread because nothing leads to it any more."""
        if page.visited >= self._run.id or page.kept >= page.visited:
            return True
        fork = await self._way_to(page)
        end = await self._after_redirects(fork)
        return fork is not None and (end is None or end.links_unsure >= self._run.id)

    async def _is_orphan(self, page: Page, links: bytearray) -> bool:
        """Whether the way to it had already been cut, so that what it had says nothing of today."""
        passed: set[str] = set()
        # ``_way_to`` has shown that this ends.
        while page.kept < page.visited < self._run.id and not _has(links, page.url_hash):
            passed.add(page.id)
            if (parent := await self._page(page.parent)) is None:
                break
            if page.id in self._orphans or _has_dropped(parent, page):
                self._orphans.update(dict.fromkeys(passed))
                return True
            page = parent
        return False

    async def _way_to(self, page: Page) -> Page | None:
        """The visited page that should have led here. None if nothing had to."""
        passed: set[str] = set()
        way: Page | None = page
        while way and way.visited < self._run.id:
            if way.id in self._ways:
                way = self._ways[way.id]
                break
            if way.id in passed or way.kept >= way.visited:
                way = None
                break
            passed.add(way.id)
            way = await self._page(way.parent)
        self._ways.update(dict.fromkeys(passed - {page.id}, way))
        return way

    async def _after_redirects(self, page: Page | None) -> Page | None:
        """None if this run's visit is not known: it made none, or a later run has replaced it."""
        for _ in range(_MOST_REDIRECTS):
            if page is None or page.visited != self._run.id:
                break
            if not page.target or page.records_unsure >= self._run.id:
                return page
            page = await self._page(page.target)
        return None

    async def _is_entry_point(self, page: Page) -> bool:
        for _ in range(_MOST_REDIRECTS):
            parent = await self._page(page.parent)
            if parent is None or parent.target != page.id:
                return parent is None
            page = parent
        return True

    async def _page(self, page_id: str) -> Page | None:
        if page_id and page_id not in self._pages:
            await self._load([page_id])
        return self._pages.get(page_id)

    async def _load(self, ids: Iterable[object]) -> None:
        for unknown in pages(list({str(n) for n in ids if n and n not in self._pages})):
            found = await self._store.get_pages(self._spider, self._run.series, unknown)
            self._pages.update(dict.fromkeys(unknown) | {page.id: page for page in found})
