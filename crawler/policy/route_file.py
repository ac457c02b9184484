"""Reads a proxy policy. No message quotes what may be a password."""

import difflib
import json
import math
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from crawler.errors import ConfigError
from crawler.policy.routes import DIRECT, Policy, Route, Rule, market_name

TAGS = ("country", "region", "city", "asn", "tier")
_ROUTE_KEYS = ("name", "url", "username", "password", *TAGS, "tags", "markets", "cost")
_RULE_KEYS = (
    *("hosts", "spiders", "markets"),
    *("direct", "routes", "tags", "sticky", "change_on_retry"),
)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HOST = r"\[[\da-f:.]+\]|[\w.-]+"
_URL = re.compile(rf"(?:(\w+)://)?(?:([^:]*)(?::(.*))?@)?({_HOST})(?::(\d{{1,5}}))?/?", re.I)
# The form in which proxy vendors hand out their lists.
_VENDOR = re.compile(rf"(?:(\w+)://)?({_HOST}):(\d{{1,5}}):([^:]+):(.*)", re.I)
_NAME = re.compile(r"[\w .:#\[\]-]{1,100}")
#: What pasting does to a file, which a parser's message does not name.
_SLIPS = (
    (r"^[ \t]*```", "a Markdown fence"),
    (r"\xa0", "a no-break space"),
    (r"[\u2018\u2019\u201c\u201d]", "a curly quote"),
)
_JSON_SLIPS = (
    (r"^[ \t]*(//|/\*|#)", "a comment, which JSON does not allow"),
    (r",\s*[\]}]", "a comma after the last entry, which JSON does not allow"),
)


def split_proxy(text: str, expand: Callable[[str], str] = str) -> Route:
    """The route of a proxy's URL, named for its address. Raises ValueError, quoting nothing."""
    url, listed = _URL.fullmatch(text.strip()), _VENDOR.fullmatch(text.strip())
    # In the vendors' form, an @ is part of the password.
    if url and (url[5] or not listed):
        scheme, username, password, host, port = url.groups("")
        username, password = unquote(username), unquote(password)
    elif listed:
        scheme, host, port, username, password = listed.groups("")
    elif (whole := expand(text)) != text:
        return split_proxy(whole)
    else:
        raise ValueError("is not a proxy's URL. Write http://user:password@host:port")
    scheme = scheme.lower() or "http"
    if scheme not in {"http", "https"}:
        raise ValueError(f"is a {scheme} proxy. Only http:// and https:// proxies can be used")
    number = int(port or (443 if scheme == "https" else 80))
    if not 0 < number < 65536:
        raise ValueError("has a port that is not between 1 and 65535")
    if not all(0 < len(part) < 64 for part in host.removesuffix(".").split(".")):
        raise ValueError("has a host with an empty or overlong part")
    place = f"{host.lower()}:{number}"
    # Expanded last, so that a password from the environment needs no quoting.
    return Route(place, f"{scheme}://{place}", expand(username), expand(password))


