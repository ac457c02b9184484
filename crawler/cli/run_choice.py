"""Which of a store's runs a command is about."""

import argparse
import sys
from collections.abc import Sequence

from scrapy.utils.conf import arglist_to_dict

from crawler.errors import ConfigError, FleetError
from crawler.stores.base import Store
from crawler.stores.history import StoredRun
from crawler.stores.runs import list_runs


def add_arguments_option(
    parser: argparse.ArgumentParser,
    text: str = "choose among the runs that had this spider argument",
) -> None:
    parser.add_argument(
        "-a", dest="arguments", action="append", default=[], metavar="NAME=VALUE", help=text
    )


async def matching_runs(store: Store, spider: str, arguments: list[str]) -> list[StoredRun]:
    """The runs with these ``-a`` arguments and any ``FLEET_CRAWL``, oldest first. Never none."""
    try:
        wanted = arglist_to_dict(arguments)
    except ValueError:
        raise ConfigError("-a takes a spider argument as NAME=VALUE, such as shop=north.") from None
    runs = await list_runs(store, spider)
    if not runs:
        raise FleetError(
            f"{store.description} knows no run of {spider}. Check the name and FLEET_STORE, "
            "or crawl first."
        )
    matching = [
        run
        for run in runs
        if store.crawl in {"", run.crawl or spider}
        and all(str(run.arguments.get(name)) == value for name, value in wanted.items())
    ]
    if not matching:
        raise ConfigError(
            f"No run of {spider} has these arguments and this FLEET_CRAWL. "
            f"Its latest had: {_series(runs)}."
        )
    return matching


def choose_run(runs: Sequence[StoredRun], given: str, option: str) -> StoredRun:
    """The run that a user means by a number or ``last``. Warns of what may surprise them."""
    is_last = given.lower() == "last"
    run = next((run for run in reversed(runs) if is_last or given == str(run.id)), None)
    if run is None:
        latest = ", ".join(str(run.id) for run in reversed(runs[-5:]))
        raise ConfigError(
            f"{option} is {given!r}, which is no run that the store keeps. "
            f"Give `last` or a number from `fleet runs`, such as: {latest}"
        )
    if is_last and (others := [other for other in runs if other.series != run.series]):
        print(
            f"The last run had {describe_series(run)}. Others had: {_series(others)}. "
            "Choose with -a.",
            file=sys.stderr,
        )
    if run.counts is None:
        print(f"Run {run.id} has not ended, so this is what it has found so far.", file=sys.stderr)
    return run


def describe_series(run: StoredRun) -> str:
    parts = [f"-a {name}={value}" for name, value in run.arguments.items()]
    parts += [f"-s FLEET_CRAWL={run.crawl}"] if run.crawl else []
    return " ".join(parts) or "no arguments"


def _series(runs: Sequence[StoredRun]) -> str:
    return "; ".join(list(dict.fromkeys(map(describe_series, reversed(runs))))[:5])
