"""A crawl's pace over the last hour, kept in memory for the dashboard's charts."""

from collections import deque
from itertools import pairwise
from typing import Any, NamedTuple

from crawler.frontier.crawl import Figures

SAMPLE_SECONDS = 1
_KEPT, _POINTS, _PACE_SECONDS = 3600, 120, 30


class Sample(NamedTuple):
    at: float
    run: int
    finished: int
    failed: int
    records: int
    open: int

    @classmethod
    def of(cls, figures: Figures, at: float) -> "Sample":
        tally = figures.tally
        finished = tally["done"] + tally["skipped"] + tally["dead"]
        failed = tally["dead"] + sum(figures.tallied("retried").values())
        return cls(at, figures.level["run"], finished, failed, tally["records"], figures.open)


class History:
    def __init__(self) -> None:
        self._samples: deque[Sample] = deque(maxlen=_KEPT)
        self._last: Sample | None = None

    def add(self, sample: Sample) -> None:
        """Each run counts from zero. What is kept only ever rises."""
        last, self._last = self._last, sample
        if last is not None:
            total = self._samples[-1]
            if sample.at <= total.at:
                self._last = last
                return
            sample = sample._replace(
                **{
                    name: getattr(total, name)
                    + max(getattr(sample, name) - getattr(last, name) * (last.run == sample.run), 0)
                    for name in ("finished", "failed", "records")
                }
            )
        self._samples.append(sample)

    def view(self) -> dict[str, Any]:
        samples = list(self._samples)
        thinned = samples[:: -max(-(-len(samples) // _POINTS), 2)][::-1]
        recent = [sample for sample in samples if sample.at >= samples[-1].at - _PACE_SECONDS]
        pace = _rates(recent[0], recent[-1]) if len(recent) > 1 else None
        return {
            "points": [_rates(before, after) for before, after in pairwise(thinned)],
            "pace": pace,
            "seconds_left": recent[-1].open / pace["finished"]
            if pace and pace["finished"] and recent[-1].open
            else None,
            "growing": bool(pace) and recent[-1].open > recent[0].open,
        }


def _rates(before: Sample, after: Sample) -> dict[str, float]:
    seconds = after.at - before.at
    return {"at": round(after.at, 1)} | {
        name: round((getattr(after, name) - getattr(before, name)) / seconds, 3)
        for name in ("finished", "failed", "records")
    }
