import asyncio
import json

from itemadapter import ItemAdapter


class Append:
    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.delay = crawler.settings.getfloat("PIPELINE_DELAY")
        pipeline.file = open(crawler.settings["ITEMS_FILE"], "ab", buffering=0)  # noqa: SIM115
        return pipeline

    async def process_item(self, item):
        if self.delay:
            await asyncio.sleep(self.delay)
        self.file.write(json.dumps(ItemAdapter(item).asdict(), default=str).encode() + b"\n")
        return item
