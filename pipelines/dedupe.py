"""The public name of the dedupe pipeline."""

from crawler.pipelines.dedupe import Dedupe

__all__ = ["Dedupe"]
