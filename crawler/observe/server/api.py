"""What the dashboard's page asks of Redis. Scripts use the commands' ``--json`` instead."""

import asyncio
import logging
from typing import Any

from aiohttp import web

from crawler.errors import ConfigError, FleetError
from crawler.frontier import dead, pausing
from crawler.frontier.hosts import HostReport, Hosts
from crawler.frontier.inspector import Inspector
from crawler.frontier.keys import ALL_HOSTS
from crawler.frontier.views import host_view, letter_view
from crawler.observe.server.cached_read import CachedRead
from crawler.observe.server.calendar import MOST_DAYS_SHOWN
from crawler.observe.server.crawl_reader import CrawlReader, Snapshot, broker_backlog
from crawler.observe.server.health import health
from crawler.observe.server.letters import evidence_pointer, evidence_view, newest_letters
from crawler.observe.server.monitor import Monitor
from crawler.observe.server.questions import number, reader_for, text
from crawler.observe.server.suggestions import crawl_command, spider_views
from crawler.observe.why import add_records, check_question, why_view
from crawler.runs.report import read_runs, start_failure

logger = logging.getLogger(__name__)

LETTERS_SHOWN, _MOST_LETTERS = 50, 1000
_HOSTS_SHOWN = 30
_PATIENCE = 5


def _crawl_view(reader: CrawlReader, snapshot: Snapshot) -> dict[str, Any]:
    load, status, run = snapshot.load, snapshot.status, snapshot.run
    backlog = broker_backlog(snapshot.queues)
    waiting = snapshot.figures.open + status["seeds"] + backlog
    reasons = list(status["reasons"])
    if run.state == "running" and run.start_error:
        reasons.append(start_failure(run.start_error))
    view = status | {
        "waiting": waiting,
        "spider": reader.spider,
        "start": run.start,
        "command": crawl_command(reader.spider, run.given or {}, reader.crawl.name),
        "run_verdict": status["verdict"],
        "run_reasons": reasons,
        # A letter that was replayed and died again leaves the count of letters as it was.
        "deaths": snapshot.figures.tally["dead"],
        "records": snapshot.figures.tally["records"],
        "ready": load.ready.total(),
        "open_breakers": load.breakers,
        "dead_by_failure": snapshot.dead.failures.most_common(),
        "history": reader.history.view(
            waiting, status["wait_seconds"], bool(status["hosts_in_trouble"])
        ),
        "days": snapshot.days[-MOST_DAYS_SHOWN:],
        "routes": snapshot.routes,
        "queues": snapshot.queues,
        "broker_backlog": backlog,
        "errors": snapshot.errors,
    }
    return view | {"verdict": health(view)._asdict()}


