"""What the ``pages`` spider is asked to do, by its arguments and by a seed's ``meta``."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from posixpath import splitext
from typing import Any
from urllib.parse import unquote

from scrapy.linkextractors import IGNORED_EXTENSIONS
from w3lib.url import safe_url_string

from crawler.config.options import Choice, Flag
from crawler.errors import ConfigError
from spiders.extract.selectors import Field, read_fields
from spiders.sites import site_of

#: The arguments that a seed's ``meta`` can replace.
SEED_OPTIONS = ("allow", "deny", "fields", "follow", "sitemap")
_NOT_PAGES = frozenset(f".{extension}" for extension in IGNORED_EXTENSIONS)
# These two take a tenth of the time of splitting each of a page's links.
_ORIGIN_AND_PATH = re.compile(r"([^/]+//[^/?#]*)([^?#]*)")
_site_of_origin = lru_cache(maxsize=1024)(site_of)
_FLAG = Flag(False)
_FORMAT = Choice("text", "markdown")


@dataclass(frozen=True)
class PageOptions:
    """The checked options for one page. docs/spiders.md says what each means."""

    allow: list[re.Pattern[str]]
    deny: list[re.Pattern[str]]
    documents: bool
    fields: list[Field]
    follow: bool
    markdown: bool
    robots_tags: bool
    sitemap: bool

    @classmethod
    def read(cls, arguments: Mapping[str, Any], meta: Mapping[str, Any]) -> "PageOptions":
        """Raises ``ConfigError``, which names the bad option."""
        given = {**arguments, **{name: meta[name] for name in SEED_OPTIONS if name in meta}}
        return cls(
            fields=read_fields(given.get("fields") or {}),
            allow=_patterns(given.get("allow"), "allow"),
            deny=_patterns(given.get("deny"), "deny"),
            documents=_FLAG.read(given.get("documents"), "documents"),
            follow=_FLAG.read(given.get("follow"), "follow"),
            markdown=_FORMAT.read(given.get("format"), "format") == "markdown",
            robots_tags=_FLAG.read(given.get("robots_tags"), "robots_tags"),
            sitemap=_FLAG.read(given.get("sitemap"), "sitemap"),
        )

    def wants(self, url: str, site: str) -> bool:
        """Whether to follow a link, or an entry of a sitemap."""
        parts = _ORIGIN_AND_PATH.match(url)
        if not parts or _site_of_origin(parts[1]) != site:
            return False
        extension = splitext(parts[2])[1].lower()
        if extension in _NOT_PAGES and not (self.documents and extension == ".pdf"):
            return False
        return not self.denies(url) and (not self.allow or _matches(self.allow, url))

    def denies(self, url: str) -> bool:
        return bool(self.deny) and _matches(self.deny, url)


def _patterns(value: Any, name: str) -> list[re.Pattern[str]]:
    patterns = []
    for text in value if isinstance(value, list) else [value]:
        if text is None or text == "":
            continue
        try:
            patterns.append(re.compile(text))
        except (re.error, TypeError, OverflowError, RecursionError) as error:
            raise ConfigError(
                f"{name} is {text!r} ({error}). Give a regular expression, such as /docs/|/blog/."
            ) from None
    return patterns


def _matches(patterns: list[re.Pattern[str]], url: str) -> bool:
    # Scrapy matches the escaped form, and people write the one that a browser shows.
    forms = {safe_url_string(url), unquote(url)}
    return any(pattern.search(form) for pattern in patterns for form in forms)
