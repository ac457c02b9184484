"""A crawl's history in Redis: each run's sheet, the lease on its ending, and its report."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from crawler.frontier.crawl import Crawl
from crawler.frontier.replies import EndingReply, LuaMap
from crawler.frontier.runs import Run

RUNS_KEPT = 100
#: A run as plain data: what ``fleet runs --json`` prints. ``runs/report.py`` makes it.
Report = dict[str, Any]


@dataclass
class Sheet:
    """What a run's workers have noted of it, as ``lua/parts/history.lua`` keeps it."""

    run: Run
    tally: Counter[str]
    #: By name, each a verdict and its text.
    reasons: dict[str, list[str]]
    #: Each worker's, as of its last heartbeat.
    stats: list[dict[str, float]]
    #: The ``FLEET_EXPECT`` of the worker that planned the run, if it had one.
    expect: dict[str, float]
    #: How far the run's ending has come.
    progress: dict[str, Any]
    #: The verdict with which an ending of this run came to its last step, if one has.
    announced: str = ""

    @classmethod
    def read(cls, fields: LuaMap) -> "Sheet":
        values = {name.decode(): value for name, value in dict(fields).items()}

        def one(name: str) -> Any:
            return json.loads(values.get(name, "{}"))

        def all_of(kind: str) -> dict[str, Any]:
            names = sorted(name for name in values if name.startswith(kind))
            return {name.removeprefix(kind): one(name) for name in names}

        return cls(
            run=Run.of(one("run")),
            tally=Counter(one("tally")),
            reasons=all_of("reason:"),
            stats=list(all_of("stats:").values()),
            expect=one("expect"),
            progress=one("progress"),
            announced=values.get("announced", b"").decode(),
        )


class History:
    """Reads a crawl's reports and sheets."""

    def __init__(self, crawl: Crawl) -> None:
        self._redis = crawl.redis
        self._home = crawl.home

    async def reports(self) -> list[Report]:
        """Newest first."""
        redis, key = self._redis, self._home["runs:history"]
        reports = map(json.loads, await redis.persist(lambda: redis.client.hvals(key)))
        return sorted(reports, key=lambda report: -report["run"])

    async def report(self, run_id: int) -> Report | None:
        redis, key = self._redis, self._home["runs:history"]
        found = await redis.persist(lambda: redis.client.hget(key, str(run_id)))
        return json.loads(found) if found else None

    async def last_report(self) -> Report | None:
        ids = await self._redis.client.hkeys(self._home["runs:history"])
        return await self.report(max(map(int, ids))) if ids else None

    async def add_if_missing(self, report: Report) -> None:
        key = self._home["runs:history"]
        await self._redis.client.hsetnx(key, str(report["run"]), json.dumps(report))

    async def sheet(self, run_id: int) -> Sheet:
        return Sheet.read(await self._redis.client.hgetall(self._home[f"runs:{run_id}"]))

    async def endings(self) -> list[int]:
        """The runs that are over, and whose endings have steps left."""
        return list(map(int, await self._redis.client.zrange(self._home["runs:endings"], 0, -1)))


class EndingLease:
    """One worker's calls on the lease that lets it carry out a run's ending."""

    def __init__(self, crawl: Crawl, worker: str, lease_seconds: float) -> None:
        self._crawl = crawl
        self._common = {"worker": worker, "lease": int(lease_seconds * 1000), "kept": RUNS_KEPT}

    async def _call(self, step: str, **arguments: str) -> EndingReply:
        crawl, call = self._crawl, self._common | arguments | {"step": step}
        return await crawl.redis.call_for(EndingReply, "run_ending", [crawl.home.crawl], call, True)

    async def take(self) -> EndingReply:
        return await self._call("take")

    async def save(self, run: Run, **documents: dict[str, Any]) -> bool:
        """Renew the lease, and keep ``progress`` and ``report``. False if the lease is lost."""
        texts = {name: json.dumps(document) for name, document in documents.items()}
        return bool((await self._call("save", run=str(run.id), **texts)).get("accepted"))

    async def release(self, run: Run) -> None:
        await self._call("release", run=str(run.id))

    async def done(self, run: Run, announced: str = "") -> None:
        await self._call("done", run=str(run.id), announced=announced)