class Api:
    """The handlers of the dashboard's JSON routes."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._surveys: dict[str, CachedRead[list[HostReport]]] = {}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/crawls", self._crawls),
            web.get("/api/hosts", self._hosts),
            web.get("/api/runs", self._runs),
            web.get("/api/dead", self._dead),
            web.get("/api/evidence", self._evidence),
            web.get("/api/why", self._why),
            web.post("/api/{action:pause|resume|replay}", self._act),
        ]

    async def _crawls(self, request: web.Request) -> web.Response:
        snapshots = await self._monitor.ask(self._monitor.snapshots)
        views = [_crawl_view(reader, snapshot) for reader, snapshot in snapshots]
        shown = [
            view
            for view in views
            if view["run_id"] or view["waiting"] or view["dead"] or view["paused"]
        ]
        return web.json_response({"crawls": shown, "spiders": spider_views(self._monitor.spiders)})

    async def _hosts(self, request: web.Request) -> web.Response:
        """Each ``keep`` is a row under the operator's pointer, which stays with or without jobs."""
        reader = await reader_for(self._monitor, request.query)
        hosts, kept = Hosts(reader.crawl), request.query.getall("keep", [])[: 2 * _HOSTS_SHOWN]
        if name := text(request.query, "name", "").strip():
            found = await self._monitor.ask(lambda: hosts.matching(name.lower(), _HOSTS_SHOWN + 1))
        else:
            found = await self._survey(reader)
        # By name, since any figure would reorder the rows at each look.
        found = sorted(found, key=lambda one: (one.host != name, not one.in_trouble, one.host))
        shown = found[:_HOSTS_SHOWN]
        if missing := set(kept) - {one.host for one in shown}:
            shown += await self._monitor.ask(lambda: hosts.named(missing))
        reply = {"hosts": list(map(host_view, shown)), "more": len(found) > _HOSTS_SHOWN}
        return web.json_response(reply)

    async def _survey(self, reader: CrawlReader) -> list[HostReport]:
        crawl = reader.crawl
        survey = self._surveys.setdefault(
            crawl.name, CachedRead("the hosts", lambda: self._monitor.ask(Hosts(crawl).survey))
        )
        if (hosts := await survey.get(_PATIENCE)) is None:
            raise FleetError(survey.error or f"Redis at {crawl.redis.address} is slow.")
        return hosts

    async def _runs(self, request: web.Request) -> web.Response:
        crawl = (await reader_for(self._monitor, request.query)).crawl
        runs = await self._monitor.ask(lambda: read_runs(crawl))
        return web.json_response({"runs": [run | {"stats": None} for run in runs]})

    async def _dead(self, request: web.Request) -> web.Response:
        crawl = (await reader_for(self._monitor, request.query)).crawl
        failure = text(request.query, "failure")
        count = min(max(number(request.query, "count", LETTERS_SHOWN), 1), _MOST_LETTERS)
        found = await crawl.redis.persist(lambda: newest_letters(crawl, failure, count))
        return web.json_response({"letters": list(map(letter_view, found))})

    async def _evidence(self, request: web.Request) -> web.Response:
        reader = await reader_for(self._monitor, request.query)
        which = text(request.query, "letter"), number(request.query, "attempt")
        pointer = await self._monitor.ask(lambda: evidence_pointer(reader.crawl, *which))
        view = await asyncio.to_thread(evidence_view, reader.settings, reader.spider, pointer)
        return web.json_response(view)

    async def _why(self, request: web.Request) -> web.Response:
        reader = await reader_for(self._monitor, request.query)
        url = text(request.query, "url").strip()
        check_question(url)
        view = await reader.crawl.redis.persist(lambda: why_view(reader.crawl, url))
        try:
            await add_records(view, reader.settings, reader.spider)
        except FleetError as error:
            view["store_error"] = str(error)
        return web.json_response(view)

    async def _act(self, request: web.Request) -> web.Response:
        try:
            given = await request.json()
        except (ValueError, LookupError, RecursionError):
            given = None
        if not isinstance(given, dict):
            raise ConfigError('Send a JSON object, such as {"crawl": "news"}.')
        reader, action = await reader_for(self._monitor, given), request.match_info["action"]
        known = {"crawl", "failure", "url"} if action == "replay" else {"crawl", "host"}
        # A misspelt filter must not widen the action to the whole crawl.
        if unknown := sorted(given.keys() - known):
            raise ConfigError(f"{action} takes {', '.join(sorted(known))}, not {unknown[0]!r}.")
        if blank := [name for name in given if text(given, name).isspace()]:
            raise ConfigError(f"{blank[0]!r} is blank. Give it a value, or leave it out.")
        result = await reader.crawl.redis.persist(lambda: _perform(action, reader, given))
        logger.info("The dashboard at %s asked to %s %r.", request.remote, action, given)
        reader.expire()
        self._surveys.pop(reader.crawl.name, None)
        return web.json_response(result)


async def _perform(action: str, reader: CrawlReader, given: dict[str, Any]) -> dict[str, Any]:
    crawl = reader.crawl
    if action == "replay":
        await crawl.figures()  # Sets the clock by Redis's.
        selection = dead.Selection(
            failures=(text(given, "failure"),) if "failure" in given else (),
            url=text(given, "url", ""),
            # Keeps it from taking a job again that dies while it runs.
            died_before=crawl.redis.now(),
        )
        replayed = await dead.replay(crawl, selection)
        return {"replayed": replayed, "workers": len(await Inspector(crawl).workers())}
    switch = pausing.pause if action == "pause" else pausing.resume
    await switch(crawl, text(given, "host", ALL_HOSTS))
    return {"paused": action == "pause"}
