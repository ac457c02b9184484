"""``fleet why SPIDER URL``"""

import argparse
import sys

from crawler.cli.crawl_command import CrawlCommand, history_lines, show
from crawler.errors import ConfigError, StoreUnavailable
from crawler.frontier.crawl import Crawl
from crawler.observe.why import add_records, check_question, why_view

_STATES = {
    "queued": "is queued on {host}",
    "delayed": "waits until {due_at} for another try",
    "leased": "is leased to the worker {worker}",
    "skipped": "was skipped{when}: {reason}",
    "dead": "is a dead letter since {at}: {failure}, after {attempts} attempts",
    "following": "waits for the job that has the URL to which it was redirected",
    "purged": "failed as {failure}, and its dead letter was purged",
    "done": "is done",
    "unknown": "was not queued in the current or last run",
}


class Command(CrawlCommand):
    """The command that tells what became of a URL."""

    summary = "Tell what became of a URL"
    positionals = ("SPIDER", "URL")

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        check_question(args[1])
        await super().execute(args, opts)

    async def act(self, crawl: Crawl, args: list[str], opts: argparse.Namespace) -> None:
        view = await why_view(crawl, args[1])
        try:
            await add_records(view, self.settings, args[0])
        except (ConfigError, StoreUnavailable) as error:
            print(f"The store was not asked. {error}", file=sys.stderr)
        lines = []
        if "found_as" in view:
            lines.append(f"Found without its tracking parameters, as {view['found_as']}")
        for job in (view, *view.get("others", ())):
            when = f" at {job['at']}" if job.get("at") else ""
            lines.append(f"{view['url']} {_STATES[job['state']].format(**job, when=when)}.")
            lines += [f"  {cause}" for cause in job.get("held_by", ())]
            lines += history_lines(job)
            if job.get("spilled"):
                lines.append("  It waits in the spill queue until Redis has room.")
            if "redirected_to" in job:
                lines.append(f"  It was redirected to {job['redirected_to']}")
        lines += [f"  Stored under the key {key}" for key in view.get("records", ())]
        lines += [f"  Quarantined: {reason}" for reason in view.get("quarantined", ())]
        show(opts, view, *lines)
