"""The public name of the persist pipeline."""

from crawler.stores.pipelines.persist import Persist

__all__ = ["Persist"]
