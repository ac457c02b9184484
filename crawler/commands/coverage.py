"""``fleet coverage SPIDER``"""

import argparse
import json
from dataclasses import asdict
from typing import Any

from scrapy.spiderloader import get_spider_loader
from scrapy.utils.conf import arglist_to_dict

from crawler.cli.command import FleetCommand
from crawler.cli.run_choice import add_arguments_option
from crawler.errors import ConfigError
from crawler.runs.planners import planner, plans_by_day
from crawler.stores import open_store

_REASONS = {
    "no_records": "crawl: no records",
    "unfinished": "crawl: no finished crawl of the whole day",
    "below_threshold": "crawl: below the threshold",
    None: "leave",
}


class Command(FleetCommand):
    """The command that shows each day's records against its threshold."""

    summary = "Show each day's records against its threshold, and what the next run would do"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add_arguments_option(parser, "a spider argument, as for crawl (may be repeated)")
        parser.add_argument("--json", action="store_true", help="print one JSON object a line")

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        spider = self._spider(args[0], opts.arguments)
        async with open_store(self.settings) as store:
            rows = await spider.coverage(store)
        if opts.json:
            for row in rows:
                print(json.dumps(asdict(row) | {"crawl": row.reason is not None}, default=str))
            return
        width = max(len("section"), *(len(row.section) for row in rows))
        print(f"{'day':14}  {'section':{width}}  records  threshold  next run")
        for row in rows:
            print(
                f"{row.day:%Y-%m-%d %a}  {row.section:{width}}  {row.records:7}  "
                f"{row.threshold:9}  {_REASONS[row.reason]}"
            )
        days, work = {row.day for row in rows}, {row.day for row in rows if row.reason}
        print(f"The next run would crawl {len(work)} of {len(days)} days.")

    def _spider(self, name: str, arguments: list[str]) -> Any:
        loader = get_spider_loader(self.settings)
        planners = [each for each in loader.list() if plans_by_day(loader.load(each))]
        if name not in planners:
            raise ConfigError(
                f"{name!r} is not a spider that plans by day. "
                f"Those that do: {', '.join(planners) or 'none in this project'}."
            )
        if malformed := [argument for argument in arguments if "=" not in argument]:
            raise ConfigError(f"-a {malformed[0]} has no value. Write -a NAME=VALUE.")
        return planner(loader.load(name), self.settings, arglist_to_dict(arguments))
