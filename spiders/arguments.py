"""Reads ``-a`` arguments, with errors that name the argument and the form it takes."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from crawler.errors import ConfigError
from spiders.extract.html import web_url


def refuse_misspelt(given: Iterable[str], known: Collection[str]) -> None:
    """Other names pass: middlewares and Scrapyd read arguments of their own."""
    for name in given:
        close = get_close_matches(name.lower().removesuffix("_date"), known, 1, 0.8)
        if close and name not in known:
            raise ConfigError(f"There is no argument {name!r}. Did you mean -a {close[0]}=...?")


def parse_url(value: str, name: str) -> str:
    """An http or https address. One without a scheme, such as example.org, gets https."""
    text = value.strip()
    has_scheme = re.match(r"[a-zA-Z][\w+.-]*:(?!\d)", text)
    url = web_url("", text if has_scheme else f"https://{text}")
    if url is None or re.match(r"\w+://[^/]*\s", url):
        raise ConfigError(f"{name} is {value!r}. Give an address such as https://example.org/.")
    return url


def parse_urls(value: str, name: str) -> list[str]:
    """Addresses separated by commas. After a path, only a comma before a scheme separates."""
    urls: list[str] = []
    for part in filter(None, re.split(r"[,\s]+(?=https?://)|,\s+", value.strip())):
        has_path = "/" in part.split("://", 1)[-1]
        urls += [part] if has_path else filter(None, part.split(","))
    return [parse_url(url, name) for url in urls]
