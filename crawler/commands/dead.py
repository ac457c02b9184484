"""``fleet dead list|show|replay|purge SPIDER [URL]``"""

import argparse
import json
import os
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from crawler.brokers.operations import DeadLetters
from crawler.cli.crawl_command import CrawlCommand, add_yes_option, confirm, history_lines, show
from crawler.cli.worker_command import replay_worker
from crawler.config.fleet import crawl_name, host_name
from crawler.config.options import parse_duration
from crawler.errors import ConfigError
from crawler.frontier import dead
from crawler.frontier.crawl import Crawl
from crawler.frontier.views import letter_view

_ACTIONS = ("list", "show", "replay", "purge")


class _Letters(NamedTuple):
    """The selected letters, in Redis, as ``DeadLetters`` has those on a broker."""

    read: Callable[[], AsyncIterator[dict[str, Any]]]
    replay: Callable[[], Awaitable[int]]
    purge: Callable[[], Awaitable[int]]


class Command(CrawlCommand):
    """The command that lists, shows, replays and purges dead letters."""

    summary = "List, show, replay or purge a crawl's dead letters"
    positionals = ("|".join(_ACTIONS), "SPIDER", "[URL]")
    _worker: list[str] | None = None

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add("--class", dest="failures", metavar="A,B", help="only these failure classes")
        add("--host", help="only this host, or this domain's hosts")
        add("--older-than", metavar="AGE", help="only those that died before, such as 7d")
        add("--newer-than", metavar="AGE", help="only those that died within, such as 2h")
        add("--from", dest="broker", metavar="URL", help="those of this broker, not of Redis")
        add("--now", action="store_true", help="with replay: run only those jobs, and exit")
        add_yes_option(parser)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        super().run(args, opts)
        if self._worker:
            # In this process, so that signals, the terminal and the exit code are the worker's own.
            sys.stdout.flush()
            os.execv(self._worker[0], self._worker)

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        if args[0] not in _ACTIONS:
            raise ConfigError(f"Unknown action {args[0]!r}. Expected: dead {self.syntax()}")
        if opts.now and (args[0] != "replay" or opts.broker):
            raise ConfigError("--now goes with replay, and with the dead letters in Redis.")
        if not opts.broker:
            return await super().execute(args, opts)
        name = crawl_name(self.settings, args[1])
        selection = _selection(args, opts, time.time())
        await _do(args[0], name, DeadLetters(opts.broker, name, selection, self.settings), opts)

    async def act(self, crawl: Crawl, args: list[str], opts: argparse.Namespace) -> None:
        await crawl.figures()  # Sets the clock by Redis's.
        which = (crawl, _selection(args, opts, crawl.redis.now()))
        if opts.now:
            return await self._replay_now(*which, args[1], opts)
        letters = _Letters(
            lambda: (letter_view(one, args[0] == "show") async for one in dead.read(*which)),
            partial(dead.replay, *which),
            partial(dead.purge, *which),
        )
        await _do(args[0], crawl.name, letters, opts)

    async def _replay_now(
        self, crawl: Crawl, selection: dead.Selection, spider: str, opts: argparse.Namespace
    ) -> None:
        worker = await replay_worker(crawl, spider, self.settings, opts)
        count = await dead.replay(crawl, selection)
        show(opts, {"replayed": count}, f"Queued {count:,} again.")
        if not await crawl.is_drained():
            self._worker = worker


def _selection(args: list[str], opts: argparse.Namespace, now: float) -> dead.Selection:
    newer = parse_duration(opts.newer_than, "--newer-than") if opts.newer_than else float("inf")
    return dead.Selection(
        failures=tuple(filter(None, (opts.failures or "").replace(" ", "").split(","))),
        host=host_name(opts.host, "--host") if opts.host else "",
        url=args[2] if len(args) > 2 else "",
        died_after=now - newer,
        # Also keeps a replay from taking a job again that dies while it runs.
        died_before=now - parse_duration(opts.older_than or 0, "--older-than"),
    )


async def _do(
    action: str, crawl: str, letters: _Letters | DeadLetters, opts: argparse.Namespace
) -> None:
    if action == "replay":
        count = await letters.replay()
        text = f"Queued {count:,} again. They run in the current or the next run, or with --now."
        return show(opts, {"replayed": count}, text)
    count = 0
    async for view in letters.read():
        count += 1
        if action != "purge":
            show(opts, view, *_lines(view, whole=action == "show"))
    if action == "purge":
        if count:
            confirm(opts, f"Delete {count:,} dead letters of {crawl} for good?")
            count = await letters.purge()
        show(opts, {"purged": count}, f"Deleted {count:,} dead letters.")
    elif not count and not opts.json:
        print(f"{crawl} has no such dead letters.", file=sys.stderr)


def _lines(view: dict[str, Any], whole: bool) -> list[str]:
    lines = ["{at}  {failure:<14} {attempts} attempts  {url}  {detail}".format(**view)]
    if whole:
        lines += history_lines(view)
        lines += [f"  {name}: {json.dumps(part)}" for name, part in view.get("request", {}).items()]
    return lines
