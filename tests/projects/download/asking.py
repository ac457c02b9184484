import ast
from pathlib import Path

import scrapy


class Asking(scrapy.Spider):
    name = "asking"

    async def start(self):
        for options in ast.literal_eval(Path("project/requests.txt").read_text()):
            yield scrapy.Request(**options, dont_filter=True)

    def parse(self, response):
        name = response.headers.get("X-Name", b"").decode("latin-1")
        item = {"url": response.url, "status": response.status, "name": name}
        yield item | {"rendered": "playwright" in response.flags}
