"""What the store holds for each day, for a spider that plans by day."""

from collections import defaultdict
from datetime import date, timedelta
from typing import Any

from scrapy.settings import Settings

from crawler.runs.planners import planner
from crawler.stores import Store, open_store

_DAYS_SHOWN, MOST_DAYS_SHOWN = 182, 371
#: Those of a row of ``fleet coverage``. ``reason`` is why a run would crawl the section.
_SECTION_FIELDS = ("section", "records", "threshold", "reason")

#: One day of the dashboard's calendar, as the page gets it.
Day = dict[str, Any]


async def _days_of(spider: Any, store: Store, planned: bool) -> list[Day]:
    """``planned`` says whether the current or last run was given these days."""
    sections: defaultdict[date, list[dict[str, Any]]] = defaultdict(list)
    for row in await spider.coverage(store):
        sections[row.day].append({name: getattr(row, name) for name in _SECTION_FIELDS})
    totals = {day: sum(one["records"] for one in own) for day, own in sections.items()}
    # Only the spider knows whether its sections overlap.
    if hasattr(spider, "day_totals") and any(len(own) > 1 for own in sections.values()):
        totals = await spider.day_totals(store)
    return [_day(day, planned, totals.get(day, 0), sections[day]) for day in sorted(sections)]


def _day(day: date, planned: bool, records: int, sections: list[dict[str, Any]]) -> Day:
    reason = next((one["reason"] for one in sections if one["reason"]), None)
    return {
        "day": str(day),
        "planned": planned,
        "records": records,
        "sections": sections,
        "reason": "section_empty" if reason == "no_records" and records else reason,
    }


async def read_days(spider_class: type, settings: Settings, arguments: dict[str, str]) -> list[Day]:
    """The days of a run with these arguments, and the months that lead up to its last."""
    async with open_store(settings) as store:
        days = await _days_of(planner(spider_class, settings, arguments), store, planned=True)
        if not days or len(days) >= _DAYS_SHOWN:
            return days
        first = date.fromisoformat(days[-1]["day"]) - timedelta(_DAYS_SHOWN - 1)
        before = date.fromisoformat(days[0]["day"]) - timedelta(1)
        earlier = planner(
            spider_class, settings, arguments | {"start": str(first), "end": str(before)}
        )
        return await _days_of(earlier, store, planned=False) + days


def pending(days: list[Day]) -> int:
    return sum(day["planned"] and day["reason"] is not None for day in days)