def load(data: bytes, suffix: str) -> Any:
    """A policy file's content: a table, or a list of proxies."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"line {line} is not UTF-8. Save the file as UTF-8") from None
    text = re.sub(r"\r\n?", "\n", text)
    if suffix in {".yaml", ".yml"}:
        raise ConfigError("YAML is not read. Write the policy as TOML or JSON")
    if not text.strip():
        return []
    is_json = suffix == ".json" or re.match(r'\s*(\{|\[\s*["{])', text)
    try:
        if is_json:
            return json.loads(text, object_pairs_hook=_without_repeats)
        if suffix == ".toml" or re.search(r"^\s*(\[+\s*)?(routes|rules)\b", text, re.M):
            return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        slip = _first_slip(text, _SLIPS + _JSON_SLIPS if is_json else _SLIPS)
        raise ConfigError(f"it cannot be read: {error}{slip}") from None
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n"))
    return [line for line in lines if line]


def _first_slip(text: str, slips: Iterable[tuple[str, str]]) -> str:
    for pattern, what in slips:
        if found := re.search(pattern, text, re.M):
            line = text.count("\n", 0, found.start()) + 1
            return f". Line {line} has {what}"
    return ""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f"the key {name!r} is there twice")
    return dict(pairs)


def read_policy(
    given: Any, environment: Mapping[str, str], host_name: Callable[[str, str], str]
) -> Policy:
    """``given`` is a list of routes, or a table with ``routes`` and ``rules``."""
    is_list = isinstance(given, list | tuple)
    table = {"routes": given} if is_list else _table(given, "the policy", ("routes", "rules"))
    routes = _named(
        _read_route(one, f"route {number}", environment)
        for number, one in enumerate(_entries(table, "routes"), 1)
    )
    if not routes:
        raise ConfigError("it lists no route. Add one, or unset FLEET_PROXIES to go direct")
    rules = [
        _read_rule(one, f"rule {number}", routes, host_name)
        for number, one in enumerate(_entries(table, "rules"), 1)
    ]
    return Policy(routes, (*rules, Rule(routes)))


def _entries(table: dict[str, Any], key: str) -> list[Any]:
    entries = table.get(key, [])
    if not isinstance(entries, list | tuple):
        raise ConfigError(f"{key} must be a list. In TOML, begin each entry with [[{key}]]")
    return list(entries)


def _table(given: Any, where: str, known: tuple[str, ...] = ()) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise ConfigError(f"{where} must be a table of keys and values")
    table = {str(key).strip().lower(): value for key, value in given.items() if value is not None}
    for key in table:
        if known and key not in known:
            shown = f"the key {key!r}" if key.replace("-", "_").isidentifier() else "a wrong key"
            close = difflib.get_close_matches(key, known, 1)
            advice = f"Did you mean {close[0]!r}?" if close else f"It may have: {', '.join(known)}"
            raise ConfigError(f"{where} has {shown}. {advice}")
    return table


def _text(value: Any, where: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ConfigError(f"{where} must be text, in quotes")
    return str(value)


def _words(table: dict[str, Any], key: str, where: str) -> list[str]:
    if key not in table:
        return []
    given = table[key]
    parts = given if isinstance(given, list | tuple) else _text(given, f"{where}: {key}").split(",")
    words = [word for part in parts if (word := _text(part, f"{where}: {key}").strip())]
    if not words:
        raise ConfigError(f"{where} has an empty {key}. Fill it in or leave it out")
    return words


def _flag(table: dict[str, Any], key: str, where: str, default: bool) -> bool:
    text = str(table.get(key, default)).strip().lower()
    if text not in {"true", "false"}:
        raise ConfigError(f"{where}: {key} must be true or false")
    return text == "true"


def _tag(name: str, value: str) -> str:
    value = market_name(value)
    return value.removeprefix("as") if name == "asn" else value


def _read_route(given: Any, where: str, environment: Mapping[str, str]) -> Route:
    def variable(found: re.Match[str]) -> str:
        # A secret that was mounted from a file often ends in a line break.
        if not (value := environment.get(found[1], "").strip("\r\n")):
            raise ConfigError(f"{where} needs the environment variable {found[1]}. Set it")
        return value

    def expand(text: str) -> str:
        return _VARIABLE.sub(variable, text)

    table = {"url": given} if isinstance(given, str) else _table(given, where, _ROUTE_KEYS)
    if "url" not in table:
        raise ConfigError(f'{where} has no url. Add url = "http://host:port"')
    url = _text(table["url"], f"{where}: url")
    try:
        route = DIRECT if url.strip().lower() == "direct" else split_proxy(url, expand)
    except ValueError as error:
        raise ConfigError(f"{where} {error}") from None
    name = _text(table.get("name", route.name), f"{where}: name").strip()
    if not _NAME.fullmatch(name):
        raise ConfigError(f"{where} needs a name of letters, digits, spaces and _.:-")
    labels = _table(table.get("tags", {}), f"{where}: tags")
    labels |= {tag: table[tag] for tag in TAGS if tag in table}
    tags = {tag: _tag(tag, _text(value, f"{where}: {tag}")) for tag, value in labels.items()}
    place = [tags[tag] for tag in ("country", "region", "city") if tags.get(tag)]
    markets = ["-".join(place[: count + 1]) for count in range(len(place))]
    markets = (markets if tags.get("country") else []) + _words(table, "markets", where)
    try:
        cost = float(table.get("cost", 0))
    except (TypeError, ValueError):
        cost = math.nan
    if not math.isfinite(cost):
        raise ConfigError(f"{where}: cost must be a number")
    login = [
        expand(_text(table[key], f"{where}: {key}")) if key in table else getattr(route, key)
        for key in ("username", "password")
    ]
    return Route(
        name, route.address, login[0], login[1], tags, frozenset(map(market_name, markets)), cost
    )


def _named(given: Iterable[Route]) -> tuple[Route, ...]:
    """Several logins at one gateway are numbered, since a login may not be shown."""
    routes, counts = [], Counter[str]()
    for route in given:
        number = counts[route.name] = counts[route.name] + 1
        if number > 1 and not route.address.endswith(f"//{route.name}"):
            raise ConfigError(f"two routes are named {route.name!r}. Rename one")
        routes.append(route if number == 1 else replace(route, name=f"{route.name}#{number}"))
    return tuple(routes)


def _read_rule(
    given: Any, where: str, routes: tuple[Route, ...], host_name: Callable[[str, str], str]
) -> Rule:
    table = _table(given, where, _RULE_KEYS)
    if names := _words(table, "routes", where):
        known = {route.name.lower() for route in routes}
        if unknown := [name for name in names if name.lower() not in known]:
            shown = repr(unknown[0]) if _NAME.fullmatch(unknown[0]) else "a URL"
            raise ConfigError(f"{where} names {shown} as a route, and no route has that name")
        routes = tuple(route for route in routes if route.name.lower() in map(str.lower, names))
    tags = _table(table.get("tags", {}), f"{where}: tags")
    for tag in tags:
        wanted = {_tag(tag, word) for word in _words(tags, tag, where)}
        routes = tuple(route for route in routes if route.tags.get(tag) in wanted)
        if not routes:
            raise ConfigError(f"{where} asks for a {tag} that none of its routes has")
    if _flag(table, "direct", where, False):
        if clash := sorted({"routes", "tags", "markets"} & set(table)):
            raise ConfigError(
                f"{where} has both direct and {clash[0]}. To serve a market directly, add a route "
                'with url = "direct" and its country'
            )
        routes = (DIRECT,)
    hosts = _words(table, "hosts", where)
    return Rule(
        routes,
        hosts=() if "*" in hosts else tuple(host_name(host, where) for host in hosts),
        spiders=tuple(_words(table, "spiders", where)),
        markets=tuple(map(market_name, _words(table, "markets", where))),
        sticky=_flag(table, "sticky", where, False),
        change_on_retry=_flag(table, "change_on_retry", where, True),
    )
