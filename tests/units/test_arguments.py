"""A spider adopts its run's arguments."""

from scrapy import Spider
from scrapy.spiders import CrawlSpider, Rule
from scrapy.utils.test import get_crawler

from crawler.frontier.runs import Run
from crawler.runs.arguments import SpiderArguments


class Client:
    def __init__(self, topic=None):
        self.topic, self.token = topic, None


class Shop(CrawlSpider):
    name = "shop"
    rules = (Rule(callback="parse_page"),)

    def __init__(self, topic="all", api_key=None, region=None, **kwargs):
        super().__init__(**kwargs)
        self.topic, self.api_key, self.region = topic, api_key, region
        self.headers = {"Topic": topic}
        self.client, self.search = Client(), Client(topic)
        self.gathered = []

    @classmethod
    def from_crawler(cls, crawler, **kwargs):
        spider = super().from_crawler(crawler, region="north", **kwargs)
        spider.api_key = spider.headers["Key"] = spider.search.token = "secret"
        spider.client = Client("own")
        return spider

    def parse_page(self, response):
        yield {}


def made(kind, **passed):
    crawler = get_crawler(kind, {"TWISTED_REACTOR_ENABLED": False})
    spider = kind.from_crawler(crawler, **passed)
    arguments = SpiderArguments(spider, passed)
    return spider, lambda **resolved: arguments.adopt(Run(id=1, resolved=resolved))


def test_what_from_crawler_set_is_kept():
    spider, adopt = made(Shop)
    adopt(topic="tea")
    assert (spider.topic, spider.api_key, spider.region) == ("tea", "secret", "north")
    assert spider.headers == {"Topic": "tea", "Key": "secret"}
    assert (spider.search.topic, spider.search.token) == ("tea", "secret")
    assert spider.client.topic == "own"
    assert spider._rules[0].callback.__self__ is spider


def test_an_argument_of_the_run_wins_for_that_run_alone():
    spider, adopt = made(Shop)
    adopt(api_key="the run's")
    assert spider.api_key == "the run's"
    spider.gathered.append("a link")
    adopt(topic="milk")
    assert (spider.topic, spider.api_key, spider.gathered) == ("milk", "secret", [])


def test_an_argument_of_the_last_run_does_not_linger():
    class Plain(Spider):
        name = "plain"

    spider, adopt = made(Plain)
    adopt(topic="tea")
    adopt(shop="north")
    assert spider.shop == "north" and not hasattr(spider, "topic")
