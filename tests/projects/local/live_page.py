import scrapy
from scrapy_playwright.page import PageMethod

BROWSER = {"playwright": True, "playwright_include_page": True}


class LivePage(scrapy.Spider):
    name = "live_page"

    async def start(self):
        for name in ("a", "b"):
            yield scrapy.Request(f"{self.settings['SITE']}/{name}/", meta=BROWSER)

    async def parse(self, response):
        page = response.meta["playwright_page"]
        await page.evaluate("sessionStorage.first = location.pathname")
        # It needs a page of its own while this one stays open.
        step = PageMethod(lambda own: own.evaluate("sessionStorage.first || 'new'"))
        meta = {"playwright": True, "playwright_page_methods": [step], "page": page}
        yield response.follow("beside", self.beside, meta=meta)

    def beside(self, response):
        yield {"url": response.url, "got": response.meta["playwright_page_methods"][0].result}
        meta = BROWSER | {"playwright_page": response.meta["page"]}
        yield response.follow("last", self.last, meta=meta)

    async def last(self, response):
        page = response.meta["playwright_page"]
        yield {"url": page.url, "got": await page.evaluate("sessionStorage.first")}
        await page.close()
