"""The command lines of the workers that ``--workers`` and ``dead replay --now`` start."""

import argparse
import os
import sys

from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader

from crawler.errors import ConfigError
from crawler.frontier.crawl import Crawl
from crawler.frontier.inspector import Inspector


def crawl_command(spider: str, opts: argparse.Namespace, *settings: str) -> list[str]:
    """The command line of a worker with this command's options, and then ``settings``."""
    # The current folder is importable in a worker only if it is here.
    python = [sys.executable] if sys.path[0] == os.getcwd() else [sys.executable, "-P"]
    command = [*python, "-m", "crawler.cli", "crawl", spider]
    command += [f"--set={setting}" for setting in (*opts.set, *settings)]
    command += [f"--{n}={getattr(opts, n)}" for n in ("logfile", "loglevel") if getattr(opts, n)]
    return command + (["--nolog"] if opts.nolog else [])


async def replay_worker(
    crawl: Crawl, named: str, settings: Settings, opts: argparse.Namespace
) -> list[str]:
    """The worker that runs only replayed jobs and their children. Raises if they are not alone."""
    run = await Inspector(crawl).run()
    if run.state == "running" and not run.replay:
        raise ConfigError(
            f"{crawl.name} has an unfinished run, whose jobs would be fetched too. Leave out "
            "--now, and the replayed jobs are part of that run. Nothing was replayed."
        )
    if (spider := run.spider or named) not in get_spider_loader(settings).list():
        raise ConfigError(
            f"--now runs the spider {spider}, which this project lacks. Run the command in its "
            "project, or leave out --now. Nothing was replayed."
        )
    return [*crawl_command(spider, opts, "FLEET_ROLE=all"), f"--run-replay={crawl.name}"]
