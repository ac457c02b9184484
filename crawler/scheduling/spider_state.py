"""Notices state on the spider, which is one worker's own and is lost with it."""

import logging
from collections import deque
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice
from time import perf_counter
from typing import Any

from cachetools import Cache
from scrapy import Item, Spider

from crawler.frontier.client import FrontierClient
from crawler.frontier.crawl import Figures
from crawler.frontier.jobs import NewJob, derive_id
from crawler.policy.verdict import Verdict
from crawler.runs.closer import Ending
from crawler.scheduling.family import claim
from crawler.scheduling.objects import state_of

logger = logging.getLogger(__name__)

TALLY = "spider_state"
#: Looking takes at most one part in this many of the worker's time.
_SHARE = 500
#: How far into a value a look goes: levels, and members of a container.
_LEVELS, _MEMBERS = 3, 8
_SCALARS = (str, bytes, int, type(None))
_LIBRARIES = frozenset({"builtins", "scrapy", "scrapy_redis"})
#: What Scrapy and scrapy-redis keep on a spider.
_NOT_STATE = {
    "crawler",
    "settings",
    "server",
    "custom_settings",
    "_rules",
    "spider_idle_start_time",
}


def _outline(value: Any, package: str, levels: int = _LEVELS) -> Any:
    """Differs when the value has changed, as far as a look of bounded cost can tell."""
    if isinstance(value, float):
        return repr(value)  # A NaN differs from itself.
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, set | frozenset):
        return len(value), set(islice(value, _MEMBERS))
    if isinstance(value, dict | list | tuple | deque):
        own: Any = dict.values(value) if isinstance(value, dict) else value
        some = [*islice(own, _MEMBERS)] if levels else []
        if levels and len(value) > _MEMBERS:
            some += islice(reversed(own), _MEMBERS // 2)
        return len(value), [_outline(one, package, levels - 1) for one in some]
    # The insides of a library's object, such as a client, are that library's business.
    if isinstance(value, Item) or type(value).__module__.partition(".")[0] == package:
        return _outline(state_of(value), package, levels)
    return id(value)


class SpiderState:
    """Finds the spider's attributes that change while jobs run, and tallies them on the run."""

    def __init__(self, spider: Spider, frontier: FrontierClient, allowed: Collection[str]) -> None:
        kinds = type(spider).__mro__
        declared = (name for kind in kinds for name in vars(kind).get("fleet_local_state", ()))
        caches = (
            name
            for kind in kinds
            for name, value in vars(kind).items()
            if isinstance(value, cached_property)
        )
        self._ignored = {*allowed, *declared, *caches, *_NOT_STATE}
        self._spider = spider
        self._package = type(spider).__module__.partition(".")[0]
        #: Such as ``links = []`` in the class, which a callback appends to.
        self._of_class = {
            name
            for kind in kinds
            if kind.__module__.partition(".")[0] not in _LIBRARIES
            for name, value in vars(kind).items()
            if not (name.startswith("__") or callable(value) or hasattr(value, "__get__"))
        } - {"rules", "_abc_impl"}
        self._frontier = frontier
        self._taken_for: object = None
        self._before: dict[str, Any] = {}
        self._changed: set[str] = set()
        self._has_news = False
        self._look_at = 0.0

    def _outlines(self) -> Iterator[tuple[str, Any]]:
        for name in (self._of_class | vars(self._spider).keys()) - self._ignored - self._changed:
            value = getattr(self._spider, name, None)
            if not isinstance(value, Cache):
                yield name, _outline(value, self._package)

    def _stage(self) -> object:
        """Changes whenever the spider may have adopted other arguments, which is not state."""
        run = self._frontier.run
        return run and run.id, self._frontier.is_planned

    def before_job(self) -> None:
        if (stage := self._stage()) != self._taken_for and "*" not in self._ignored:
            self._taken_for, self._changed = stage, set()
            self._before = dict(self._outlines())

    def after_job(self) -> None:
        """Before its lease is settled, so that Redis hears of a change first."""
        self._has_news = True
        if perf_counter() >= self._look_at:
            self.look()

    def look(self) -> None:
        """At what has changed, if a job has ended since the last look."""
        if not self._has_news or self._stage() != self._taken_for:
            return
        self._has_news, began = False, perf_counter()
        try:
            changed = [name for name, own in self._outlines() if own != self._before.get(name)]
        except RuntimeError:  # A thread of the spider's is changing a container.
            self._has_news = True
            return
        self._look_at = began + (perf_counter() - began) * _SHARE
        for name in changed:
            self._changed.add(name)
            logger.info(
                "The spider's attribute %r changes while it crawls. Other workers do not see that, "
                "and a restart loses it. %s",
                *(name, _ADVICE),
            )
            tally = {"tally": f"{TALLY}:{name}"}
            note = NewJob(derive_id(name.encode()), "", b"", filtered=False, extras=tally)
            self._frontier.enqueue(claim(note, (b"", 0)))


_ADVICE = (
    "Pass such data on in cb_kwargs. If it is only a counter or a cache, name it in "
    "FLEET_LOCAL_STATE."
)


async def judge_state(ending: Ending) -> None:
    """A step of a run's ending. With a single worker, the spider's state was whole."""
    names = sorted(Figures(tally=ending.sheet.tally).tallied(TALLY))
    if names and (workers := ending.report["workers"]) > 1:
        ending.note(
            TALLY,
            Verdict.DEGRADED,
            f"The spider changed {', '.join(f'self.{name}' for name in names)} while it crawled, "
            f"and each of the run's {workers} workers had its own, so data may be missing. "
            + _ADVICE,
        )
