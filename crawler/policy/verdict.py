"""Judges a run that is over."""

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import Any, NamedTuple


class Verdict(StrEnum):
    """How a run went. Of several reasons, the one that is last in this list decides."""

    RUNNING = "running"
    OK = "ok"
    #: It ended, with dead letters, quarantined items or a warning about its data.
    DEGRADED = "degraded"
    #: By a budget, or replaced by a fresh run.
    STOPPED = "stopped"
    #: It could not do its job, or missed an expectation. Its workers exit with 1.
    FAILED = "failed"


class Reason(NamedTuple):
    """A sentence for the user, and the verdict that it calls for. ``OK`` only informs."""

    verdict: Verdict
    text: str


def decide(reasons: Iterable[Reason]) -> tuple[Verdict, list[str]]:
    """The verdict, and the reasons with the gravest first."""
    ranked = sorted(reasons, key=lambda reason: -list(Verdict).index(reason.verdict))
    return ranked[0].verdict if ranked else Verdict.OK, [reason.text for reason in ranked]


def breakdown(counts: Mapping[str, int]) -> str:
    return " (" + ", ".join(f"{n:,} {name}" for name, n in counts.items()) + ")" if counts else ""


def _ended(jobs: Mapping[str, Any]) -> int:
    return int(jobs["done"] + jobs["skipped"] + jobs["dead"])


def losses(jobs: Mapping[str, Any], items: int, quarantined: int) -> Iterator[Reason]:
    """What is wrong with any run, whatever its settings."""
    dead, classes = jobs["dead"], breakdown(jobs["dead_by_class"])
    if dead and not (jobs["done"] or items):
        yield Reason(Verdict.FAILED, f"No job succeeded, and {dead:,} died{classes}.")
    elif dead:
        yield Reason(Verdict.DEGRADED, f"{dead:,} of {_ended(jobs):,} jobs died{classes}.")
    if quarantined:
        yield Reason(Verdict.DEGRADED, f"Items went to the quarantine: {quarantined:,}.")


def nothing_found(jobs: Mapping[str, Any], items: int) -> Iterator[Reason]:
    """A page that is not found is only a skip, but with no other the site has probably moved."""
    skipped = jobs["skipped_by_reason"]
    if skipped.get("not_found") and not (jobs["done"] or jobs["dead"] or items):
        text = f"No job succeeded: all were skipped{breakdown(skipped)}. Check the start URLs."
        yield Reason(Verdict.DEGRADED, text)


def missed(
    expect: Mapping[str, float], jobs: Mapping[str, Any], records: int, records_before: int
) -> Iterator[Reason]:
    """What a run missed of ``FLEET_EXPECT``. ``records_before`` is the last good run's."""
    if records < (least := expect.get("min_records", 0)):
        yield Reason(Verdict.FAILED, f"It saw {records:,} records, and min_records is {least:,}.")
    share = jobs["dead"] / max(_ended(jobs), 1)
    if share > (most := expect.get("max_dead_share", 1)):
        text = f"{share:.1%} of its jobs died, and max_dead_share is {most:g}."
        yield Reason(Verdict.FAILED, text)
    drop = (records_before - records) / max(records_before, 1)
    if drop > (most := expect.get("max_drop", 1)):
        fall = f"{records:,} records, {drop:.1%} fewer than the last good run's {records_before:,}"
        yield Reason(Verdict.FAILED, f"It saw {fall}, and max_drop is {most:g}.")
