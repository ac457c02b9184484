"""Routes, the rules that say which a job may use, and the choice of one."""

import hashlib
import unicodedata
from base64 import b64encode
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import quote

#: After one of these the site has spoken, so another route would be a way around its refusal.
REFUSALS = frozenset({"throttled", "forbidden", "challenge", "login_page"})


@dataclass(frozen=True, eq=False)
class Route:
    """A way out for requests: a proxy with its login, or the worker's own connection."""

    name: str
    #: ``scheme://host:port``, or nothing for the worker's own connection.
    address: str = ""
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    #: Names and values are in lower case, and so are the markets.
    tags: Mapping[str, str] = field(default_factory=dict)
    markets: frozenset[str] = frozenset()
    cost: float = 0

    def authorization(self, encoding: str = "latin-1") -> bytes | None:
        if not (self.username or self.password):
            return None
        login = f"{self.username}:{self.password}"
        try:
            return b"Basic " + b64encode(login.encode(encoding))
        except UnicodeEncodeError:
            return b"Basic " + b64encode(login.encode())

    def url_with_login(self) -> str:
        login = f"{quote(self.username, safe='')}:{quote(self.password, safe='')}"
        return self.address.replace("://", f"://{login}@", 1)


DIRECT = Route("direct")


@dataclass(frozen=True, eq=False)
class Rule:
    """An empty condition holds for every job."""

    routes: tuple[Route, ...]
    hosts: tuple[str, ...] = ()
    spiders: tuple[str, ...] = ()
    markets: tuple[str, ...] = ()
    sticky: bool = False
    change_on_retry: bool = True

    def applies(self, host: str, spider: str, market: str) -> bool:
        return (
            (not self.hosts or any(is_within(host, domain) for domain in self.hosts))
            and (not self.spiders or spider in self.spiders)
            # A job with a market is never sent direct by a rule.
            and not (market and self.routes == (DIRECT,))
            and (not self.markets or market in self.markets)
        )


@dataclass(frozen=True)
class Choices:
    """What one job may use."""

    rule: Rule
    by_name: Mapping[str, Route]
    #: Routes of equal cost, the cheapest first.
    tiers: tuple[tuple[Route, ...], ...]


@dataclass(frozen=True, eq=False)
class Policy:
    """The routes of ``FLEET_PROXIES``, and the rules that say which a job may use."""

    routes: tuple[Route, ...] = ()
    #: The last one has no condition.
    rules: tuple[Rule, ...] = (Rule(()),)

    def choices(self, host: str, spider: str, market: str = "") -> Choices:
        rule = next(rule for rule in self.rules if rule.applies(host, spider, market))
        return _choices(rule, market)


@lru_cache(maxsize=1024)
def _choices(rule: Rule, market: str) -> Choices:
    routes = [route for route in rule.routes if not market or market in route.markets]
    costs = sorted({route.cost for route in routes})
    tiers = tuple(tuple(route for route in routes if route.cost == cost) for cost in costs)
    return Choices(rule, {route.name: route for route in routes}, tiers)


def is_within(host: str, domain: str) -> bool:
    return host == domain or host.endswith(f".{domain}")


def market_name(given: object) -> str:
    text = "" if given is None else unicodedata.normalize("NFKC", str(given))
    return text.strip(" .\t\r\n").lower().replace("_", "-")


def _one_of(routes: Sequence[Route], key: bytes) -> Route:
    return routes[int.from_bytes(hashlib.blake2b(key, digest_size=8).digest()) % len(routes)]


def spread(choices: Choices, key: bytes, unusable: Collection[str]) -> Route | None:
    """A route of the cheapest tier that has one left. Every worker picks the same for a key."""
    for tier in choices.tiers:
        # Picked from the whole tier first, so that a key moves only when its own route fails.
        if (route := _one_of(tier, key)).name not in unusable:
            return route
        if left := [route for route in tier if route.name not in unusable]:
            return _one_of(left, key + b"+")
    return None


def choose(
    choices: Choices,
    key: bytes,
    quarantined: Collection[str],
    last_route: str = "",
    last_failure: str = "",
) -> Route | None:
    """The route for an attempt, or None if the job has to wait."""
    rule, last = choices.rule, choices.by_name.get(last_route)
    if last is None:
        return spread(choices, key, quarantined)
    is_usable = last.name not in quarantined
    if not rule.change_on_retry:
        return last if is_usable else None
    if is_usable and (rule.sticky or last_failure in REFUSALS):
        return last
    return spread(choices, key, {*quarantined, last.name}) or (last if is_usable else None)


def next_look(waited: float, patience: float) -> float:
    """How long a job without a route stays in Redis. Longer as time goes by, for long queues."""
    return max(min(max(waited / 4, 1), 30, patience - waited), 0.1)
