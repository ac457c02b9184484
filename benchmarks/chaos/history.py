"""What a chaos run leaves in its folder for the checks."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

#: In place of a page's number.
ROBOTS = -1


class Hit(NamedTuple):
    """A request, as the site logged it."""

    host: int
    arrived: float
    answered: float
    client: str
    page: int
    status: int


class Stored(NamedTuple):
    url: str
    title: str
    revision: int


def _rows(file: Path) -> Iterator[dict]:
    """None if the command that writes the file failed, which is among the events."""
    if file.exists():
        with file.open() as lines:
            yield from map(json.loads, lines)


@dataclass
class History:
    #: What the run did and saw: its faults, each process's exit, and when leases were void.
    events: list[dict]
    hits: list[Hit]
    #: From ``fleet export``, ``fleet runs`` and ``fleet dead list``.
    records: list[Stored]
    runs: list[dict]
    dead: list[dict]

    @classmethod
    def read(cls, folder: Path) -> "History":
        with (folder / "site.log").open() as lines:
            hits = [
                Hit(int(host), float(arrived), float(answered), client, int(page), int(status))
                for host, arrived, answered, client, page, status in map(str.split, lines)
            ]
        records = [
            Stored(row["url"], row["title"], row["revision"])
            for row in _rows(folder / "records.jsonl")
        ]
        events, runs, dead = (
            list(_rows(folder / f"{n}.jsonl")) for n in ("events", "runs", "dead")
        )
        return cls(events, hits, records, runs, dead)

    def of(self, event: str) -> list[dict]:
        return [one for one in self.events if one["event"] == event]

    @property
    def size(self) -> int:
        """How many pages the site has."""
        return self.of("began")[0]["pages"]
