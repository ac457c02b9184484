"""What the dashboard's page asks for. Scripts use the commands' ``--json`` instead."""

import logging
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from crawler.errors import ConfigError, FleetError
from crawler.frontier import dead, pausing
from crawler.frontier.keys import ALL_HOSTS
from crawler.frontier.views import letter_view
from crawler.observe.server.calendar import days_view
from crawler.observe.server.crawl_reader import CrawlReader, Snapshot, broker_backlog
from crawler.observe.server.health import health
from crawler.observe.server.monitor import Monitor
from crawler.observe.why import add_records, check_question, why_view

logger = logging.getLogger(__name__)

LETTERS_SHOWN = 50


def _crawl_view(reader: CrawlReader, snapshot: Snapshot) -> dict[str, Any]:
    load, status = snapshot.load, snapshot.status
    backlog = broker_backlog(snapshot.queues)
    waiting = snapshot.figures.open + status["seeds"] + backlog
    held_for = max((host["due_in"] for host in status["held_hosts"]), default=0)
    view = status | {
        "waiting": waiting,
        "spider": reader.spider,
        "start": snapshot.run.start,
        # A letter that was replayed is a waiting job again.
        "dead_in_run": min(snapshot.figures.tally["dead"], status["dead"]),
        "records": snapshot.figures.tally["records"],
        "ready": load.ready.total(),
        "open_breakers": load.breakers,
        "dead_by_failure": snapshot.dead.failures.most_common(),
        "history": reader.history.view(waiting, held_for),
        "days": days_view(snapshot.days),
        "routes": snapshot.routes,
        "queues": snapshot.queues,
        "broker_backlog": backlog,
        "errors": snapshot.errors,
    }
    return view | {"verdict": health(view)._asdict()}


def _text(given: Mapping[str, Any], name: str, default: str | None = None) -> str:
    value = given.get(name, default)
    if not isinstance(value, str) or (name in given and not value):
        raise ConfigError(f"Give {name!r} as text.")
    try:
        return value.encode().decode()
    except UnicodeError:
        raise ConfigError(f"{name!r} is not valid Unicode.") from None


class Api:
    """The handlers of the dashboard's JSON routes."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/crawls", self._crawls),
            web.get("/api/dead", self._dead),
            web.get("/api/why", self._why),
            web.post("/api/{action:pause|resume|replay}", self._act),
        ]

    async def _reader(self, given: Mapping[str, Any]) -> CrawlReader:
        name = _text(given, "crawl")
        if reader := await self._monitor.ask(lambda: self._monitor.find(name)):
            return reader
        raise web.HTTPNotFound(text=f"There is no crawl named {name!r}.")

    async def _crawls(self, request: web.Request) -> web.Response:
        snapshots = await self._monitor.ask(self._monitor.snapshots)
        views = [_crawl_view(reader, snapshot) for reader, snapshot in snapshots]
        shown = [v for v in views if v["run"] != "none" or v["waiting"] or v["dead"] or v["paused"]]
        return web.json_response({"crawls": shown})

    async def _dead(self, request: web.Request) -> web.Response:
        crawl = (await self._reader(request.query)).crawl
        selection = dead.Selection(failures=(_text(request.query, "failure"),))

        async def first_letters() -> list[dict[str, Any]]:
            letters = []
            async for letter in dead.read(crawl, selection):
                letters.append(letter_view(letter))
                if len(letters) == LETTERS_SHOWN:
                    break
            return sorted(letters, key=lambda letter: letter["at"], reverse=True)

        return web.json_response({"letters": await crawl.redis.persist(first_letters)})

    async def _why(self, request: web.Request) -> web.Response:
        reader, url = await self._reader(request.query), _text(request.query, "url").strip()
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
        reader, action = await self._reader(given), request.match_info["action"]
        known = {"crawl", "failure", "url"} if action == "replay" else {"crawl", "host"}
        # A misspelt filter must not widen the action to the whole crawl.
        if unknown := sorted(given.keys() - known):
            raise ConfigError(f"{action} takes {', '.join(sorted(known))}, not {unknown[0]!r}.")
        result = await reader.crawl.redis.persist(lambda: _perform(action, reader, given))
        logger.info("The dashboard at %s asked to %s %r.", request.remote, action, given)
        reader.expire()
        return web.json_response(result)


async def _perform(action: str, reader: CrawlReader, given: dict[str, Any]) -> dict[str, Any]:
    crawl = reader.crawl
    if action == "replay":
        await crawl.figures()  # Sets the clock by Redis's.
        selection = dead.Selection(
            failures=(_text(given, "failure"),) if "failure" in given else (),
            url=_text(given, "url", ""),
            # Keeps it from taking a job again that dies while it runs.
            died_before=crawl.redis.now(),
        )
        return {"replayed": await dead.replay(crawl, selection)}
    switch = pausing.pause if action == "pause" else pausing.resume
    await switch(crawl, _text(given, "host", ALL_HOSTS))
    return {"paused": action == "pause"}
