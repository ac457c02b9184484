"""A name in public_names.txt is a promise. To add new ones, and never remove any:

ADD_PUBLIC_NAMES=1 scripts/test tests/release/test_names.py
"""

import argparse
import os
import re
import tomllib
import urllib.request
from contextlib import suppress
from pathlib import Path

from scrapy.cmdline import _get_commands_from_module
from scrapy.commands import ScrapyCommand
from scrapy.settings import Settings
from scrapy.spiderloader import SpiderLoader
from scrapy.utils.misc import load_object, walk_modules_iter

import crawler
from crawler.config.table import NAMES, SHARED_NAMES
from crawler.observe.server.app import build_app
from crawler.observe.server.metrics import FleetMetrics
from crawler.policy.failures import FIXED_OUTCOMES, OUTCOMES
from crawler.policy.seeds import ENVELOPE
from crawler.stores.urls import SCHEMES
from tests.support.servers import CHECKOUT, free_port
from tests.support.wait import wait_for

LIST = Path(__file__).with_name("public_names.txt")


def imports(listed):
    yield from (f"import crawler.{name}" for name in crawler.__all__)
    for module in walk_modules_iter("pipelines"):
        yield from (f"import {module.__name__}.{name}" for name in getattr(module, "__all__", ()))
    # Those that only the docs offer are listed by hand.
    for line in listed:
        if line.startswith("import "):
            with suppress(ImportError, NameError):
                load_object(line.removeprefix("import "))
                yield line


def arguments(command, add_options):
    command.settings = Settings()
    add_options(command, parser := argparse.ArgumentParser())
    for action in parser._actions:
        for flag in () if action.help == argparse.SUPPRESS else action.option_strings:
            yield flag
            yield from (f"{flag}={choice}" for choice in action.choices or ())


def commands():
    for name, command in _get_commands_from_module("crawler.commands", True).items():
        yield f"command {name}"
        scrapys = set(arguments(command, ScrapyCommand.add_options))
        own = set(arguments(command, type(command).add_options)) - scrapys
        yield from (f"flag {name} {flag}" for flag in own)


def spiders():
    loader = SpiderLoader(Settings({"SPIDER_MODULES": ["spiders"]}))
    for name in loader.list():
        yield from (f"spider {name} -a {given}" for given in loader.load(name).argument_names)


def routes():
    for route in build_app(None, "").router.routes():
        if route.method != "HEAD" and not route.resource.canonical.startswith("/static/"):
            yield f"route {route.method} {route.resource.canonical}"


def metrics(fleet):
    for family in FleetMetrics([]).collect():
        yield f"metric {family.name}{'_total' * (family.type == 'counter')}"
    port = free_port()
    fleet.start_worker(FLEET_ROLE="work", FLEET_STORE="sqlite:///", FLEET_METRICS_PORT=port)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape():
        with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/metrics") as response:
            return re.findall(r"# TYPE (fleet_\w+)", response.read().decode())

    yield from (f"metric {name}" for name in wait_for(scrape))


def test_no_public_name_comes_or_goes_unnoticed(fleet):
    listed = set(LIST.read_text().splitlines())
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    found = {*imports(listed), *commands(), *spiders(), *routes(), *metrics(fleet)}
    for kind, names in {
        "setting": NAMES | SHARED_NAMES,
        "failure": OUTCOMES | FIXED_OUTCOMES,
        "seed-field": ENVELOPE,
        "store": SCHEMES,
        "extra": project["optional-dependencies"],
    }.items():
        found |= {f"{kind} {name}" for name in names}
    if os.environ.get("ADD_PUBLIC_NAMES"):
        listed |= found
        LIST.write_text("".join(f"{line}\n" for line in sorted(listed)))
    assert not listed - found, "A released name must keep working."
    assert not found - listed, __doc__
