"""``fleet reset SPIDER``"""

import argparse
import uuid

from crawler.brokers.operations import purge_spill
from crawler.cli.crawl_command import CrawlCommand, add_yes_option, confirm, show
from crawler.errors import FleetError
from crawler.frontier.crawl import Crawl
from crawler.frontier.inspector import Inspector
from crawler.frontier.keys import seed_keys
from crawler.frontier.runs import Runs


class Command(CrawlCommand):
    """The command that forgets a crawl's jobs and seen set."""

    summary = "Forget a crawl's queue and seen set"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add_yes_option(parser)

    async def act(self, crawl: Crawl, args: list[str], opts: argparse.Namespace) -> None:
        refusal = FleetError(
            f"{crawl.name} has live workers, or is being reset. Stop them first. A worker that "
            "was killed counts until its lease ends (FLEET_LEASE_SECONDS)."
        )
        jobs, (seeds, _) = (await crawl.figures()).open, await crawl.count_seeds()
        if await Inspector(crawl).workers():
            raise refusal
        what = f"{jobs:,} jobs, {seeds:,} seeds and the seen set of {crawl.name}"
        confirm(opts, f"Forget {what}? Records, dead letters and past runs stay.")
        if not await Runs(crawl, uuid.uuid4().hex).reset():
            raise refusal
        await crawl.redis.client.unlink(*seed_keys(crawl.seed_key))
        if spilled := await purge_spill(self.settings, crawl.name):
            jobs, what = jobs + spilled, f"{what}, and {spilled:,} jobs on the broker"
        show(opts, {"jobs": jobs, "seeds": seeds}, f"Forgot {what}.")
