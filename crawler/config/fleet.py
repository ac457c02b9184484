"""Turns Scrapy's settings into typed config, once, with an error that names what is wrong."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from crawler.config import options
from crawler.errors import ConfigError
from crawler.frontier.address import Address
from crawler.frontier.embedded import socket_path
from crawler.frontier.leases import Terms
from crawler.policy.failures import FIXED_OUTCOMES, OUTCOMES, Outcome, Rules
from crawler.policy.limits import AutoThrottle, Limits, Politeness

POOL_NAME = re.compile(r"[\w.-]{1,64}")
# What scrapy-redis passes to its own client, and ours has no use for.
_FOREIGN_PARAMS = {"redis_cls", "url", "encoding", "retry", "retry_on_timeout", "connection_pool"}


@dataclass(frozen=True)
class Config:
    address: Address
    terms: Terms
    rules: Rules
    role: str
    replicas: int
    persist: bool
    flush_on_start: bool
    #: 0 for never.
    idle_exit_after: float
    longest_lease: float
    retries: int
    retry_for: float
    longest_pause: float
    robots_ttl: float
    #: 0 for never.
    revisit_after: float
    classifier: Callable[..., str | None] | None

    @classmethod
    def read(cls, settings: BaseSettings) -> "Config":
        lease = options.duration(settings, "FLEET_LEASE_SECONDS", 30, minimum=0.5)
        download = options.number(settings, "DOWNLOAD_TIMEOUT", 180)
        retries = options.integer(settings, "RETRY_TIMES", 2)
        options.integer(settings, "CONCURRENT_REQUESTS", 16)
        return cls(
            address=redis_address(settings),
            terms=Terms(
                politeness=_politeness(settings),
                lease_seconds=lease,
                pools=_pools(settings),
                lifo="Lifo" in (queue := queue_class_name(settings)) or "Stack" in queue,
                job_id_seconds=options.duration(settings, "FLEET_JOB_ID_TTL", 86400, minimum=1),
                bloom=_bloom(settings),
            ),
            rules=_rules(settings),
            role=options.choice(settings, "FLEET_ROLE", ("all", "plan", "work")),
            replicas=options.integer(settings, "FLEET_WAIT_REPLICAS", 0),
            persist=options.flag(settings, "SCHEDULER_PERSIST"),
            flush_on_start=options.flag(settings, "SCHEDULER_FLUSH_ON_START"),
            idle_exit_after=options.duration(settings, "MAX_IDLE_TIME_BEFORE_CLOSE", 0),
            longest_lease=options.duration(settings, "FLEET_LEASE_MAX", 1800 + download, minimum=1),
            retries=retries if options.flag(settings, "RETRY_ENABLED", True) else 0,
            retry_for=options.duration(settings, "FLEET_RETRY_DEADLINE", 86400),
            longest_pause=options.duration(settings, "FLEET_PAUSE_MAX", 3600),
            robots_ttl=options.duration(settings, "FLEET_ROBOTS_TTL", 3600, minimum=1),
            revisit_after=_revisit_after(settings),
            classifier=_classifier(settings),
        )


def crawl_name(settings: BaseSettings, spider: str) -> str:
    return str(settings.get("FLEET_CRAWL") or spider)


def seed_key(settings: BaseSettings, crawl: str) -> str:
    template = str(settings.get("REDIS_START_URLS_KEY") or "%(name)s:start_urls")
    return template.replace("%(name)s", crawl)


def class_path(value: Any) -> str:
    """A component setting's value as a dotted path, whether it holds one or the class."""
    return f"{value.__module__}.{value.__name__}" if isinstance(value, type) else str(value or "")


def queue_class_name(settings: BaseSettings) -> str:
    return class_path(settings.get("SCHEDULER_QUEUE_CLASS")).rpartition(".")[2]


def redis_address(settings: BaseSettings) -> Address:
    given = options.mapping(settings, "REDIS_PARAMS")
    params = {name: value for name, value in given.items() if name not in _FOREIGN_PARAMS}
    if host := settings.get("REDIS_HOST"):
        params["host"] = host
    for name, param in (("REDIS_PORT", "port"), ("REDIS_DB", "db")):
        if settings.get(name) not in (None, ""):
            params[param] = options.integer(settings, name, 0)
    if url := settings.get("REDIS_URL") or given.get("url"):
        return Address.parse(str(url).strip(), params)
    # A scrapy-redis project that names no server means the one on localhost.
    if params or class_path(settings.get("SCHEDULER")).startswith("scrapy_redis."):
        return Address(params)
    directory = options.fleet_dir(settings)
    return Address({"unix_socket_path": str(socket_path(directory))}, directory=directory)


def _jitter(settings: BaseSettings) -> float:
    old, new = "RANDOMIZE_DOWNLOAD_DELAY", "DOWNLOAD_DELAY_JITTER"
    if (settings.getpriority(old) or 0) > (settings.getpriority(new) or 0):
        return 0.5 if options.flag(settings, old) else 0
    return min(options.number(settings, new, 0.5), 1)


def _override(base: Limits, given: Any, where: str) -> Limits:
    known = ("delay", "concurrency", "jitter", "rate", "burst", "randomize_delay")
    if not isinstance(given, dict):
        raise ConfigError(f'{where} must be a dict such as {{"delay": 2, "concurrency": 1}}.')
    if unknown := sorted(map(str, set(given) - set(known))):
        raise ConfigError(f"{where} has {unknown[0]!r}. Its keys are: {', '.join(known[:5])}.")
    values = BaseSettings({f"{where}.{name}": value for name, value in given.items()})
    jitter = base.jitter
    if "randomize_delay" in given:
        jitter = 0.5 if options.flag(values, f"{where}.randomize_delay") else 0
    return replace(
        base,
        delay=options.duration(values, f"{where}.delay", base.delay),
        concurrency=options.integer(values, f"{where}.concurrency", base.concurrency, minimum=1),
        jitter=min(options.number(values, f"{where}.jitter", jitter), 1),
        rate=options.number(values, f"{where}.rate", base.rate),
        burst=options.integer(values, f"{where}.burst", base.burst, minimum=1),
    )


