"""The public name of the validate pipeline."""

from crawler.stores.pipelines.validate import Validate

__all__ = ["Validate"]
