import os
from urllib.parse import urlencode

import scrapy


class Shopper(scrapy.Spider):
    name = "shopper"

    def log_in(self, user):
        meta = {"user": user}
        if key := self.settings.get("KEY_NAME"):
            meta[key] = user
        url = self.settings["SHOP"] + "/login"
        return scrapy.Request(url, self.form, meta=meta, dont_filter=True)

    async def start(self):
        for user in self.settings.getlist("USERS"):
            yield self.log_in(user)

    def passed_on(self, response):
        meta = {n: response.meta[n] for n in ("user", "cookiejar") if n in response.meta}
        # With POOLS, each step of a flow is taken by another worker than the one before.
        if self.settings.getbool("POOLS"):
            meta["fleet_pool"] = "b" if "a" in self.settings.getlist("FLEET_POOLS") else "a"
        return meta

    def form(self, response):
        meta, token = self.passed_on(response), response.css("input").attrib["value"]
        body = urlencode({"user": meta["user"], "token": token})
        yield scrapy.Request(response.url, self.page, "POST", body=body, meta=meta)

    def page(self, response):
        meta = self.passed_on(response)
        if user := response.css("h1::text").get():
            yield {"url": response.url, "user": user, "asked": meta["user"], "by": os.getpid()}
        yield from response.follow_all(css="a", callback=self.page, meta=meta)
