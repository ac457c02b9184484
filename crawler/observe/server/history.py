"""A crawl's pace over the last hour, kept in memory for the dashboard's charts."""

from collections import Counter, deque
from typing import Any, NamedTuple

from crawler.frontier.crawl import Figures

SAMPLE_SECONDS = 1
_KEPT, _POINTS, _SMOOTHED, _PACE_SAMPLES = 3600, 180, 8, 30


class Sample(NamedTuple):
    """A crawl's counts at one moment."""

    at: float
    run: int
    open: int
    counts: Counter[str]

    @classmethod
    def of(cls, figures: Figures, at: float) -> "Sample":
        tally = figures.tally
        finished = tally["done"] + tally["skipped"] + tally["dead"]
        retried = sum(figures.tallied("retried").values())
        counts = Counter(
            finished=finished,
            attempts=finished + retried,
            failed=tally["dead"] + retried,
            records=tally["records"],
        )
        return cls(at, figures.level["run"], figures.open, counts)


class History:
    """A crawl's samples of the last hour, as rates."""

    def __init__(self) -> None:
        self._samples: deque[Sample] = deque(maxlen=_KEPT)
        self._last: Sample | None = None

    def add(self, sample: Sample) -> None:
        """Each run counts from zero. What is kept only ever rises."""
        if (last := self._last) is None:
            self._samples.append(sample)
        elif sample.at > last.at:
            gained = sample.counts - last.counts if last.run == sample.run else sample.counts
            self._samples.append(sample._replace(counts=self._samples[-1].counts + gained))
        else:
            return
        self._last = sample

    def view(self, waiting: int, held_for: float, is_stuck: bool = False) -> dict[str, Any]:
        """``waiting`` jobs are left, and some cannot start for ``held_for`` seconds.

        ``is_stuck`` says that some are on a host in trouble, whose end nobody knows.
        """
        samples = list(self._samples)
        step = max(-(-len(samples) // _POINTS), 1)
        # A polite crawl ends a job every few seconds, which a shorter window draws as a saw.
        window = max(step, _SMOOTHED)
        ends = range(len(samples) - 1, 0, -step)[::-1]
        recent = samples[-_PACE_SAMPLES - 1 :]
        pace = _rates(recent[0], recent[-1]) if len(recent) > 1 else None
        left = waiting / pace["finished"] if pace and pace["finished"] else 0
        is_growing = len(recent) > 1 and recent[-1].open > recent[0].open
        return {
            "points": [_rates(samples[max(end - window, 0)], samples[end]) for end in ends],
            "pace": pace,
            "seconds_left": max(left, held_for) or None,
            "at_least": is_growing or is_stuck or held_for > left,
        }


def _rates(before: Sample, after: Sample) -> dict[str, float]:
    seconds = after.at - before.at
    return {"at": round(after.at, 1)} | {
        name: round((after.counts[name] - before.counts[name]) / seconds, 3)
        for name in ("finished", "attempts", "failed", "records")
    }
