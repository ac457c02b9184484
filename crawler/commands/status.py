"""``fleet status SPIDER``"""

import argparse
from collections.abc import Iterator
from typing import Any

from crawler.brokers.operations import queue_views
from crawler.cli.crawl_command import CrawlCommand, show
from crawler.frontier.crawl import Crawl
from crawler.frontier.inspector import crawl_names, crawls_beside
from crawler.frontier.views import status_view
from crawler.policy.verdict import breakdown
from crawler.proxies.status import route_views
from crawler.runs.report import verdict_view

_STATES = {"none": "has not run", "running": "is unfinished", "finished": "is finished"}


def _held_lines(host: dict[str, Any]) -> Iterator[str]:
    why = host["reason"] + (f" ({host['failure']})" if host["failure"] else "")
    jobs = host["queued"] + host["delayed"] + host["leased"]
    yield f"Held up: {host['host']}, {jobs:,} jobs, by {why}, next in {host['due_in']:g} s"
    for section in host["sections"]:
        what = "whose robots.txt fails" if section["robots"] else "where pages fail"
        yield f"  Set aside: {section['section']}, {what} ({section['failure']})"


def _suspect_lines(suspects: dict[str, Any]) -> Iterator[str]:
    if count := suspects["beside_others"]:
        yield (
            f"Suspects: {count:,} jobs were on two workers that died. Each worker runs one at a "
            "time, beside its other jobs."
        )
    if count := suspects["alone"]:
        urls = ", ".join(suspects["alone_urls"])
        yield f"Suspects: {count:,} jobs were on 3 or 4 workers that died, and run alone: {urls}"


def _lines(view: dict[str, Any]) -> Iterator[str]:
    state = _STATES[view["run"]]
    if view["run"] == "running" and view["workers"]:
        state = "is running"
    arguments = "".join(f" -a {name}={value}" for name, value in view["arguments"].items())
    yield f"{view['crawl']}{arguments} {state}" + (", and paused" if view["paused"] else "")
    if last := view["last_run"]:
        which = "Run" if last["run"] == view["run_id"] else "The last run,"
        yield f"{which} {last['run']}, ended at {last['ended_at']}: {last['verdict']}"
        yield from (f"  {line}" for reason in last["reasons"] for line in reason.splitlines())
    if view["run"] == "running" and view["reasons"]:
        yield f"Run {view['run_id']}, so far:"
        yield from (f"  {line}" for reason in view["reasons"] for line in reason.splitlines())
    earlier = view["dead"] - view["dead_in_run"]
    parts = {
        "skipped": view["skips"],
        "dead": {"from earlier runs": earlier} if earlier > 0 else {},
    }
    for name in ("seeds", "queued", "delayed", "leased", "done", "skipped", "dead"):
        yield f"  {name:<9}{view[name]:>12,}{breakdown(parts.get(name, {}))}"
    if view["following"]:
        yield f"Redirected, and waiting for the job that has their URL: {view['following']:,}"
    if dropped := view["dropped_links"]:
        yield f"Links dropped: {sum(dropped.values()):,}{breakdown(dropped)}"
    if view["oldest_job_seconds"] is not None:
        yield f"Oldest job: {view['oldest_job_seconds']:,.0f} s"
    yield f"Retries: {sum(view['retries'].values()):,}{breakdown(view['retries'])}"
    yield f"Lease expirations: {view['lease_expirations']:,}"
    yield f"Workers: {len(view['workers'])}"
    for worker in view["workers"]:
        yield f"  {worker['name']}  role {worker.get('role')}, {worker.get('jobs', 0)} jobs"
    for pool, figures in view["pools"].items():
        if figures["queued"] and not figures["workers"]:
            yield f"No worker takes the pool {pool}, where {figures['queued']:,} jobs wait."
    for host, reason in view["paused_hosts"].items():
        yield f"Paused: {host} ({reason})"
    for host in view["held_hosts"]:
        yield from _held_lines(host)
    if (unnamed := view["hosts_in_trouble"] - len(view["held_hosts"])) > 0:
        yield f"More hosts in trouble: at least {unnamed:,}"
    if view["wait_seconds"] >= 1:
        yield f"These waits take at least {view['wait_seconds']:,.0f} s more."
    yield from _suspect_lines(view["suspects"])
    for route in view["routes"]:
        usable = (
            "no pages yet" if route["usable_rate"] is None else f"{route['usable_rate']:.0%} usable"
        )
        latency = "" if route["latency_ms"] is None else f", {route['latency_ms']:,.0f} ms"
        reason = f" ({route['reason']})" if route["reason"] else ""
        yield f"Route {route['name']}: {route['state']}{reason}, {usable}{latency}"
    for queue in view["queues"]:
        names = ("ready", "unacknowledged", "lag", "dead")
        counts = ", ".join(f"{queue[name]:,} {name}" for name in names if queue[name] is not None)
        yield f"Queue {queue['queue']} on {queue['broker']}: {queue['error'] or counts}"
    yield f"Seed it: {view['redis_cli']} lpush {view['seed_key']} URL"


class Command(CrawlCommand):
    """Prints the state of a spider's crawls."""

    summary = "Show how a crawl is going"

    async def _view(self, crawl: Crawl) -> dict[str, Any]:
        view = await status_view(crawl) | await verdict_view(crawl)
        view["routes"] = await route_views(crawl)
        view["queues"] = await queue_views(self.settings, crawl)
        return view

    async def act(self, crawl: Crawl, args: list[str], opts: argparse.Namespace) -> None:
        view = await self._view(crawl)
        view["beside"] = [await self._view(one) for one in await crawls_beside(crawl)]
        lines = list(_lines(view))
        for other in view["beside"]:
            lines += ["", *_lines(other)]
        if (names := await crawl_names(crawl.redis)) and crawl.name not in names:
            lines.append(f"Crawls in this Redis: {', '.join(names)}")
        show(opts, view, *lines)
