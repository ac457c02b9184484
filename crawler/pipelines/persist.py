"""Writes an item's record to every store."""

from typing import Any

from crawler.pipelines.base import RecordPipeline
from crawler.pipelines.dedupe import drop_if_repeat


class Persist(RecordPipeline):
    """The pipeline that returns an item once its record is durable, however long that takes."""

    async def process_item(self, item: Any) -> Any:
        record = await self.record_of(item)
        result = await self.writer.write(record)
        drop_if_repeat(record, result, self.stats)
        self.stats.inc_value("fleet/stored")
        self.stats.inc_value(f"fleet/stored/{result}")
        return item
