"""What the store holds for each day, for a spider that plans by day."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from typing import Any

from scrapy.settings import Settings

from crawler.runs.planners import planner
from crawler.stores import Store, open_store

_DAYS_SHOWN, _MOST_DAYS_SHOWN = 182, 371


@dataclass
class Section:
    """One row of ``fleet coverage``."""

    section: str
    records: int
    threshold: int
    #: Why a run would crawl it.
    reason: str | None


@dataclass
class Day:
    """One day of the dashboard's calendar."""

    day: date
    #: Whether the current or last run was given this day.
    planned: bool
    records: int
    sections: list[Section]

    @property
    def reason(self) -> str | None:
        reason = next((one.reason for one in self.sections if one.reason), None)
        return "section_empty" if reason == "no_records" and self.records else reason


async def _days_of(spider: Any, store: Store, planned: bool) -> list[Day]:
    sections: defaultdict[date, list[Section]] = defaultdict(list)
    for row in await spider.coverage(store):
        sections[row.day].append(Section(row.section, row.records, row.threshold, row.reason))
    totals = {day: sum(one.records for one in own) for day, own in sections.items()}
    # Only the spider knows whether its sections overlap.
    if hasattr(spider, "day_totals") and any(len(own) > 1 for own in sections.values()):
        totals = await spider.day_totals(store)
    return [Day(day, planned, totals.get(day, 0), sections[day]) for day in sorted(sections)]


async def read_days(spider_class: type, settings: Settings, arguments: dict[str, str]) -> list[Day]:
    """The days of a run with these arguments, and the months that lead up to its last."""
    async with open_store(settings) as store:
        days = await _days_of(planner(spider_class, settings, arguments), store, planned=True)
        if not days or len(days) >= _DAYS_SHOWN:
            return days
        first, before = days[-1].day - timedelta(_DAYS_SHOWN - 1), days[0].day - timedelta(1)
        earlier = planner(
            spider_class, settings, arguments | {"start": str(first), "end": str(before)}
        )
        return await _days_of(earlier, store, planned=False) + days


def pending(days: list[Day]) -> int:
    return sum(day.planned and day.reason is not None for day in days)


def days_view(days: list[Day]) -> list[dict[str, Any]]:
    return [
        asdict(day)
        | {
            "day": str(day.day),
            "reason": day.reason,
            "threshold": sum(one.threshold for one in day.sections),
        }
        for day in days[-_MOST_DAYS_SHOWN:]
    ]
