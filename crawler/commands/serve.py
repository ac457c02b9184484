"""``fleet serve [SPIDER]``"""

import argparse

from scrapy.utils.log import configure_logging

from crawler.addon import set_log_format
from crawler.cli.command import FleetCommand
from crawler.config.fleet import redis_address
from crawler.config.table import LAST_PORT, FleetSettings
from crawler.errors import ConfigError
from crawler.frontier.connection import connected


class Command(FleetCommand):
    """The command that serves the dashboard and the fleet's metrics."""

    summary = "Serve the dashboard and the whole fleet's metrics"
    positionals = ("[SPIDER]",)

    def long_desc(self) -> str:
        return (
            f"{self.short_desc()}. It shows this project's spiders and every crawl that has run. "
            "SPIDER adds one that has not."
        )

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--port", type=int, default=9400, help="default: %(default)s")
        parser.add_argument(
            "--host",
            action="store",
            default="127.0.0.1",
            help="the address to listen on; any but loopback needs FLEET_SERVE_TOKEN",
        )

    async def execute(self, args: list[str], opts: argparse.Namespace) -> None:
        # Scrapy imports every command at each start, and a worker needs none of this.
        from crawler.observe.server.access import checked_token
        from crawler.observe.server.app import serve
        from crawler.observe.server.monitor import Monitor

        if not 0 <= opts.port <= LAST_PORT:
            raise ConfigError(f"--port is {opts.port}. Give a port, or 0 for any free one.")
        host = opts.host.strip("[]")
        values = FleetSettings(self.settings)
        token = checked_token(values.FLEET_SERVE_TOKEN, host)
        if values.FLEET_LOG_FORMAT == "json":
            set_log_format(self.settings)
        if self.settings["LOG_LEVEL"] == "DEBUG" and not self.settings.getpriority("LOG_LEVEL"):
            self.settings.set("LOG_LEVEL", "INFO")
        configure_logging(self.settings)
        async with connected(redis_address(self.settings)) as redis:
            await serve(Monitor(redis, self.settings, args), host, opts.port, token)
