"""Checks an item against its schema."""

from typing import Any

from crawler.pipelines.base import RecordPipeline


class Validate(RecordPipeline):
    """The pipeline that passes a valid item on, and drops any other once it is in quarantine."""

    async def process_item(self, item: Any) -> Any:
        self.hand_on(item, await self.writer.record(item, validate=True))
        return item
