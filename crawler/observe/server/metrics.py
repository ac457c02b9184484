"""The fleet's metrics, from snapshots of its crawls."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from crawler.observe.labels import BoundedLabel
from crawler.observe.server.crawl_reader import Snapshot
from crawler.observe.server.demand import USUAL_POOLS
from crawler.policy.verdict import Verdict

#: Each has the label ``crawl``, and then those named here. A name in ``_total`` is a counter.
METRICS: dict[str, tuple[tuple[str, ...], str]] = {
    "queued_jobs": (("pool",), "Jobs in the hosts' queues."),
    "ready_jobs": (("pool",), "Queued jobs that politeness allows to start now."),
    "delayed_jobs": (("pool",), "Jobs that wait for a retry."),
    "leased_jobs": (("pool",), "Jobs that workers hold."),
    "dead_letters": (("pool",), "Dead letters, of this run and earlier ones."),
    "demand_jobs": (("pool",), "Jobs that could be under way now. At least 1 while work remains."),
    "workers": ((), "Live workers."),
    "waiting_seeds": ((), "Seeds in the Redis list."),
    "pending_dates": ((), "Days of the unfinished run that are not yet covered."),
    "oldest_job_age_seconds": ((), "Since the oldest waiting job was queued."),
    "paused": ((), "1 while the whole crawl is paused."),
    "paused_hosts": (("by",), "Hosts paused by an operator or by the drift guard."),
    "open_breakers": ((), "Hosts whose circuit breaker is open."),
    "quarantined_routes": ((), "Routes that are out of use."),
    "broker_up": ((), "1 if each of the crawl's brokers answered."),
    "broker_messages": (("queue", "state"), "Messages that are ready, unacknowledged or dead."),
    "last_run_verdict": (("verdict",), "1 for the verdict of the last run that ended."),
    "last_run_ended_timestamp_seconds": ((), "When that run ended."),
    "last_run_records": ((), "The records that it saw."),
    "finished_jobs_total": (("outcome",), "Jobs that this run has ended."),
    "records_total": ((), "Usable records of the jobs that this run has ended."),
    "lease_expirations_total": ((), "Leases of this run that expired."),
}
_MOST_POOLS = 20
_VERDICTS = [verdict.value for verdict in Verdict if verdict != Verdict.RUNNING]

Values = float | Mapping[str, float] | Mapping[tuple[str, ...], float] | None


def _messages(queues: list[dict[str, Any]]) -> dict[tuple[str, ...], float]:
    """Kafka's lag counts as ready. Queues of one name on several brokers are summed."""
    messages: dict[tuple[str, ...], float] = {}
    for queue in queues:
        for state in ("ready", "lag", "unacknowledged", "dead"):
            if queue[state] is not None:
                key = (queue["queue"], "ready" if state == "lag" else state)
                messages[key] = messages.get(key, 0) + queue[state]
    return messages


def _values(snapshot: Snapshot) -> dict[str, Values]:
    load, status, tally = snapshot.load, snapshot.status, snapshot.figures.tally
    pools = [*load.pools, *snapshot.dead.pools]
    pool_label = BoundedLabel(_MOST_POOLS, USUAL_POOLS)

    def by_pool(counts: Mapping[str, int]) -> dict[str, int]:
        return pool_label.fold({pool: counts.get(pool, 0) for pool in pools})

    drifted = sum(why.startswith("drift") for why in status["paused_hosts"].values())
    last = status["last_run"]
    ended_at = last and datetime.fromisoformat(last["ended_at"]).timestamp()
    return {
        "queued_jobs": by_pool(load.queued),
        "ready_jobs": by_pool(load.ready),
        "delayed_jobs": by_pool(load.delayed),
        "leased_jobs": by_pool(load.leased),
        "dead_letters": by_pool(snapshot.dead.pools),
        "demand_jobs": by_pool(snapshot.demand),
        "workers": len(status["workers"]),
        "waiting_seeds": status["seeds"],
        "pending_dates": snapshot.pending_dates,
        "oldest_job_age_seconds": status["oldest_job_seconds"] or 0,
        "paused": status["paused"],
        "paused_hosts": {"drift": drifted, "operator": len(status["paused_hosts"]) - drifted},
        "open_breakers": load.breakers,
        "quarantined_routes": sum(route["state"] == "quarantined" for route in snapshot.routes),
        "broker_up": not any(q["error"] for q in snapshot.queues) if snapshot.queues else None,
        "broker_messages": _messages(snapshot.queues),
        "last_run_verdict": last and {name: last["verdict"] == name for name in _VERDICTS},
        "last_run_ended_timestamp_seconds": ended_at,
        "last_run_records": last and last["records"]["seen"],
        "finished_jobs_total": {
            "done": tally["done"],
            "skip": tally["skipped"],
            "dead": tally["dead"],
        },
        "records_total": tally["records"],
        "lease_expirations_total": tally["expired"],
    }


class FleetMetrics(Collector):
    """The Prometheus collector of the crawls' figures.

    Without snapshots it reports no crawl at all: a zero would tell KEDA to stop the workers.
    """

    def __init__(self, snapshots: list[Snapshot] | None) -> None:
        self._snapshots = snapshots

    def collect(self) -> Iterator[Metric]:
        is_up = self._snapshots is not None
        yield GaugeMetricFamily("fleet_redis_up", "1 if Redis answered.", is_up)
        crawls = {snapshot.status["crawl"]: _values(snapshot) for snapshot in self._snapshots or ()}
        for name, (labels, meaning) in METRICS.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"fleet_{name}", meaning, labels=["crawl", *labels])
            for crawl, values in crawls.items():
                if isinstance(found := values[name], Mapping):
                    for key, value in found.items():
                        family.add_metric([crawl, *([key] if isinstance(key, str) else key)], value)
                elif found is not None:
                    family.add_metric([crawl], found)
            yield family
