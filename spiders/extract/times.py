"""Chooses an article's time among those that its page gives."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta

from lxml.html import HtmlElement

from crawler.dates import Time, read_time

_WIDEST_OFFSET = timedelta(hours=14)
_MOST_SHOWN_TIMES = 20


def first_time(values: Iterable[object], root: HtmlElement) -> Time | None:
    """The first that is a time. If it lacks a zone, the same time with one is preferred."""
    times = filter(None, map(read_time, filter(None, values)))
    first = next(times, None)
    if first is None or first.zone == "known":
        return first
    others = list(times)
    if not _is_a_day(first):
        shown = root.xpath("//time/@datetime")[:_MOST_SHOWN_TIMES]
        others += filter(None, map(read_time, shown))
    return next((t for t in others if t.zone == "known" and _could_be(first, t.moment)), first)


def shown_time(root: HtmlElement) -> Time | None:
    """The page's one ``<time>``. Several would be a list of other stories."""
    times = root.xpath("//time[@pubdate]/@datetime") or root.xpath("//article//time/@datetime")
    return read_time(times[0]) if len(set(times)) == 1 else None


def day_in_text(root: HtmlElement, url: str, language: str) -> str | None:
    """The day that htmldate finds in the page's text or address."""
    # Importing it takes most of a second, which a site that declares its dates should not pay.
    from htmldate import find_date

    # Its extensive search would date a page by the year of its copyright.
    found = find_date(root, extensive_search=False, original_date=True, url=url)
    if not found:
        return None
    day = date.fromisoformat(found)
    if _may_be_swapped(day, root, url, language):
        return None
    return datetime.combine(day, time(), UTC).isoformat()


def stored(written: Time | None) -> str | None:
    """The value for a record. In an unknown zone the hour means nothing, but the day holds."""
    if written is None:
        return None
    moment = written.moment
    return (
        datetime.combine(moment, time(), UTC) if written.zone == "unknown" else moment
    ).isoformat()


def doubts_about(written: Time | None) -> list[str]:
    if written and written.zone == "unknown":
        return ["unknown_zone"]
    return ["no_zone"] if written and written.zone == "none" and not _is_a_day(written) else []


def _is_a_day(written: Time) -> bool:
    return written.moment.time() == time()


def _could_be(local: Time, moment: datetime) -> bool:
    """Whether ``moment`` is that day, or that time, in some zone."""
    gap = moment - local.moment
    if _is_a_day(local):
        return -_WIDEST_OFFSET <= gap < timedelta(days=1) + _WIDEST_OFFSET
    # Zones are whole quarters of an hour apart, and either time may lack its seconds.
    return abs(gap) <= _WIDEST_OFFSET and (gap.total_seconds() + 60) % 900 < 120


def _may_be_swapped(day: date, root: HtmlElement, url: str, language: str) -> bool:
    """htmldate reads 03/05/2024 as 3 May, which in American English is 5 March."""
    if day.day > 12 or day.day == day.month or language.lower() not in ("", "en", "en-us", "en_us"):
        return False
    if re.search(rf"{day.year}\D?0?{day.month}\D?0?{day.day}", url):
        return False
    written = rf"(?<!\d)0?{day.day}[/-]0?{day.month}[/-](\d\d)?{day:%y}"
    return bool(re.search(written, root.text_content()))
