import asyncio
import json

from crawler.frontier.address import Address
from crawler.frontier.connection import connected
from crawler.frontier.crawl import Crawl
from crawler.runs.report import read_runs
from tests.projects import project_file

LISTED = project_file("runs/listed")
HOOK = "/hook/s3cr3t-in-the-path?key=s3cr3t-in-the-query"


def runs(fleet):
    """What ``fleet runs --json`` prints, without the cost of a command."""

    async def read():
        async with connected(Address.parse(fleet.settings["REDIS_URL"])) as redis:
            return await read_runs(Crawl(redis, fleet.name))

    return asyncio.run(read())


def listen(fleet, site, *answers):
    """Make the site a receiver of notices. Returns a function that gives those that came."""
    site.script(HOOK, *answers or [200])
    fleet.settings["FLEET_NOTIFY"] = site.url(HOOK, 9)
    return lambda: [json.loads(hit.body) for hit in site.hits(HOOK)]


def add_hooks(fleet):
    """Returns a function that gives the points of the ending that workers have passed."""
    fleet.write("project/hooks.py", project_file("runs/hooks"))
    fleet.settings["EXTENSIONS"] = {"project.hooks.Hooks": 0}
    return lambda: (fleet.directory / "points").read_text().split()


def pages(site):
    return [hit.path for hit in site.hits() if hit.path != HOOK]
