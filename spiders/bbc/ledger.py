"""What ``bbc_news`` keeps in the store's notes, so that any worker and any later run knows it.

Only ``close_run`` marks a day finished. Whatever dies before it, the day stays work.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from crawler.errors import FleetError
from crawler.stores import Store
from crawler.stores.record import digest
from spiders.bbc.plan import WEEKS_COMPARED, Coverage, Gap, Slot, assess, finished_slots
from spiders.bbc.scope import Scope
from spiders.bbc.sections import holds

_FORMAT = 1
# A listing can be ahead of the site, so a missing article is asked for again, but not at once.
_MISSING_FOR = timedelta(days=1)


class Ledger:
    """The notes that ``bbc_news`` keeps in the store about days, candidates and runs."""

    def __init__(self, store: Store, spider: str, crawl: str = "", run: int = 0) -> None:
        self._store = store
        self._spider = spider
        self._crawl = crawl
        self._run = run
        self._gaps = f"gap:{crawl}"

    async def coverage(self, scope: Scope, today: date) -> list[Coverage]:
        notes = await self._list("day", str(scope.start), str(scope.end + timedelta(days=1)))
        finished = {_slot(key) for key, note in notes.items() if note["finished"]}
        return assess(scope, await self._counts(scope), finished, today)

    async def _counts(self, scope: Scope) -> Counter[Slot]:
        margin = timedelta(weeks=WEEKS_COMPARED)
        days = await self._store.daily_counts(
            self._spider, scope.start - margin, scope.end + margin
        )
        counts: Counter[Slot] = Counter()
        for section, inside in (await self._names_in(scope.sections, days)).items():
            for day, names in days.items():
                counts[day, section] = sum(n for name, n in names.items() if name in inside)
        return counts

    async def day_totals(self, scope: Scope) -> dict[date, int]:
        """Each day's records. One that is in two of the sections counts once."""
        days = await self._store.daily_counts(self._spider, scope.start, scope.end)
        inside = set().union(*(await self._names_in(scope.sections, days)).values())
        return {
            day: sum(n for name, n in names.items() if name in inside)
            for day, names in days.items()
        }

    async def _names_in(
        self, sections: Sequence[str], days: Mapping[date, Mapping[str | None, int]]
    ) -> dict[str, set[str | None]]:
        """A record has only its section's name. The notes say where on the site each name is."""
        paths: dict[str | None, list[str]] = {}
        for note in (await self._list("section")).values():
            paths.setdefault(note["name"], []).append(note["path"])
        return {
            section: {
                name
                for name in {name for names in days.values() for name in names}
                if any(holds(section, path, name) for path in paths.get(name, ["news"]))
            }
            for section in sections
        }

    async def note_section(self, path: str, name: str | None) -> None:
        await self._put("section", {digest(f"{path} {name}"): {"path": path, "name": name}})

    async def begin(self, slots: Sequence[Slot]) -> None:
        await self._put("day", {_key(slot): {"finished": False} for slot in slots})

    async def open_run(self, slots: Sequence[Slot], planned_on: date) -> None:
        """Record the plan that the queued listings serve, which a repeated start() cannot alter."""
        plan = {"run": self._run, "slots": list(map(_key, slots)), "planned_on": str(planned_on)}
        await self._put("run", {self._crawl: plan})

    async def note_gap(self, url: str, gap: Gap) -> None:
        note = {"span": [str(day) for day in gap.span], "dead_letter": gap.dead_letter}
        await self._put(self._gaps, {digest(url): {"run": self._run, **note}})

    async def close_run(self, dead: int) -> None:
        plan = (await self._get("run", [self._crawl])).get(self._crawl)
        # Notes with another run's id are left from one that was reset, or never said it had closed.
        if plan is None or plan["run"] != self._run:
            return
        notes = await self._list(self._gaps)
        day = date.fromisoformat
        gaps = [
            Gap((day(note["span"][0]), day(note["span"][1])), note["dead_letter"])
            for note in notes.values()
            if note["run"] == self._run
        ]
        done = finished_slots(map(_slot, plan["slots"]), day(plan["planned_on"]), gaps, dead)
        await self._put("day", {_key(slot): {"finished": True} for slot in done})
        spent = [key for key, note in notes.items() if note["run"] <= self._run]
        await self._store.delete_notes(self._spider, self._gaps, spent)

    async def lacking(self, keys: Iterable[str], scope: Scope) -> tuple[set[str], set[str]]:
        """Of the articles without a record: those never seen, and those known to be in scope."""
        absent = set(keys)
        absent -= await self._store.known(self._spider, absent)
        notes = await self._get("candidate", absent)
        unseen, due = absent - notes.keys(), set()
        moved = {key: note["moved_to"] for key, note in notes.items() if "moved_to" in note}
        stored = await self._store.known(self._spider, moved.values())
        unseen |= {key for key, new_key in moved.items() if new_key not in stored}
        for key, note in notes.items():
            if "missing_at" in note:
                if datetime.now(UTC) - datetime.fromisoformat(note["missing_at"]) > _MISSING_FOR:
                    unseen.add(key)
            elif "path" in note:
                day = date.fromisoformat(note["day"]) if note["day"] else None
                if not scope.excludes(day, note["path"], note["name"]):
                    due.add(key)
        return unseen, due

    async def note_excluded(self, key: str, day: date | None, path: str, name: str | None) -> None:
        await self._put("candidate", {key: {"day": day and str(day), "path": path, "name": name}})

    async def note_skipped(self, key: str, reason: str) -> None:
        await self._put("candidate", {key: {"skipped": reason}})

    async def note_moved(self, key: str, new_key: str) -> None:
        await self._put("candidate", {key: {"moved_to": new_key}})

    async def note_missing(self, key: str) -> None:
        await self._put("candidate", {key: {"missing_at": datetime.now(UTC).isoformat()}})

    async def _put(self, kind: str, notes: Mapping[str, dict[str, Any]]) -> None:
        if notes:
            versioned = {key: {"format": _FORMAT, **note} for key, note in notes.items()}
            await self._store.put_notes(self._spider, kind, versioned)

    async def _get(self, kind: str, keys: Iterable[str]) -> dict[str, Any]:
        return self._checked(await self._store.get_notes(self._spider, kind, keys))

    async def _list(self, kind: str, first: str = "", last: str | None = None) -> dict[str, Any]:
        return self._checked(await self._store.list_notes(self._spider, kind, first, last))

    def _checked(self, notes: dict[str, Any]) -> dict[str, Any]:
        if any(note["format"] > _FORMAT for note in notes.values()):
            raise FleetError(
                f"A newer release wrote {self._spider}'s notes in {self._store.description}. "
                "They were left as they are. Upgrade scrapy-fleet."
            )
        return notes


def _key(slot: Slot) -> str:
    return f"{slot[0]} {slot[1]}"


def _slot(key: str) -> Slot:
    day, _, section = key.partition(" ")
    return date.fromisoformat(day), section
