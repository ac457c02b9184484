"""``fleet demo``"""

import argparse
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from crawler.cli.command import FleetCommand
from crawler.errors import FleetError


class Command(FleetCommand):
    """The command that crawls a local news site, and kills a worker on the way."""

    summary = "Crawl a local news site with three workers, kill one, and check the result"
    positionals = ()

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        # Scrapy imports every command at each start, and no other needs a web server.
        from crawler.demo.show import Show, demo_site

        # Unwinding, unlike the default action, stops the workers and removes the folder.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        folder = Path(tempfile.mkdtemp(prefix="fleet-demo-"))
        with ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            try:
                await Show(demo_site(), folder).run()
            except FleetError as error:
                cleanup.pop_all()
                raise FleetError(
                    f"{error}\nThe workers' logs and the store are in {folder}."
                ) from None
