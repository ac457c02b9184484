"""``fleet``: ``scrapy`` plus this project's commands, in any project or in none."""

import os
import sys

from scrapy import cmdline
from scrapy.utils.conf import closest_scrapy_cfg, init_env
from scrapy.utils.project import ENVVAR

from crawler.compat.check import check_library
from crawler.compat.commands import add_commands
from crawler.compat.name_clash import ADVICE, hidden_project, warn_of_hidden_code
from crawler.errors import ConfigError


def main() -> None:
    try:
        check_library("scrapy")
        _find_settings()
    except ConfigError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    add_commands("crawler.commands")
    cmdline.execute(sys.argv)


def _find_settings() -> None:
    if not (folder := os.path.dirname(closest_scrapy_cfg())):
        os.environ.setdefault(ENVVAR, "crawler.settings")
    init_env(os.environ.get("SCRAPY_PROJECT", "default"))
    if folder and hidden_project([folder]):
        raise ConfigError(ADVICE.format(os.path.join(folder, "crawler")))
    warn_of_hidden_code(sys.path)
