"""The public name of the dedupe pipeline."""

from crawler.stores.pipelines.dedupe import Dedupe

__all__ = ["Dedupe"]
