"""The public name of the persist pipeline."""

from crawler.pipelines.persist import Persist

__all__ = ["Persist"]
