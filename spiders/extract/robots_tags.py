"""Reads what a page asks of crawlers in robots meta tags and ``X-Robots-Tag`` headers."""

import re
from collections.abc import Iterable

# A colon follows these, as it does the name of a crawler.
_WITH_VALUE = ("max-", "unavailable_after")
_PREFIX = re.compile(r"\s*([a-z][\w.-]*)\s*:(.*)")


def robots_rules(headers: Iterable[str], tags: Iterable[tuple[str, str]], agent: str) -> set[str]:
    """Which of ``noindex`` and ``nofollow`` apply to ``agent``, a User-Agent.

    ``tags`` are the name and content of each of the page's meta tags.
    """
    ours = {"robots", *re.findall(r"([\w.-]+)/", agent.lower()), *agent.lower().split()[:1]}
    words: set[str] = set()
    for name, text in [*(("robots", header) for header in headers), *tags]:
        name = name.strip().lower()
        if name not in ours:
            continue
        for part in text.lower().split(","):
            if prefixed := _PREFIX.match(part):
                if prefixed[1].startswith(_WITH_VALUE):
                    continue
                # A crawler's name holds for the rest of the line.
                name, part = prefixed.groups()
            if name in ours and ":" not in part:
                words.update(part.replace(";", " ").split())
    return {rule for rule in ("noindex", "nofollow") if rule in words or "none" in words}
