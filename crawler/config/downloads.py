"""The settings of routes, sessions, fetch modes and safe targets, as typed config."""

import os
import re
from dataclasses import dataclass, field
from ipaddress import ip_network
from pathlib import Path

from scrapy.settings import BaseSettings

from crawler.config.fleet import host_name
from crawler.config.options import Choice
from crawler.config.table import FleetSettings
from crawler.errors import ConfigError
from crawler.policy import route_file
from crawler.policy.addresses import Network
from crawler.policy.rendering import MODES
from crawler.policy.routes import Policy

BROWSER_POOL = "browser"
BLOCKABLE = ("image", "font", "media", "stylesheet", "texttrack", "manifest", "other")
# A comma that is followed by the rest of a login is inside a password.
_BETWEEN_PROXIES = re.compile(r"\s+|,(?![^\s:/@]*@)")
_SHORTEST_KEY = 16


@dataclass(frozen=True)
class FetchConfig:
    """The settings of proxies, sessions, fetch modes and allowed addresses."""

    #: None leaves proxies to Scrapy.
    policy: Policy | None
    route_wait: float
    session_ttl: float
    keys: tuple[str, ...] = field(repr=False)
    mode: str
    #: By domain.
    host_modes: dict[str, str]
    public_only: bool
    allowed_networks: tuple[Network, ...]
    #: The kinds of resource that a browser does without.
    blocked: frozenset[str]

    @classmethod
    def read(cls, settings: BaseSettings) -> "FetchConfig":
        values = FleetSettings(settings)
        return cls(
            policy=_policy(values),
            route_wait=values.FLEET_ROUTE_WAIT,
            session_ttl=values.FLEET_SESSION_TTL,
            keys=_keys(values),
            mode=values.FLEET_FETCH_MODE,
            host_modes=_host_modes(values),
            public_only=values.FLEET_PUBLIC_ONLY,
            allowed_networks=_networks(values),
            blocked=_blocked(values),
        )


def _file_named(text: str) -> Path | None:
    """What may hold a password is never taken for a missing file, whose name would be shown."""
    path = os.path.expanduser(text)
    may_be_proxy = ":" in text[2:] or "@" in text or "{" in text
    return Path(path) if os.path.exists(path) or not may_be_proxy else None


def _policy(values: FleetSettings) -> Policy | None:
    given = values.FLEET_PROXIES
    given = str(given).strip() if isinstance(given, str | Path) else given
    if not given:
        return None
    where = "FLEET_PROXIES"
    try:
        if isinstance(given, str) and (path := _file_named(given)):
            where = f"FLEET_PROXIES, {path}"
            given = route_file.load(path.read_bytes(), path.suffix.lower())
        elif isinstance(given, str) and given.startswith(("{", '["', "[{", "[ ", "[\n", "[[")):
            given = route_file.load(given.encode(), "")
        elif isinstance(given, str):
            given = [word for word in _BETWEEN_PROXIES.split(given) if word]
        return route_file.read_policy(given, os.environ, host_name)
    except OSError as error:
        advice = "Give a policy file, or proxy URLs such as http://host:3128"
        raise ConfigError(f"{where}: {error.strerror}. {advice}.") from None
    except ConfigError as error:
        text = str(error)
        raise ConfigError(f"{where}: {text}{'' if text[-1] in '.?' else '.'}") from None


def _keys(values: FleetSettings) -> tuple[str, ...]:
    keys = tuple(values.FLEET_SECRET_KEY)
    if any(len(key) < _SHORTEST_KEY for key in keys):
        raise ConfigError(
            f"FLEET_SECRET_KEY needs at least {_SHORTEST_KEY} characters, and a comma only between "
            "keys. Make one with `openssl rand -hex 32`."
        )
    return keys


def _host_modes(values: FleetSettings) -> dict[str, str]:
    modes = {}
    for host, mode in values.FLEET_FETCH_HOSTS.items():
        chosen = Choice(*MODES).read(str(mode), f"FLEET_FETCH_HOSTS[{host!r}]")
        modes[host_name(host, "FLEET_FETCH_HOSTS")] = chosen
    return modes


def _networks(values: FleetSettings) -> tuple[Network, ...]:
    try:
        return tuple(ip_network(word, strict=False) for word in values.FLEET_ALLOW_NETWORKS)
    except ValueError as error:
        raise ConfigError(f"FLEET_ALLOW_NETWORKS: {error}. Write them as 10.1.0.0/16.") from None


def _blocked(values: FleetSettings) -> frozenset[str]:
    if values.settings["FLEET_BROWSER_BLOCK"] == "":
        return frozenset()
    kinds = {word.lower() for word in values.FLEET_BROWSER_BLOCK} - {"none"}
    kinds = {kind.removesuffix("s") for kind in kinds}
    if unknown := sorted(kinds - set(BLOCKABLE)):
        raise ConfigError(
            f"FLEET_BROWSER_BLOCK has {unknown[0]!r}. Use none, or any of: {', '.join(BLOCKABLE)}."
        )
    return frozenset(kinds)
