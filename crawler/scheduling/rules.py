"""Knows a ``CrawlSpider``'s rule by what it is, since a deploy may change its position."""

import json
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.spiders import CrawlSpider, Rule

from crawler.compat.rules import compiled_rules, goes_by_rule
from crawler.frontier.jobs import derive_id
from crawler.scheduling.objects import NotInSpider

#: A rule's id is three digests: what it calls, which links it takes, and the rest.
_CALLS, _TAKES, _REST = slice(0, 4), slice(4, 8), slice(8, 10)
_EXTRACTOR_OPTIONS = (
    *("allow_res", "deny_res", "allow_domains", "deny_domains"),
    *("restrict_xpaths", "restrict_text"),
)
_PLAIN_RULE = Rule()


def _portrait(value: Any) -> Any:
    """The same in every process, so it holds no address and does not follow a set's order."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, dict):
        return _portrait({(repr(_portrait(key)), repr(_portrait(value[key]))) for key in value})
    if isinstance(value, set | frozenset):
        return sorted(map(_portrait, value), key=repr)
    if isinstance(value, list | tuple):
        return [_portrait(part) for part in value]
    if isinstance(value, re.Pattern):
        return _portrait(value.pattern)
    if isinstance(value, partial):
        return _portrait([value.func, value.args, value.keywords])
    if getattr(value, "__name__", "") == "<lambda>":
        return _portrait([value.__code__.co_names, value.__code__.co_consts])
    has_address = " at 0x" in repr(value)
    return getattr(value, "__name__", type(value).__name__ if has_address else repr(value))


def _digest(size: int, *parts: Any) -> bytes:
    return derive_id(json.dumps(_portrait(parts)).encode())[:size]


def _id_of(rule: Rule) -> bytes:
    options = [getattr(rule.link_extractor, name, None) for name in _EXTRACTOR_OPTIONS]
    return (
        _digest(4, rule.callback, rule.cb_kwargs)
        + _digest(4, type(rule.link_extractor), options)
        + _digest(2, rule.errback, rule.follow)
    )


class RuleIds:
    """Turns ``meta["rule"]``, which is a position, into an id and back."""

    def __init__(self, spider: CrawlSpider) -> None:
        self._spider = spider
        self._rules: Sequence[Rule] = ()
        self._ids: list[bytes] = []

    def _current_ids(self) -> list[bytes]:
        # A spider may compile its rules again, as when it adopts a run's arguments.
        rules = compiled_rules(self._spider)
        if rules is not self._rules or len(rules) != len(self._ids):
            self._rules, self._ids = rules, [_id_of(rule) for rule in rules]
        return self._ids

    def id_at(self, position: object) -> bytes | None:
        ids = self._current_ids()
        return ids[position] if type(position) is int and 0 <= position < len(ids) else None

    def restore(self, request: Request, rule_id: bytes | None) -> None:
        """Point the request at its rule in this spider. Raises NotInSpider if there is none."""
        before = request.meta["rule"]
        if rule_id is not None and rule_id == self.id_at(before):
            return
        needs_rule = goes_by_rule(request, self._spider)
        if rule_id is not None:
            position = self._closest(rule_id)
        else:
            position = self._by_url(request) if needs_rule else None
        if position is not None:
            request.meta["rule"] = position
        elif needs_rule:
            raise NotInSpider(
                f"rule-{rule_id.hex() if rule_id else before}",
                f"the spider has no Rule like the one that was rules[{before}]",
                "Put that Rule back, at any position",
            )

    def _closest(self, wanted: bytes) -> int | None:
        """A rule stays itself while either its callback or its link extractor does."""
        likeness = [
            [own[part] == wanted[part] for part in (_CALLS, _TAKES, _REST)]
            for own in self._current_ids()
        ]
        best = max(likeness, default=[])
        return likeness.index(best) if any(best[:2]) else None

    def _by_url(self, request: Request) -> int | None:
        """For a job of release 0.1, which has only a position. Its URL can show that as wrong."""
        rules, before = compiled_rules(self._spider), request.meta["rule"]
        url = request.meta.get("redirect_urls", [request.url])[0]
        taking = [position for position, rule in enumerate(rules) if _may_take(rule, url)]
        if self.id_at(before) is None:
            return taking[0] if taking else None
        own = rules[before]
        may_rewrite = (own.process_links, own.process_request) != (
            _PLAIN_RULE.process_links,
            _PLAIN_RULE.process_request,
        )
        return int(before) if before in taking or may_rewrite or not taking else taking[0]


def _may_take(rule: Rule, url: str) -> bool:
    matches = getattr(rule.link_extractor, "matches", None)
    return matches is None or bool(matches(url))
