"""Reads the days that people type, and the times that pages, sitemaps and feeds carry."""

import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Literal, NamedTuple

from dateutil import parser, tz

from crawler.errors import ConfigError

_ZONE_HOURS = {
    "UT": 0, "WET": 0, "BST": 1, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3,
    "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
    "EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8,
    "AKDT": -8, "AKST": -9, "HST": -10, "BRT": -3, "ART": -3, "MEZ": 1, "MESZ": 2, "WAT": 1,
    "CAT": 2, "SAST": 2, "EAT": 3, "IDT": 3, "TRT": 3, "PKT": 5, "NPT": 5.75, "ICT": 7, "WIB": 7,
    "WITA": 8, "WIT": 9, "MYT": 8, "PHT": 8, "AWST": 8, "ACST": 9.5, "ACDT": 10.5,
}  # fmt: skip
# These follow the season.
_ZONE_PLACES = {
    "ET": "America/New_York", "CT": "America/Chicago", "MT": "America/Denver",
    "PT": "America/Los_Angeles",
}  # fmt: skip
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Outside these years a date is a placeholder, such as 0001-01-01 or the epoch.
_YEARS = range(1971, 2200)
_AMBIGUOUS = re.compile(r"(0?[1-9]|1[0-2])[/.-](?!\1[/.-])(0?[1-9]|1[0-2])[/.-]\d\d")
# dateutil would swap the month and the day.
_NO_SUCH_MONTH = re.compile(r"\d{4}[/.-](1[3-9]|[2-9]\d)")


class Time(NamedTuple):
    """A time as someone wrote it, and how much of it they gave."""

    #: In UTC. Without a known zone, the written day and hour are taken as they stand.
    moment: datetime
    #: ``unknown`` is a name such as IST, which India, Ireland and Israel all use.
    zone: Literal["known", "unknown", "none"]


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
    time = read_time(value)
    return time.moment if time and time.zone != "unknown" else None


def read_time(value: object) -> Time | None:
    """Like ``parse_time``, but leaves a missing or unknown zone for the caller to judge."""
    text = str(value).strip()
    if value is None or len(text) > 80:
        return None
    unknown: list[str] = []
    try:
        moment = _read(text, unknown)
        if moment is None:
            return None
        if moment.tzinfo:
            time = Time(moment.astimezone(UTC), "unknown" if unknown else "known")
        else:
            time = Time(moment.replace(tzinfo=UTC), "none")
    except (ValueError, ArithmeticError):
        return None
    return time if time.moment.year in _YEARS else None


def iso(value: object) -> str | None:
    moment = parse_time(value)
    return moment.isoformat() if moment else None


def _read(text: str, unknown_zones: list[str]) -> datetime | None:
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

    def zone(name: str | None, seconds: int | None) -> tzinfo | int | None:
        if seconds is not None or not name:
            return seconds
        if name in _ZONE_HOURS:
            return int(_ZONE_HOURS[name] * 3600)
        if name in _ZONE_PLACES and (place := tz.gettz(_ZONE_PLACES[name])):
            return place
        unknown_zones.append(name)
        return 0

    # dateutil fills what is missing from its default, so two defaults reveal a partial date.
    first, second = (
        parser.parse(text, default=default, tzinfos=zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    return first if first == second else None
