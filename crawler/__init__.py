"""Run Scrapy as a fleet. The names below are the whole public API."""

from crawler.outcomes import Skip

__all__ = ["Skip"]
