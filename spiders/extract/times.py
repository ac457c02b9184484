"""Chooses an article's time among those that its page gives."""

import re
from collections.abc import Iterable
from copy import deepcopy
from datetime import UTC, date, datetime, time, timedelta
from html import escape

from lxml import etree
from lxml.html import HtmlElement

from crawler.dates import Time, read_time
from spiders.extract.html import parse_html
from spiders.extract.outline import outline

_WIDEST_OFFSET = timedelta(hours=14)
_MOST_SHOWN_TIMES = 20
_LONGEST_DATELINE = 120
_DAY_AND_YEAR = re.compile(
    r"(?<!\d)((19|20)\d\d[./年년-] ?\d\d?[./月월-] ?\d\d?|\d\d?[./-]\d\d?[./-]\d{2,4}"
    r"|\d\d?\D{0,2} (de |of )?[^\W\d]{3,12}\W{1,3}(de )?(19|20)\d\d"
    r"|[^\W\d]{3,12}\.? \d\d?\D{1,4}(19|20)\d\d)(?!\d)"
)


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

    def day_in(dateline: str) -> str | None:
        # Its extensive search reads many languages, but makes up what a date lacks.
        page = parse_html(f'<p class="date">{escape(dateline)}')
        found = find_date(page, extensive_search=True, original_date=True)
        written = found and int(found[-2:]) in map(int, re.findall(r"\d+", dateline))
        return found if found and written and not found.endswith("-01-01") else None

    found = next(filter(None, map(day_in, _datelines(root))), None) or find_date(
        _without_other_stories(root), extensive_search=False, original_date=True, url=url
    )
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


def _datelines(root: HtmlElement) -> list[str]:
    """The short lines around the headline that have the numbers of a day and a year."""
    lines = outline(root)
    headings = (number for number, line in enumerate(lines) if line.box.tag == "h1")
    at = max(headings, key=lambda number: len(lines[number].text), default=None)
    near = [] if at is None else [*lines[at + 1 : at + 12], *reversed(lines[max(0, at - 3) : at])]
    return [
        re.sub("[年月년월] ?", "-", found[0])
        for line in near
        if len(line.text) <= _LONGEST_DATELINE and not line.text.endswith(".")
        if (found := _DAY_AND_YEAR.search(line.text))
    ]


def _without_other_stories(root: HtmlElement) -> HtmlElement:
    copy = deepcopy(root)
    # The address of a picture has the day of its upload.
    etree.strip_elements(copy, "aside", "figure", "img", "nav", "source", with_tail=False)
    return copy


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
