"""The insides of Scrapy's command line."""

from scrapy import cmdline
from scrapy.commands import ScrapyCommand, crawl
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings


def add_commands(module: str) -> None:
    """Offer a module's commands, which win over Scrapy's but not over the project's.

    COMMANDS_MODULE names only one module, which the project may need for its own commands.
    """
    stock = cmdline._get_commands_dict

    def commands(settings: BaseSettings, inproject: bool) -> dict[str, ScrapyCommand]:
        found = stock(settings, inproject)
        for name, ours in cmdline._get_commands_from_module(module, inproject).items():
            if name not in found or type(found[name]).__module__.startswith("scrapy."):
                found[name] = ours
        return found

    cmdline._get_commands_dict = commands


class CrawlCommand(crawl.Command):
    """``scrapy crawl``, which shows a subclass its crawler before it starts."""

    def crawler_created(self, crawler: Crawler) -> None:
        raise NotImplementedError

    def _create_crawler(self, spidercls: type | str) -> Crawler:
        crawler = super()._create_crawler(spidercls)
        self.crawler_created(crawler)
        return crawler
