"""Crawls ``URLS`` with bounds far below their count, and reports what its worker still keeps."""

import gc

import scrapy
from scrapy.robotstxt import RobotParser

from crawler.compat import slots
from crawler.download_state import RobotsRequest
from crawler.sessions import common_jars
from crawler.sessions.jar import Jar


class ManyHosts(scrapy.Spider):
    name = "many_hosts"

    async def start(self):
        slots.MOST_SLOTS, common_jars.MOST_COOKIES = 5, 10
        gc.disable()
        for url in self.settings["URLS"]:
            yield scrapy.Request(url)

    def parse(self, response):
        yield {"url": response.url}

    def closed(self, reason):
        gc.unfreeze()
        objects, keep = gc.get_objects(), self.crawler.stats.set_value
        keep("kept/slots", len(self.crawler.engine.downloader.slots))
        keep("kept/robots", sum(type(one) is RobotsRequest for one in objects))
        keep("kept/parsers", sum(RobotParser in type(one).__mro__ for one in objects))
        keep("kept/domains", sum(len(one._cookies) for one in objects if type(one) is Jar))
