import scrapy

from crawler.stores import store_of


class Titles(scrapy.Spider):
    name = "titles"
    schema_version = "article-v1"

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.body = None

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        spider.body = "Text."
        return spider

    async def start(self):
        for n in range(6):
            yield scrapy.Request(
                self.settings["START_URL"].replace("page/0", f"page/{n}?api_key=sesame-query"),
                self.parse_story,
                cb_kwargs={"number": n},
                headers={"Authorization": "Bearer sesame-header"},
                cookies={"session": "sesame-cookie"},
                meta={"password": "sesame-meta"},
            )

    async def parse_story(self, response, number):
        await (await store_of(self.crawler)).put_notes(self.name, "read", {"by": "SELECTOR"})
        assert number != 5 or "SELECTOR" != "title", "a bug"
        yield {
            "id": str(number),
            "url": response.url.partition("?")[0],
            "title": response.xpath("string(//SELECTOR)").get(),
            "body": self.body,
            "section": getattr(self, "section", None),
        }
        yield response.follow("/page/19", self.ignore)

    def ignore(self, response):
        pass
