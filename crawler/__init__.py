"""Run Scrapy as a fleet. The names below are the whole public API."""

from crawler.compat.name_clash import make_way

__all__ = ["Fleet", "Skip", "follow_new"]

if not make_way(__all__):
    from crawler.addon import Fleet
    from crawler.links import follow_new
    from crawler.outcomes import Skip
