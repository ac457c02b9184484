"""Visits ``URLS`` one by one, and ``ACCOUNT`` between them, with room for a few cookies."""

import scrapy

from crawler.sessions import common_jars


class SignedIn(scrapy.Spider):
    name = "signed_in"

    async def start(self):
        common_jars.MOST_COOKIES = 5
        yield scrapy.Request(self.settings["ACCOUNT"], self.account, cb_kwargs={"at": 0})

    def account(self, response, at):
        if at < len(urls := self.settings["URLS"]):
            yield scrapy.Request(urls[at], cb_kwargs={"at": at + 1})

    def parse(self, response, at):
        url = f"{self.settings['ACCOUNT']}/{at}"
        yield scrapy.Request(url, self.account, cb_kwargs={"at": at})
