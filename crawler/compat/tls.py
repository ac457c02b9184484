"""The TLS context that Scrapy's settings describe."""

from scrapy.utils.ssl import _make_ssl_context as make_ssl_context

__all__ = ["make_ssl_context"]
