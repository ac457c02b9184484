"""TRANSITION"""

from crawler.config.handlers import STOCK_HANDLER

__all__ = ["STOCK_HANDLER"]
