from scrapy.exceptions import CloseSpider

from tests.projects.fleet.with_errback import Own


class Banned(Own):
    name = "own"

    async def parse(self, response):
        yield {"url": response.url, "status": response.status}
        raise CloseSpider("banned")
