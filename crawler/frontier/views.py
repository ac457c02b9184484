"""A crawl's state as plain data: what ``--json`` prints."""

from datetime import UTC, datetime
from typing import Any

from crawler.frontier.crawl import Crawl
from crawler.frontier.hosts import HostReport, Hosts
from crawler.frontier.inspector import Inspector
from crawler.frontier.jobs import Attempt, EndedJob, Field, StoredJob
from crawler.frontier.keys import ALL_HOSTS, SOLO, SUSPECT
from crawler.frontier.notes import NOTES
from crawler.policy.secrets import is_secret

HOSTS_SHOWN = 10


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _plain(value: Any, depth: int = 0) -> Any:
    if depth > 64:
        return "(nested too deep to show)"
    if isinstance(value, dict):
        return {str(_plain(name)): _plain(part, depth + 1) for name, part in value.items()}
    if isinstance(value, list):
        return [_plain(part, depth + 1) for part in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    # Reading it would need the spider's classes.
    return "(a Python value)" if isinstance(value, tuple) else value


def job_view(job: StoredJob) -> dict[str, Any]:
    fields = job.fields()
    history = [Attempt(*row[: len(Attempt._fields)]) for row in fields.get(Field.HISTORY, ())]
    view: dict[str, Any] = {
        "id": job.id.hex(),
        "url": fields.get(Field.ORIGIN) or fields.get(Field.URL, ""),
        "host": job.host,
        "attempts": fields.get(Field.ATTEMPTS, 0) + job.expiries,
        "lease_expirations": job.expiries,
        "history": [attempt._asdict() | {"at": iso(attempt.at)} for attempt in history],
    }
    return view | ({"redirected_to": fields[Field.URL]} if Field.ORIGIN in fields else {})


def letter_view(letter: EndedJob, whole: bool = False) -> dict[str, Any]:
    view: dict[str, Any] = job_view(letter.job) | {"failure": letter.label, "at": iso(letter.at)}
    last = view["history"][-1] if view["history"] and not letter.job.expiries else {}
    view |= {"status": last.get("status"), "detail": last.get("detail", "")}
    if last.get("failure") != letter.label and "redirected_to" in view:
        detail = f"it was redirected to {view['redirected_to']}, which failed"
        view |= {"status": None, "detail": detail}
    if letter.label == "lease_expired":
        view["detail"] = "its worker died or hung each time it had the job"
    if whole:
        fields = letter.job.fields()
        headers = fields.get(Field.HEADERS, {})
        fields[Field.HEADERS] = {
            name: ["(hidden)"] if is_secret(_plain(name), on_the_wire=True) else values
            for name, values in headers.items()
        }
        fields[Field.COOKIES] = "(hidden)" if Field.COOKIES in fields else None
        meta = fields.get(Field.META, {})
        meta.pop(NOTES, None)
        if "@" in str(meta.get("proxy")):
            meta["proxy"] = "(hidden)@" + meta["proxy"].rpartition("@")[2]
        shown = (Field.URL, Field.METHOD, Field.HEADERS, Field.BODY, Field.COOKIES, Field.META)
        view["request"] = {
            field.name.lower(): _plain(fields[field])
            for field in (*shown, Field.CALLBACK, Field.ERRBACK, Field.CB_KWARGS)
            if fields.get(field)
        } | {"priority": letter.job.priority, "pool": letter.job.pool}
    return view


def host_view(host: HostReport) -> dict[str, Any]:
    return {
        "host": host.host,
        "queued": host.queued,
        "delayed": host.delayed,
        "leased": host.leased,
        "in_trouble": host.in_trouble,
        "reason": host.reason,
        "due_in": round(host.due_in, 1),
        "failure": host.failure,
        "sections": [
            {"section": one.name, "failure": one.failure, "robots": one.is_robots}
            for one in host.sections[:HOSTS_SHOWN]
        ],
    }


async def _suspects_view(inspector: Inspector) -> dict[str, Any]:
    beside, _ = await inspector.suspects(SUSPECT)
    alone, jobs = await inspector.suspects(SOLO)
    urls = [job_view(job)["url"] for job in jobs[:HOSTS_SHOWN]]
    return {"beside_others": beside, "alone": alone, "alone_urls": urls}


async def status_view(crawl: Crawl) -> dict[str, Any]:
    inspector = Inspector(crawl)
    figures, run = await crawl.figures(), await inspector.run()
    hosts, workers = await Hosts(crawl).survey(), await inspector.workers()
    paused = await inspector.paused()
    oldest = min((host.oldest for host in hosts if host.oldest), default=None)
    prefix = "queued:"
    pools = {n.removeprefix(prefix): q for n, q in figures.level.items() if n.startswith(prefix)}
    takers = [worker["pools"] for worker in workers if worker.get("role") != "plan"]
    held = [host for host in hosts if host.reason and host.jobs]
    return {
        "crawl": crawl.name,
        "run": run.state or "none",
        "arguments": run.resolved or {},
        "paused": ALL_HOSTS in paused,
        **{name: figures.level[name] for name in ("queued", "delayed", "leased", "dead")},
        **{name: figures.tally[name] for name in ("done", "skipped")},
        "dead_in_run": figures.dead,
        "following": figures.level["following"],
        "dropped_links": figures.tallied("dropped_links"),
        "unchanged": figures.tally["unchanged"],
        "seeds": (await crawl.count_seeds())[0],
        "oldest_job_seconds": oldest and round(max(crawl.redis.now() - oldest, 0), 1),
        "lease_expirations": figures.tally["expired"],
        "retries": figures.tallied("retried"),
        "skips": figures.tallied("skipped"),
        "workers": workers,
        "pools": {
            pool: {"queued": queued, "workers": sum(not own or pool in own for own in takers)}
            for pool, queued in pools.items()
        },
        "paused_hosts": {host: why for host, why in paused.items() if host != ALL_HOSTS},
        "held_hosts": [host_view(host) for host in held[:HOSTS_SHOWN]],
        "hosts_in_trouble": sum(host.in_trouble for host in hosts if host.jobs),
        "wait_seconds": round(max((host.clear_in for host in hosts), default=0), 1),
        "suspects": await _suspects_view(inspector),
        "redis_cli": crawl.redis.address.cli(crawl.redis.is_cluster),
        "seed_key": crawl.seed_key,
    }
