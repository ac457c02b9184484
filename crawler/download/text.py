"""aiohttp and Playwright take text, which they send as UTF-8, where Scrapy has bytes."""

from scrapy import Request


def is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


def has_utf8_headers(request: Request) -> bool:
    return is_utf8(b" ".join(map(b" ".join, dict.values(request.headers))))
