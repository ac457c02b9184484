import scrapy


class Odd(scrapy.Spider):
    name = "odd"

    async def start(self):
        base = self.settings["START_URL"].removesuffix("/page/0")
        for path in ("/a%2Fb/%7Ex?q=%2F+%20&e=&z", "/é?x=[1]|2#part", "/a/../b//c", "?only"):
            yield scrapy.Request(base + path, headers={"X-Two": ["1", "2"], "X-U": "é"})
        yield scrapy.Request(base + "/post", method="POST", body=b"\x00")
        yield scrapy.Request(base + "/bare", method="POST")

    def parse(self, response):
        yield {"url": response.url, "long": len(response.headers["X-Long"])}
