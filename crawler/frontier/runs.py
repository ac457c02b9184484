"""A crawl's runs: joining, the lease on ``start()``, finishing, and reset."""

import asyncio
import json
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from crawler.frontier import keys
from crawler.frontier.crawl import Crawl
from crawler.frontier.replies import LuaMap, RunReply

Arguments = dict[str, Any]
_RESET_LOCK_MS = 10_000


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
    reset_until: int = 0
    #: Live workers, the caller included.
    workers: int = 0
    #: Whether the call that returned this did what it asked.
    accepted: bool = False

    @classmethod
    def read(cls, fields: LuaMap, workers: int = 0, accepted: bool = False) -> "Run":
        text = {name.decode(): value.decode() for name, value in dict(fields).items()}
        values: dict[str, Any] = {"workers": workers, "accepted": accepted}
        values |= {n: int(text.get(n, 0)) for n in ("id", "previous", "generation", "reset_until")}
        values |= {name: text.get(name, "") for name in ("state", "start", "seed_key")}
        values |= {name: json.loads(text.get(name, "null")) for name in ("given", "resolved")}
        return cls(**values)


class Runs:
    """The calls with which one worker, or one command, reads and changes a crawl's run."""

    def __init__(self, crawl: Crawl, worker: str, lease_seconds: float = 30) -> None:
        self.crawl = crawl
        self.worker = worker
        #: What ``status`` shows of this worker.
        self.info: dict[str, Any] = {}
        self._lease_ms = int(lease_seconds * 1000)

    async def _call(self, script: str, **arguments: Any) -> Run:
        common = {"worker": self.worker, "lease": self._lease_ms, "info": json.dumps(self.info)}
        redis, routing = self.crawl.redis, [self.crawl.home.crawl]
        reply = await redis.call_for(RunReply, script, routing, common | arguments)
        return Run.read(reply["run"], reply["workers"], bool(reply.get("accepted")))

    async def join(
        self,
        arguments: tuple[Arguments, Arguments] | None = None,
        *,
        persist: bool = False,
        passive: bool = False,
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

    async def beat(self, run: Run, start: str = "", busy: bool = False) -> Run:
        """``start`` is "take", to take or renew the lease on ``start()``, or "release"."""
        return await self._call("run_beat", run=run.id, start=start, busy=busy)

    async def complete_start(self, run: Run, owner: str, seq: int) -> Run:
        return await self._call("run_beat", run=run.id, start="done", owner=owner, seq=seq)

    async def leave(self, run: Run) -> Run:
        return await self._call("run_beat", run=run.id, start="release", leave=True)

    async def finish(self, run: Run) -> Run:
        return await self._call("run_finish", run=run.id)

    async def reset(self) -> bool:
        """Forget all but the dead letters. False while workers are live or another resets."""
        if not (await self._call("run_reset", lease=_RESET_LOCK_MS)).accepted:
            return False
        redis = self.crawl.redis
        for shard in self.crawl.shards:
            kept = {shard["dead"].encode(), shard["run"].encode()}
            pattern = re.sub(r"[\\*?\[]", r"\\\g<0>", shard.crawl) + "*"
            async for batch in redis.scan(shard.crawl, pattern):
                if doomed := [name for name in batch if name not in kept]:
                    await redis.persist(partial(redis.client.unlink, *doomed))
                if not (await self._call("run_reset", lease=_RESET_LOCK_MS)).accepted:
                    return False
        return (await self._call("run_reset", done=True)).accepted
