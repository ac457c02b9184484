import dataclasses
import decimal

import scrapy


@dataclasses.dataclass
class Notice:
    id: str
    text: str
    fee: decimal.Decimal = decimal.Decimal("1.50")


class Shout:
    def process_item(self, item):
        item.text = item.text.upper()
        return item


class Notices(scrapy.Spider):
    name = "notices"
    custom_settings = {"FLEET_SCHEMAS": {"notice": {"x-key": "id"}}}

    async def start(self):
        yield self.page(0)

    def page(self, number):
        url = f"{self.settings['START_URL']}?{number}"
        return scrapy.Request(url, cb_kwargs={"n": number}, meta={"schema_version": "notice"})

    async def parse(self, response, n):
        yield Notice("same", "OPEN")
        yield Notice("same", "OPEN")
        yield Notice("back", "SHUT" if n == 1 else "OPEN")
        yield Notice(f"own{n}", "quiet")
        if n < 2:
            yield self.page(n + 1)
