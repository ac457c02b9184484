"""Reads ``-a`` arguments, with errors that name the argument and the form it takes."""

import logging
import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches

from crawler.errors import ConfigError
from spiders.extract.html import web_url

logger = logging.getLogger(__name__)

#: Scrapy's middlewares and the seed reader take these from any spider.
_OF_ANY_SPIDER = frozenset(
    {
        "allowed_domains", "download_delay", "download_maxsize", "download_timeout",
        "http_auth_domain", "http_pass", "http_user", "max_concurrent_requests", "redis_key",
        "user_agent",
    }
)  # fmt: skip
_SETTINGS_FOR = {
    r"depth": "-s DEPTH_LIMIT=3",
    r"^(max_?)?(run_?)?(time|duration|seconds|minutes|hours)(_?limit)?$": (
        """-s FLEET_BUDGET='{"time": "2h"}'"""
    ),
    r"^max|limit|budget|pages$|count$": """-s FLEET_BUDGET='{"pages": 1000}'""",
}


def refuse_misspelt(given: Mapping[str, object], known: Collection[str]) -> None:
    """Other unknown names get only a warning: a middleware may read arguments of its own."""
    for name, value in given.items():
        close = get_close_matches(name.lower().removesuffix("_date"), known, 1, 0.8)
        if close and name not in known:
            raise ConfigError(f"There is no argument {name!r}. Did you mean -a {close[0]}=...?")
        if name not in known and name not in _OF_ANY_SPIDER and not name.startswith("_"):
            logger.warning("This spider ignores -a %s. %s", name, _advice(name, known))
        elif name in known and not str(value).strip():
            logger.warning("-a %s is empty, and counts as left out.", name)


def _advice(name: str, known: Collection[str]) -> str:
    for pattern, setting in _SETTINGS_FOR.items():
        if re.search(pattern, name, re.IGNORECASE):
            return f"To bound the crawl, use a setting such as {setting}."
    if name.isupper():
        return f"A setting is given with -s {name}=..."
    return f"Its arguments are {', '.join(sorted(known))}."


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
