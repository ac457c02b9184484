import scrapy
from scrapy_redis.spiders import RedisSpider


class Seeded(RedisSpider):
    name = "seeded"

    def make_request_from_data(self, data):
        for name in ("a", "b"):
            url = f"{data.decode()}/{name}"
            yield scrapy.Request(url, lambda page, name=name: [{"url": page.url, "got": name}])
