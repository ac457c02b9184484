"""Reads the days that people type, and the times that pages, sitemaps and feeds carry."""

import re
from datetime import UTC, date, datetime, timedelta

from dateutil import parser

from crawler.errors import ConfigError

_ZONE_HOURS = {
    "UT": 0, "WET": 0, "BST": 1, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3,
    "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
    "EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8,
}  # fmt: skip
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Outside these years a date is a placeholder, such as 0001-01-01 or the epoch.
_YEARS = range(1971, 2200)
_AMBIGUOUS = re.compile(r"(0?[1-9]|1[0-2])[/.-](?!\1[/.-])(0?[1-9]|1[0-2])[/.-]\d\d")
# dateutil would swap the month and the day.
_NO_SUCH_MONTH = re.compile(r"\d{4}[/.-](1[3-9]|[2-9]\d)")


def today() -> date:
    return datetime.now(UTC).date()


def parse_day(value: str, name: str, now: date) -> date:
    """The day that the setting or option ``name`` gives."""
    text = value.strip().strip("'\"").lower()
    text = {"today": "-0d", "now": "-0d", "yesterday": "-1d"}.get(text, text)
    text = re.sub(r"^(\d+\s*[a-z]+)\s+ago$", r"-\1", text)
    if ago := re.fullmatch(r"[-\u2212\u2013]\s*(\d{1,4})\s*(d|days?|w|weeks?)", text):
        return now - timedelta(days=int(ago[1]) * (7 if ago[2][0] == "w" else 1))
    if re.search(r"\d{4}", text) and (moment := parse_time(text.upper())):
        return moment.date()
    raise ConfigError(
        f"{name} is {value!r}, which is not a date or could be two. "
        "Give YYYY-MM-DD, today, yesterday, or days ago such as -7d."
    )


def parse_time(value: object) -> datetime | None:
    """A time in UTC, or None when ``value`` names no whole day or could mean two days."""
    text = str(value).strip()
    if value is None or len(text) > 80:
        return None
    try:
        moment = _read(text)
        if moment is None:
            return None
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, ArithmeticError):
        return None
    return moment if moment.year in _YEARS else None


def iso(value: object) -> str | None:
    moment = parse_time(value)
    return moment.isoformat() if moment else None


def _read(text: str) -> datetime | None:
    if number := re.fullmatch(r"(\d{9,10}|\d{12,13})(\.\d+)?", text):
        unit = 1 if len(number[1]) > 10 else 1000
        return _EPOCH + timedelta(milliseconds=int(number[1]) * unit)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    if _AMBIGUOUS.match(text) or _NO_SUCH_MONTH.match(text):
        return None
    # The weekday adds nothing, and is often wrong or in another language.
    text = re.sub(r"^[^\W\d]+\.?,\s*|\s*\(.*\)$", "", text)
    # dateutil reads GMT+2 as POSIX does, two hours behind. Publishers mean ahead.
    text = re.sub(r"(?:GMT|UTC)\s*(?=[+-]\d)", "", text)
    # dateutil fills what is missing from its default, so two defaults reveal a partial date.
    first, second = (
        parser.parse(text, default=default, tzinfos=_offset)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    return first if first == second else None


def _offset(name: str | None, seconds: int | None) -> int:
    return seconds if seconds is not None else _ZONE_HOURS.get(name or "", 0) * 3600
