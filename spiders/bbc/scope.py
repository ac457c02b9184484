"""What a run is asked to cover: its window of days, its sections and its threshold."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta

from scrapy.settings import BaseSettings

from crawler.dates import parse_day
from crawler.errors import ConfigError
from spiders.arguments import parse_url
from spiders.bbc.sections import holds, parse_sections
from spiders.bbc.urls import SITE

_SETTINGS = {"start": ("START_DATE",), "end": ("END_DATE", "CURRENT_DATE")}
_FIRST_DAY = date(1997, 11, 1)


@dataclass(frozen=True)
class Threshold:
    """The fewest records that a day should have: a count, or a percentage of what is usual."""

    amount: int = 50
    relative: bool = True

    def __str__(self) -> str:
        return f"{self.amount}%" if self.relative else str(self.amount)


@dataclass(frozen=True)
class Scope:
    """The days and sections that a run is asked to cover."""

    start: date
    end: date
    sections: tuple[str, ...] = ("news",)
    threshold: Threshold = Threshold()
    site: str = SITE

    def days(self, today: date) -> list[date]:
        count = (min(self.end, today) - self.start).days + 1
        return [self.start + timedelta(days=offset) for offset in range(count)]

    def excludes(self, day: date | None, path: str, name: str | None) -> str | None:
        """Why an article is not for this run. One whose page gives no day is kept."""
        if day and not self.start <= day <= self.end:
            return "outside_window"
        if not any(holds(section, path, name) for section in self.sections):
            return "other_section"
        return None

    def as_arguments(self) -> dict[str, str]:
        return {
            "start": self.start.isoformat(),
            "end": self.end.isoformat(),
            "sections": ",".join(self.sections),
            "threshold": str(self.threshold),
            "site": self.site,
        }


def with_settings(arguments: Mapping[str, str], settings: BaseSettings) -> dict[str, str]:
    """The arguments, with the settings standing in for a date that is not among them."""
    given = {name: value for name, value in arguments.items() if str(value).strip()}
    for name, alternatives in _SETTINGS.items():
        for setting in alternatives:
            if value := str(settings.get(setting) or "").strip():
                given.setdefault(name, value)
    return given


def read_scope(given: Mapping[str, str], today: date) -> Scope:
    end = parse_day(given.get("end", "today"), "END_DATE (-a end)", today)
    start = min(end, today) - timedelta(days=1)
    if "start" in given:
        start = parse_day(given["start"], "START_DATE (-a start)", today)
    if not _FIRST_DAY <= start <= today:
        raise ConfigError(
            f"START_DATE (-a start) is {start}. Give a day from {_FIRST_DAY}, "
            f"when the site began, to today, which in UTC is {today}."
        )
    if start > end:
        raise ConfigError(
            f"START_DATE (-a start) is {start}, which is after END_DATE (-a end), {end}. "
            "Give the earlier day as the start."
        )
    return Scope(
        start,
        end,
        parse_sections(given.get("sections", "")),
        _threshold(given["threshold"]) if "threshold" in given else Threshold(),
        parse_url(given.get("site", SITE), "site").rstrip("/"),
    )


def _threshold(text: str) -> Threshold:
    match = re.fullmatch(r"(\d{1,9})\s*(%?)", text.strip())
    if not match:
        raise ConfigError(
            f"threshold is {text!r}. Give a number of records such as 120, "
            "or a share of the weekday's median such as 50%."
        )
    return Threshold(int(match[1]), relative=bool(match[2]))
