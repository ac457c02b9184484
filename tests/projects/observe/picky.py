import scrapy


class Picky(scrapy.Spider):
    name = "picky"

    def parse(self, response):
        if b"onerror" in response.body:
            raise ValueError(response.text)
        yield {"url": response.url}
