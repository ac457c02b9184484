"""Turns Scrapy's settings into typed config, once, with an error that names what is wrong."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from crawler.config.options import Duration, Flag, Integer, Number, Setting, T, is_default
from crawler.config.table import FleetSettings
from crawler.errors import ConfigError
from crawler.frontier.address import Address
from crawler.frontier.embedded import socket_path
from crawler.frontier.leases import Terms
from crawler.policy.failures import FIXED_OUTCOMES, OUTCOMES, Action, Rules
from crawler.policy.limits import AutoThrottle, Limits, Politeness

logger = logging.getLogger(__name__)

_LIMITS = ("delay", "concurrency", "jitter", "rate", "burst", "randomize_delay")
POOL_NAME = re.compile(r"[\w.-]{1,64}")
# What scrapy-redis passes to its own client, and ours has no use for.
_FOREIGN_PARAMS = {"redis_cls", "url", "encoding", "retry", "retry_on_timeout", "connection_pool"}


@dataclass(frozen=True)
class Config:
    """The settings of scheduling, politeness and retries, checked and put together."""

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
        values = FleetSettings(settings)
        download, retries = values.DOWNLOAD_TIMEOUT, values.RETRY_TIMES
        _ = values.CONCURRENT_REQUESTS  # Checked here, and read by Scrapy.
        bloom = None
        if values.uses_bloom:
            bloom = values.FLEET_BLOOM_CAPACITY, values.FLEET_BLOOM_ERROR
        return cls(
            address=redis_address(settings),
            terms=Terms(
                politeness=_politeness(values),
                lease_seconds=values.FLEET_LEASE_SECONDS,
                pools=_pools(values),
                lifo="Lifo" in (queue := queue_class_name(settings)) or "Stack" in queue,
                job_id_seconds=values.FLEET_JOB_ID_TTL,
                bloom=bloom,
            ),
            rules=_rules(values),
            role=values.FLEET_ROLE,
            replicas=values.FLEET_WAIT_REPLICAS,
            persist=values.SCHEDULER_PERSIST,
            flush_on_start=values.SCHEDULER_FLUSH_ON_START,
            idle_exit_after=values.MAX_IDLE_TIME_BEFORE_CLOSE,
            longest_lease=values.FLEET_LEASE_MAX or 1800 + download,
            retries=retries if values.RETRY_ENABLED else 0,
            retry_for=values.FLEET_RETRY_DEADLINE,
            longest_pause=values.FLEET_PAUSE_MAX,
            robots_ttl=values.FLEET_ROBOTS_TTL,
            revisit_after=values.FLEET_REVISIT_AFTER,
            classifier=_classifier(values),
        )


def crawl_name(settings: BaseSettings, spider: str) -> str:
    return FleetSettings(settings).FLEET_CRAWL or spider


def seed_key(settings: BaseSettings, crawl: str) -> str:
    return FleetSettings(settings).REDIS_START_URLS_KEY.replace("%(name)s", crawl)


def class_path(value: Any) -> str:
    """A component setting's value as a dotted path, whether it holds one or the class."""
    return f"{value.__module__}.{value.__name__}" if isinstance(value, type) else str(value or "")


def queue_class_name(settings: BaseSettings) -> str:
    return class_path(settings.get("SCHEDULER_QUEUE_CLASS")).rpartition(".")[2]


def redis_address(settings: BaseSettings) -> Address:
    values = FleetSettings(settings)
    given = values.REDIS_PARAMS
    params = {name: value for name, value in given.items() if name not in _FOREIGN_PARAMS}
    if host := values.REDIS_HOST:
        params["host"] = host
    for name, param in (("REDIS_PORT", "port"), ("REDIS_DB", "db")):
        if settings.get(name) not in (None, ""):
            params[param] = getattr(values, name)
    if url := values.REDIS_URL or given.get("url"):
        return Address.parse(str(url).strip(), params)
    # A scrapy-redis project that names no server means the one on localhost.
    if params or class_path(settings.get("SCHEDULER")).startswith("scrapy_redis."):
        return Address(params)
    directory = values.FLEET_DIR
    return Address({"unix_socket_path": str(socket_path(directory))}, directory=directory)


def _jitter(values: FleetSettings) -> float:
    priority = values.settings.getpriority
    if (priority("RANDOMIZE_DOWNLOAD_DELAY") or 0) > (priority("DOWNLOAD_DELAY_JITTER") or 0):
        return 0.5 if values.RANDOMIZE_DOWNLOAD_DELAY else 0
    return min(values.DOWNLOAD_DELAY_JITTER, 1)


