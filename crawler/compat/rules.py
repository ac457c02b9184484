"""The inside of Scrapy's ``CrawlSpider``. ``check.py`` lists its names."""

from collections.abc import Sequence

from scrapy import Request
from scrapy.spiders import CrawlSpider, Rule


def compiled_rules(spider: CrawlSpider) -> Sequence[Rule]:
    """The rules that ``meta["rule"]`` is an index of, with methods in place of their names."""
    return getattr(spider, "_rules", ())


def goes_by_rule(request: Request, spider: CrawlSpider) -> bool:
    """Whether its callback or errback is the one that looks its rule up."""
    return request.callback == spider._callback or request.errback == spider._errback