def host_name(text: str, setting: str) -> str:
    """A host as people write one: in any case, as ``*.domain``, or as a pasted URL."""
    name = re.sub(r"^\w+://|^\*?\.|/.*$", "", text.strip().lower()).rstrip(".")
    if name.count(":") == 1 or "]:" in name:
        name = name.rpartition(":")[0]
    try:
        name = name.strip("[]").encode("idna").decode()
    except UnicodeError:
        name = ""
    if not re.fullmatch(r"[\w.:-]+", name):
        raise ConfigError(f"{setting} names {text!r}. Give a host or domain, such as example.com.")
    return name


def _politeness(settings: BaseSettings) -> Politeness:
    hosts = options.mapping(settings, "FLEET_HOSTS")
    default = Limits(
        delay=options.number(settings, "DOWNLOAD_DELAY", 0),
        concurrency=options.integer(settings, "CONCURRENT_REQUESTS_PER_DOMAIN", 8, minimum=1),
        jitter=_jitter(settings),
    )
    default = _override(default, hosts.pop("*", {}), "FLEET_HOSTS['*']")
    domains: dict[str, Limits] = {}
    for name, given in hosts.items():
        limits = _override(default, given, f"FLEET_HOSTS[{name!r}]")
        if domains.setdefault(host := host_name(str(name), "FLEET_HOSTS"), limits) != limits:
            raise ConfigError(f"FLEET_HOSTS gives {host} two limits. A port is not another host.")
    slots = {
        name: _override(default, given, f"DOWNLOAD_SLOTS[{name!r}]")
        for name, given in options.mapping(settings, "DOWNLOAD_SLOTS").items()
        if name not in domains
    }
    auto = None
    if options.flag(settings, "AUTOTHROTTLE_ENABLED"):
        auto = AutoThrottle(
            start=options.number(settings, "AUTOTHROTTLE_START_DELAY", 5),
            longest=options.number(settings, "AUTOTHROTTLE_MAX_DELAY", 60),
            concurrency=options.number(settings, "AUTOTHROTTLE_TARGET_CONCURRENCY", 1, 0.001),
        )
    give_up = options.duration(settings, "FLEET_HOST_GIVE_UP", 300, minimum=0.1)
    return Politeness(default, domains, slots, auto, give_up)


def _revisit_after(settings: BaseSettings) -> float:
    is_never = str(settings.get("FLEET_REVISIT_AFTER")).lower() == "never"
    return 0 if is_never else options.duration(settings, "FLEET_REVISIT_AFTER", 0)


def _pools(settings: BaseSettings) -> tuple[str, ...]:
    pools = options.words(settings, "FLEET_POOLS")
    if bad := [pool for pool in pools if not POOL_NAME.fullmatch(pool)]:
        raise ConfigError(f"FLEET_POOLS has {bad[0]!r}. A pool's name is letters, digits and _.-")
    return () if "all" in pools else tuple(pools)


def _bloom(settings: BaseSettings) -> tuple[int, float] | None:
    if options.choice(settings, "FLEET_SEEN", ("exact", "bloom")) == "exact":
        return None
    error = options.number(settings, "FLEET_BLOOM_ERROR", 0.001, minimum=1e-9)
    if error > 0.1:
        raise ConfigError(f"FLEET_BLOOM_ERROR is {error:g}. It is a share: 0.001 means 0.1%.")
    return options.integer(settings, "FLEET_BLOOM_CAPACITY", 1_000_000, minimum=1000), error


def _rules(settings: BaseSettings) -> Rules:
    outcomes = OUTCOMES | FIXED_OUTCOMES
    choices = [outcome.value for outcome in Outcome if outcome is not Outcome.WAIT]
    for name, outcome in options.mapping(settings, "FLEET_FAILURES").items():
        if name in FIXED_OUTCOMES or (name not in OUTCOMES and not settings["FLEET_CLASSIFIER"]):
            raise ConfigError(f"FLEET_FAILURES has {name!r}. It can set: {', '.join(OUTCOMES)}.")
        if outcome not in choices:
            raise ConfigError(
                f"FLEET_FAILURES gives {name} the outcome {outcome!r}. Use: {', '.join(choices)}."
            )
        outcomes[name] = Outcome(outcome)
    statuses = None
    if not options.is_default(settings, "RETRY_HTTP_CODES"):
        codes = options.words(settings, "RETRY_HTTP_CODES")
        if not all(code.isdecimal() for code in codes):
            raise ConfigError("RETRY_HTTP_CODES must list statuses, such as 500,503.")
        statuses = frozenset(map(int, codes))
    backoff = options.duration(settings, "FLEET_BACKOFF", 2)
    return Rules(outcomes, statuses, backoff, options.duration(settings, "FLEET_BACKOFF_MAX", 600))


def _classifier(settings: BaseSettings) -> Callable[..., str | None] | None:
    if not (path := settings.get("FLEET_CLASSIFIER")):
        return None
    try:
        classifier: Callable[..., str | None] = load_object(path)
    except (ImportError, NameError, TypeError, ValueError) as error:
        raise ConfigError(f"FLEET_CLASSIFIER must be a function's dotted path ({error}).") from None
    return classifier
