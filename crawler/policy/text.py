"""Playwright takes text, which it sends as UTF-8, where Scrapy has bytes."""


def is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


def are_utf8(headers: dict[bytes, list[bytes]]) -> bool:
    return is_utf8(b" ".join(map(b" ".join, dict.values(headers))))
