import scrapy

from crawler.settings import BOT_NAME


class Theirs(scrapy.Spider):
    name = "theirs"

    async def start(self):
        yield {"bot": BOT_NAME}
