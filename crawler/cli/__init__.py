"""``fleet``: ``scrapy`` plus this project's commands, in any project or in none."""

import os
import sys

from scrapy import cmdline
from scrapy.commands import ScrapyCommand
from scrapy.settings import BaseSettings
from scrapy.utils.conf import closest_scrapy_cfg
from scrapy.utils.project import ENVVAR


def main() -> None:
    if ENVVAR not in os.environ and not closest_scrapy_cfg():
        os.environ[ENVVAR] = "crawler.settings"
    stock = cmdline._get_commands_dict

    # COMMANDS_MODULE names only one module, which the project may need for its own commands.
    def commands(settings: BaseSettings, inproject: bool) -> dict[str, ScrapyCommand]:
        found = stock(settings, inproject)
        for name, ours in cmdline._get_commands_from_module("crawler.commands", inproject).items():
            if name not in found or type(found[name]).__module__.startswith("scrapy."):
                found[name] = ours
        return found

    cmdline._get_commands_dict = commands
    cmdline.execute(sys.argv)
