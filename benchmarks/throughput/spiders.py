"""The spider that every Scrapy contender runs, the same with the link helper, and as rules."""

import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

import crawler


class Plain(scrapy.Spider):
    name = "plain"

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link)


class WithHelper(Plain):
    name = "helper"

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
        yield from crawler.follow_new(response, response.css("a::attr(href)").getall())


class WithRules(CrawlSpider):
    name = "rules"
    rules = [Rule(LinkExtractor(), callback="parse_start_url", follow=True)]

    async def start(self):
        yield scrapy.Request(self.settings["START_URL"])

    def parse_start_url(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
