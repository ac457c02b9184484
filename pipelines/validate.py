"""The public name of the validate pipeline."""

from crawler.pipelines.validate import Validate

__all__ = ["Validate"]
