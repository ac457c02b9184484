import scrapy
from scrapy_playwright.page import PageMethod


async def mark(page, request):
    await page.add_init_script("window.marked = 'yes'")


async def remember(page, value):
    await page.evaluate("v => localStorage.setItem('kept', v)", value)


class Stock(scrapy.Spider):
    name = "stock"
    custom_settings = {
        "DOWNLOAD_HANDLERS": dict.fromkeys(
            ["http", "https"], "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"
        )
    }

    def meta(self, user, **more):
        return {"playwright": True, "user": user, self.settings["APART_BY"]: user} | more

    async def start(self):
        for user in ("ann", "bob"):
            steps = {"a": PageMethod(remember, user), "b": PageMethod("evaluate", "marked")}
            meta = self.meta(
                user,
                playwright_page_methods=steps,
                playwright_include_page=True,
                playwright_page_init_callback=mark,
                playwright_context_kwargs={"locale": "nb-NO"},
            )
            url = self.settings["SHOP"] + "/login"
            yield scrapy.Request(url, self.log_in, meta=meta, dont_filter=True)

    async def log_in(self, response):
        page, user = response.meta["playwright_page"], response.meta["user"]
        assert response.meta["playwright_page_methods"]["b"].result == "yes"
        await page.evaluate(
            """user => {
            document.forms[0].insertAdjacentHTML("beforeend", `<input name=user value=${user}>`)
            document.forms[0].submit()}""",
            user,
        )
        await page.wait_for_url("**/confirm")
        await page.close()
        step = PageMethod("evaluate", "[localStorage.kept, navigator.language]")
        meta = self.meta(user, playwright_page_methods=[step])
        yield response.follow("/account", self.account, meta=meta, dont_filter=True)

    def account(self, response):
        kept = response.meta["playwright_page_methods"][0].result
        yield {"url": response.url, "user": response.css("h1::text").get(), "kept": kept}
        if self.settings["APART_BY"] == "session_key":
            yield response.follow("/orders/0", self.order)

    def order(self, response):
        assert "playwright" not in response.flags
        yield {"url": response.url, "user": response.css("h1::text").get(), "kept": None}
