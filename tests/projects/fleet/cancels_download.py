import asyncio

from tests.projects.fleet.with_errback import Own


class Cancelling(Own):
    name = "own"

    async def parse(self, response):
        yield {"url": response.url, "status": response.status}
        if response.url.endswith("/0"):
            slow = self.crawler.engine.download_async(response.follow("/slow"))
            try:
                await asyncio.wait_for(slow, 0.5)
            except TimeoutError:
                yield response.follow("/page/1")
