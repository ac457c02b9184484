import sys

import scrapy


class Modules(scrapy.Spider):
    name = "modules"

    async def start(self):
        yield {"modules": list(sys.modules)}
