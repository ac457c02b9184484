"""Makes the requests of project/requests.txt, whose meta may list page methods as ``steps``."""

import ast
from pathlib import Path

import scrapy
from playwright.async_api import Error, TimeoutError
from scrapy_playwright.page import PageMethod


async def add_header(*, playwright_request, **_):
    return await playwright_request.all_headers() | {"x-added": "by the project"}


class Driving(scrapy.Spider):
    name = "driving"

    async def start(self):
        for options in ast.literal_eval(Path("project/requests.txt").read_text()):
            meta = options.setdefault("meta", {})
            if steps := meta.pop("steps", None):
                meta["playwright_page_methods"] = [PageMethod(name, **kw) for name, kw in steps]
            yield scrapy.Request(**options, errback=self.failed, dont_filter=True)

    def parse(self, response):
        yield {
            "case": response.meta["case"],
            "status": response.status,
            "text": " ".join(response.css("p::text").getall())[:40].strip() or response.text,
            "name": response.headers.get("X-Name", b"").decode(),
            "sent": dict(response.request.headers.to_unicode_dict()),
        }

    def failed(self, failure):
        kind = failure.check(TimeoutError, Error)
        case = failure.request.meta["case"]
        yield {"case": case, "playwrights": kind and kind.__name__, "error": str(failure.value)}
