"""A crawl's runs: joining, the lease on ``start()``, finishing, and reset."""

import asyncio
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from crawler.frontier import keys
from crawler.frontier.crawl import Crawl
from crawler.frontier.replies import LuaMap, RunReply
from crawler.policy.budget import RunBudget

Arguments = dict[str, Any]
_RESET_LOCK_MS = 10_000
_NO_BUDGET = RunBudget()
_NUMBERS = ("id", "previous", "generation", "ended", "reset_until")
_TEXTS = (
    *("state", "start", "seed_key", "spider", "start_error"),
    *("refusal", "given_up", "skips_as", "close_as"),
)


@dataclass(frozen=True)
class Run:
    """One pass over a crawl, as ``lua/parts/run.lua`` keeps it. An ``id`` of 0 means none."""

    id: int = 0
    previous: int = 0
    generation: int = 0
    state: str = ""
    start: str = ""
    given: Arguments | None = None
    resolved: Arguments | None = None
    seed_key: str = ""
    spider: str = ""
    ended: int = 0
    start_error: str = ""
    refusal: str = ""
    replay: bool = False
    partial: bool = False
    given_up: str = ""
    skips_as: str = ""
    close_as: str = ""
    budget: RunBudget = _NO_BUDGET
    reset_until: int = 0
    #: How many of the crawl's runs are over, with steps of their endings left.
    endings: int = 0
    #: Live workers, the caller included.
    workers: int = 0
    #: Whether the call that returned this did what it asked.
    accepted: bool = False

    @classmethod
    def read(cls, fields: LuaMap) -> "Run":
        return cls.of({name.decode(): value.decode() for name, value in dict(fields).items()})

    @classmethod
    def of(cls, text: Mapping[str, str]) -> "Run":
        values: dict[str, Any] = {name: int(text.get(name, 0)) for name in _NUMBERS}
        values |= {name: text.get(name, "") for name in _TEXTS}
        values |= {name: name in text for name in ("replay", "partial")}
        values |= {name: json.loads(text.get(name, "null")) for name in ("given", "resolved")}
        if "budget" in text:
            since = int(text["budget_since"])
            values["budget"] = RunBudget(**json.loads(text["budget"]), since=since)
        return cls(**values)

    @property
    def is_whole(self) -> bool:
        """Whether nothing was cut from it, so that it would have met every page."""
        return not (self.partial or self.replay or self.start_error)


class Runs:
    """The calls with which one worker, or one command, reads and changes a crawl's run."""

    def __init__(self, crawl: Crawl, worker: str, lease_seconds: float = 30) -> None:
        self.crawl = crawl
        self.worker = worker
        #: What ``status`` shows of this worker. A command takes no jobs, like a planner.
        self.info: dict[str, Any] = {"role": "plan"}
        #: The fields of the ``RunBudget`` that it gives the runs that it joins, if it has one.
        self.budget: Mapping[str, float] = {}
        self._lease_ms = int(lease_seconds * 1000)

    async def _call(self, script: str, **arguments: Any) -> Run:
        common = {"worker": self.worker, "lease": self._lease_ms, "info": json.dumps(self.info)}
        redis, routing = self.crawl.redis, [self.crawl.home.crawl]
        reply = await redis.call_for(RunReply, script, routing, common | arguments)
        run, accepted = Run.read(reply["run"]), bool(reply.get("accepted"))
        return replace(run, workers=reply["workers"], endings=reply["endings"], accepted=accepted)

    async def join(
        self,
        arguments: tuple[Arguments, Arguments] | None = None,
        *,
        persist: bool = False,
        passive: bool = False,
        replay: bool = False,
        expect: Mapping[str, float] | None = None,
    ) -> Run:
        """``arguments``, as given and as resolved, mark a worker that can run ``start()``."""
        given, resolved = (json.dumps(part) for part in arguments or ({}, {}))
        redis = self.crawl.redis
        while True:
            run = await self._call(
                "run_join",
                plans=arguments is not None,
                given=given,
                resolved=resolved,
                persist=persist,
                passive=passive,
                replay=replay,
                expect=json.dumps(expect or {}),
                budget=json.dumps(self.budget),
                seed_key=self.crawl.seed_key,
            )
            if run.accepted:
                await redis.persist(self._register)
                return run
            # A reset that was cut off left half a crawl, so complete it.
            if run.reset_until / 1000 > redis.now() or not await self.reset():
                await asyncio.sleep(0.1)

    async def _register(self) -> None:
        redis = self.crawl.redis.client
        if not await redis.sismember(keys.CRAWLS, self.crawl.name):
            await redis.sadd(keys.CRAWLS, self.crawl.name)

    async def beat(self, run: Run, start: str = "", busy: bool = False, **news: Any) -> Run:
        """``start`` is "take", to take or renew the lease on ``start()``, or "release".

        ``news`` is what else ``lua/run_beat.lua`` takes.
        """
        return await self._call("run_beat", run=run.id, start=start, busy=busy, **news)

    async def complete_start(self, run: Run, owner: str, seq: int, error: str = "") -> Run:
        error = error.encode(errors="replace").decode()
        return await self.beat(run, "done", owner=owner, seq=seq, error=error)

    async def leave(self, run: Run, **news: Any) -> Run:
        return await self.beat(run, "release", leave=True, **news)

    async def finish(self, run: Run, given_up: str = "", dropped: int = 0) -> Run:
        """``given_up`` says why a run ends that still has work. ``dropped`` jobs count as skips."""
        tally = await self.crawl.tally_of(run.id)
        if dropped:
            tally.update({"skipped": dropped, f"skipped:{run.skips_as or 'given_up'}": dropped})
        return await self._call(
            "run_finish", run=run.id, tally=json.dumps(tally), given_up=given_up or None
        )

    async def reset(self, why: str = "The crawl was reset.", keep_pauses: bool = False) -> bool:
        """Forget all but the dead letters and the history. ``why`` ends an unfinished run.

        False while workers are live or another resets.
        """
        if not (run := await self._call("run_reset", lease=_RESET_LOCK_MS)).accepted:
            return False
        if run.state == "running":
            await self.finish(run, why, dropped=(await self.crawl.figures()).open)
        redis = self.crawl.redis
        # The run's ending still needs its visits.
        names = ("dead", "run", "visits", *(["paused"] if keep_pauses else []))
        for shard in self.crawl.shards:
            kept, history = {shard[name].encode() for name in names}, shard["runs:"].encode()
            pattern = re.sub(r"[\\*?\[]", r"\\\g<0>", shard.crawl) + "*"
            async for batch in redis.scan(shard.crawl, pattern):
                if doomed := [n for n in batch if n not in kept and not n.startswith(history)]:
                    await redis.persist(partial(redis.client.unlink, *doomed))
                if not (await self._call("run_reset", lease=_RESET_LOCK_MS)).accepted:
                    return False
        return (await self._call("run_reset", done=True)).accepted
