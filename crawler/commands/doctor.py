"""``fleet doctor``"""

import argparse

from crawler.cli.command import FleetCommand
from crawler.cli.crawl_command import show


class Command(FleetCommand):
    """The command that checks the settings and every server that they name."""

    summary = "Check the settings, Redis, stores, brokers, proxies and the browser"
    positionals = ()
    # They are among its findings.
    warns_of_misspellings = False

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--json", action="store_true", help="print JSON")

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        # Scrapy imports every command at each start.
        from crawler.cli.checkup import BROKEN, examine

        findings = await examine(self.settings)
        broken = sum(finding.state == BROKEN for finding in findings)
        show(
            opts,
            {"ok": not broken, "findings": [finding._asdict() for finding in findings]},
            *(f"{state:<8} {part:<9} {message}" for part, state, message in findings),
            f"{broken} of {len(findings)} checks failed." if broken else "Ready to crawl.",
        )
        self.exitcode = 1 if broken else 0
