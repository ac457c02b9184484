"""Run Scrapy as a fleet. The names below are the whole public API."""

from crawler.addon import Fleet
from crawler.links import follow_new
from crawler.outcomes import Skip

__all__ = ["Fleet", "Skip", "follow_new"]