def _override(base: Limits, given: Any, where: str) -> Limits:
    if not isinstance(given, dict):
        raise ConfigError(f'{where} must be a dict such as {{"delay": 2, "concurrency": 1}}.')
    if unknown := sorted(map(str, set(given) - set(_LIMITS))):
        complaint = f"{where} has {unknown[0]!r}. Its keys are: {', '.join(_LIMITS[:5])}."
        if not where.startswith("DOWNLOAD_SLOTS"):
            raise ConfigError(complaint)
        # The setting is Scrapy's, which passes over what it does not know.
        logger.warning("%s The fleet ignores any other.", complaint)

    def read(key: str, kind: Setting[T]) -> T:
        return kind.read(given.get(key), f"{where}.{key}")

    jitter = base.jitter
    if "randomize_delay" in given:
        jitter = 0.5 if read("randomize_delay", Flag(False)) else 0
    return replace(
        base,
        delay=read("delay", Duration(base.delay)),
        concurrency=read("concurrency", Integer(base.concurrency, minimum=1)),
        jitter=min(read("jitter", Number(jitter)), 1),
        rate=read("rate", Number(base.rate)),
        burst=read("burst", Integer(base.burst, minimum=1)),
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


def _politeness(values: FleetSettings) -> Politeness:
    hosts = values.FLEET_HOSTS
    default = Limits(
        delay=values.DOWNLOAD_DELAY,
        concurrency=values.CONCURRENT_REQUESTS_PER_DOMAIN,
        jitter=_jitter(values),
    )
    default = _override(default, hosts.pop("*", {}), "FLEET_HOSTS['*']")
    domains: dict[str, Limits] = {}
    for name, given in hosts.items():
        limits = _override(default, given, f"FLEET_HOSTS[{name!r}]")
        if domains.setdefault(host := host_name(str(name), "FLEET_HOSTS"), limits) != limits:
            raise ConfigError(f"FLEET_HOSTS gives {host} two limits. A port is not another host.")
    slots = {
        name: _override(default, given, f"DOWNLOAD_SLOTS[{name!r}]")
        for name, given in values.DOWNLOAD_SLOTS.items()
        if name not in domains
    }
    auto = None
    if values.AUTOTHROTTLE_ENABLED:
        auto = AutoThrottle(
            start=values.AUTOTHROTTLE_START_DELAY,
            longest=values.AUTOTHROTTLE_MAX_DELAY,
            concurrency=values.AUTOTHROTTLE_TARGET_CONCURRENCY,
        )
    per_address = _per_address(values, default)
    return Politeness(default, domains, slots, auto, values.FLEET_HOST_GIVE_UP, per_address)


def _per_address(values: FleetSettings, default: Limits) -> Limits | None:
    # Scrapy has deprecated it, and warns at every read but this one.
    stored = values.settings.attributes.get("CONCURRENT_REQUESTS_PER_IP")
    per_ip = Integer(0).read(stored and stored.value, "CONCURRENT_REQUESTS_PER_IP")
    if not (per_ip or values.FLEET_PER_ADDRESS):
        return None
    base = replace(default, concurrency=per_ip or default.concurrency)
    return _override(base, values.FLEET_PER_ADDRESS, "FLEET_PER_ADDRESS")


def _pools(values: FleetSettings) -> tuple[str, ...]:
    pools = values.FLEET_POOLS
    if bad := [pool for pool in pools if not POOL_NAME.fullmatch(pool)]:
        raise ConfigError(f"FLEET_POOLS has {bad[0]!r}. A pool's name is letters, digits and _.-")
    return () if "all" in pools else tuple(pools)


def _rules(values: FleetSettings) -> Rules:
    outcomes = OUTCOMES | FIXED_OUTCOMES
    choices = [outcome.value for outcome in Action if outcome is not Action.WAIT]
    for name, outcome in values.FLEET_FAILURES.items():
        if name in FIXED_OUTCOMES or (name not in OUTCOMES and not values.FLEET_CLASSIFIER):
            raise ConfigError(f"FLEET_FAILURES has {name!r}. It can set: {', '.join(OUTCOMES)}.")
        if outcome not in choices:
            raise ConfigError(
                f"FLEET_FAILURES gives {name} the outcome {outcome!r}. Use: {', '.join(choices)}."
            )
        outcomes[name] = Action(outcome)
    statuses = None
    if not is_default(values.settings, "RETRY_HTTP_CODES"):
        codes = values.RETRY_HTTP_CODES
        if not all(code.isdecimal() for code in codes):
            raise ConfigError("RETRY_HTTP_CODES must list statuses, such as 500,503.")
        statuses = frozenset(map(int, codes))
    return Rules(outcomes, statuses, values.FLEET_BACKOFF, values.FLEET_BACKOFF_MAX)


def _classifier(values: FleetSettings) -> Callable[..., str | None] | None:
    if not (path := values.FLEET_CLASSIFIER):
        return None
    try:
        classifier: Callable[..., str | None] = load_object(path)
    except (ImportError, NameError, TypeError, ValueError) as error:
        raise ConfigError(f"FLEET_CLASSIFIER must be a function's dotted path ({error}).") from None
    return classifier
