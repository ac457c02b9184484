from functools import partial

import scrapy

from crawler import follow_new


class Tricky(scrapy.Spider):
    name = "tricky"

    def follower(self, response):
        ways = {"follow_all": response.follow_all, "follow_new": partial(follow_new, response)}
        return ways[self.settings["FOLLOW"]]

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        follow = self.follower(response)
        yield from follow(["/page/1", "/page/1#top", "1", "/x/../page/1"], callback=self.deep)
        yield from follow(["/page/1"], callback=self.end, dont_filter=True)
        yield from follow(["/page/1"], callback=self.end, method="POST")

    def deep(self, response):
        # Refused for its depth at first, and so not known.
        follow = self.follower(response)
        yield from follow(["/page/2"], callback=self.end)
        yield from follow(["/page/2"], callback=self.end, meta={"depth_reset": True})

    def end(self, response):
        pass
