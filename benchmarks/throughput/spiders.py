"""The spider that every Scrapy contender runs, and the same with the link helper."""

import scrapy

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
