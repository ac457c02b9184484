"""The spiders that come with scrapy-fleet."""
