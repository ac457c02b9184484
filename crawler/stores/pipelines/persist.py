"""Writes an item's record to every store."""

from typing import Any

from crawler.stores.pipelines.stage import Stage


class Persist(Stage):
    """Returns the item once its record is durable, however long an outage makes that take."""

    async def process_item(self, item: Any) -> Any:
        outcome = await self.recorder.write(await self.record_of(item))
        self.stats.inc_value("fleet/stored")
        self.stats.inc_value(f"fleet/stored/{outcome}")
        return item
