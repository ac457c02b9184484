"""Scrapy's side of the frontier."""
