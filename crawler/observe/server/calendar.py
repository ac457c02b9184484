"""What the store holds for each day, for a spider that plans by day."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from scrapy.settings import Settings

from crawler.runs.planners import planner
from crawler.stores import open_store

_DAYS_SHOWN, _MOST_DAYS_SHOWN = 182, 371


@dataclass
class Day:
    """One day of the dashboard's calendar."""

    day: date
    #: Whether the current or last run was given this day.
    planned: bool
    records: int = 0
    threshold: int = 0
    #: Why a run would crawl it, as ``fleet coverage`` says.
    reason: str | None = None


async def read_days(spider_class: type, settings: Settings, arguments: dict[str, str]) -> list[Day]:
    """The days of a run with these arguments, and the months that lead up to its last."""
    days: dict[date, Day] = {}
    async with open_store(settings) as store:

        async def add(given: dict[str, str], planned: bool) -> None:
            for row in await planner(spider_class, settings, given).coverage(store):
                day = days.setdefault(row.day, Day(row.day, planned))
                day.records += row.records
                day.threshold += row.threshold
                day.reason = day.reason or row.reason

        await add(arguments, planned=True)
        if days and len(days) < _DAYS_SHOWN:
            first, before = max(days) - timedelta(_DAYS_SHOWN - 1), min(days) - timedelta(1)
            await add(arguments | {"start": str(first), "end": str(before)}, planned=False)
    return [days[day] for day in sorted(days)]


def pending(days: list[Day]) -> int:
    return sum(day.planned and day.reason is not None for day in days)


def days_view(days: list[Day]) -> list[dict[str, Any]]:
    return [vars(day) | {"day": str(day.day)} for day in days[-_MOST_DAYS_SHOWN:]]
