"""The planner's decisions: which days are work, and which listed links may belong to them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from statistics import median

from spiders.bbc.scope import Scope, Threshold
from spiders.bbc.urls import article_id
from spiders.extract.listing import Entry, changed_since

#: A day is compared with the same weekday this far either side.
WEEKS_COMPARED = 8
#: A listing dates an article by its last update, and most updates come within this time.
UPDATE_LAG = timedelta(days=3)
#: How many requests of one short listing may go to articles that are probably of other days.
FEW = 50
# Numbered ids rise by about 12,000 a day.
_ID_DRIFT = 200_000
_USUAL_ARTICLES, _USUAL_INDEX_PAGES, _ARCHIVE_SITEMAPS, _RECENT_LISTINGS = 300, 8, 115, 6

#: A day and a section.
Slot = tuple[date, str]
#: The first and the last of some days.
Span = tuple[date, date]


@dataclass(frozen=True)
class Coverage:
    """The records that one day has in one section, and whether it needs a crawl."""

    day: date
    section: str
    records: int
    threshold: int
    #: Why the day is work: ``no_records``, ``unfinished`` or ``below_threshold``. Else None.
    reason: str | None


def assess(
    scope: Scope, counts: Mapping[Slot, int], finished: set[Slot], today: date
) -> list[Coverage]:
    rows = []
    for day in scope.days(today):
        for section in scope.sections:
            records = counts.get((day, section), 0)
            threshold = _threshold(scope.threshold, counts, day, section, today)
            reason = None
            if not records:
                reason = "no_records"
            elif (day, section) not in finished:
                reason = "unfinished"
            elif records < threshold:
                reason = "below_threshold"
            rows.append(Coverage(day, section, records, threshold, reason))
    return rows


def _threshold(
    threshold: Threshold, counts: Mapping[Slot, int], day: date, section: str, today: date
) -> int:
    if not threshold.relative:
        return threshold.amount
    others = (day + timedelta(weeks=n) for n in range(-WEEKS_COMPARED, WEEKS_COMPARED + 1) if n)
    # An empty day was never crawled and today is not over, so neither shows what is usual.
    usual = [count for other in others if other < today and (count := counts.get((other, section)))]
    return math.ceil(median(usual) * threshold.amount / 100) if usual else 0


def estimate_requests(work: Sequence[Coverage], today: date) -> int:
    """A rough figure from the site's usual volume."""
    days = {row.day for row in work}
    articles = sum(max(_USUAL_ARTICLES - row.records, 0) for row in work)
    archive = _ARCHIVE_SITEMAPS if archive_span((min(days), max(days)), today) else 0
    return articles + len(days) * _USUAL_INDEX_PAGES + archive + _RECENT_LISTINGS


def archive_span(span: Span, newest: date | None) -> Span | None:
    """The days left to the archive, given the newest day of the recent sitemaps, if any."""
    first, last = span
    if newest is None or newest < last - timedelta(days=1):
        return span
    # They hold 48 hours, which always include the whole of the day before.
    uncovered = newest - timedelta(days=2)
    return (first, min(last, uncovered)) if first <= uncovered else None


def split_by_date(entries: Iterable[Entry], span: Span) -> tuple[list[Entry], list[Entry]]:
    """The entries that are likely to be of these days, and those that changed much later."""
    likely: list[Entry] = []
    late: list[Entry] = []
    for entry in changed_since(entries, span[0]):
        (late if (entry.day or span[0]) > span[1] + UPDATE_LAG else likely).append(entry)
    return likely, late


def likely_days(entry: Entry, span: Span) -> Span:
    """The days that stay unfinished if this entry's article cannot be fetched."""
    day = entry.day
    return (day - UPDATE_LAG, day) if day and day <= span[1] + UPDATE_LAG else span


def odd_ones_out(late: Sequence[Entry]) -> list[Entry]:
    """Those of a recent listing's late entries that are worth a request, as old edited stories.

    That is all of a few. Among many, it is those whose id is unlike the others'.
    """
    if len(late) <= FEW:
        return list(late)
    numbers = {entry: number for entry in late if (number := _number(entry))}
    if len(numbers) * 2 < len(late):
        return list(numbers)[:FEW]
    usual = median(numbers.values())
    return [entry for entry in late if abs(numbers.get(entry, 0) - usual) > _ID_DRIFT][:FEW]


def numbered_among(late: Iterable[Entry], likely: Iterable[Entry]) -> list[Entry]:
    """Those of an archive's late entries whose id was issued among the likely ones'."""
    numbers = sorted(filter(None, map(_number, likely)))
    # The ends are left out, since some likely entries are themselves old edited stories.
    margin = len(numbers) // 10
    if not margin:
        return []
    return [entry for entry in late if numbers[margin] <= _number(entry) <= numbers[-margin - 1]]


def _number(entry: Entry) -> int:
    key = article_id(entry.url) or ""
    return int(key) if key.isdecimal() and len(key) < 19 else 0


@dataclass(frozen=True)
class Gap:
    """Something that a run failed to read, and the days whose articles it may have held."""

    span: Span
    dead_letter: bool


def finished_slots(
    slots: Iterable[Slot], planned_on: date, gaps: Sequence[Gap], dead: int
) -> list[Slot]:
    """Those of a closed run's slots that it covered in full."""
    if dead > sum(gap.dead_letter for gap in gaps):
        # No errback saw it, so it could have been of any day.
        return []
    spans = {gap.span for gap in gaps}
    return [
        (day, section)
        for day, section in slots
        if day < planned_on and not any(first <= day <= last for first, last in spans)
    ]
