import os

import scrapy


class Dies(scrapy.Spider):
    name = "dies"

    def make_request_from_data(self, data):
        if data.endswith(b"/9") and not os.path.exists("died"):
            open("died", "w").close()
            os._exit(9)
        return scrapy.Request(data.decode(), dont_filter=True)

    def parse(self, response):
        pass
