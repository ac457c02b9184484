"""What a callback, middleware or pipeline raises to say how its job ended."""

from scrapy.exceptions import DropItem, IgnoreRequest


class Skip(IgnoreRequest):
    """End the job as skipped. ``reason`` is a short name, such as ``"video_page"``."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.reason = reason
        self.detail = detail


class JobFailed(IgnoreRequest):
    """Fail the attempt with a failure class, whose outcome then applies."""

    def __init__(self, failure: str, detail: str = "") -> None:
        super().__init__(f"{failure}: {detail}" if detail else failure)
        self.failure = failure
        self.detail = detail


class InvalidItem(DropItem):
    """The item was refused, and is already in the store's quarantine."""


class DuplicateItem(DropItem):
    """The same record is already durable, so its job counts as done."""
