"""Writes an item's record to every store."""

from typing import Any

from crawler.pipelines.base import Stage, is_suspect
from crawler.stores.record import Outcome


class Persist(Stage):
    """Returns the item once its record is durable, however long an outage makes that take."""

    async def process_item(self, item: Any) -> Any:
        record = await self.record_of(item)
        outcome = await self.recorder.write(record)
        if outcome is Outcome.UNCHANGED and is_suspect.get():
            self.drop_repeat(record)
        self.stats.inc_value("fleet/stored")
        self.stats.inc_value(f"fleet/stored/{outcome}")
        return item
