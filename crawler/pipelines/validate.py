"""Checks an item against its schema."""

from typing import Any

from crawler.pipelines.base import Stage


class Validate(Stage):
    """Passes a valid item on unchanged. Drops any other, once the quarantine has it."""

    async def process_item(self, item: Any) -> Any:
        self.hand_on(item, await self.recorder.record(item, validate=True))
        return item
