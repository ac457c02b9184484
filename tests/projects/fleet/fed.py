from scrapy_redis.spiders import RedisSpider


class Fed(RedisSpider):
    name = "fed"
    redis_key = "jobs:%(name)s"

    def parse(self, response):
        yield {"url": response.url}
        for n, link in enumerate(response.css("a")):
            yield response.follow(link, priority=self.settings.getint("STEP") * n)
