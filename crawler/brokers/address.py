"""Reads a broker's URL. Imports no client."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from importlib.util import find_spec
from urllib.parse import quote, unquote

from w3lib.http import basic_auth_header

from crawler.config.fleet import host_name
from crawler.config.options import parse_duration
from crawler.errors import ConfigError

#: A scheme's client, and the extra that installs it.
CLIENTS = {
    "amqp": ("pika", "rabbitmq"),
    "amqps": ("pika", "rabbitmq"),
    "kafka": ("confluent_kafka", "kafka"),
}
_COMMON = ("queue", "dead", "declare", "prefetch")
_TLS = ("cafile", "certfile", "keyfile")
_RABBITMQ = (
    *_COMMON,
    *("exchange", "routing_key", "domains", "ttl", "delivery_limit", "heartbeat", "management"),
    *_TLS,
)
_KAFKA = (*_COMMON, "topic", "group", "partitions")
_RANGES = {
    "prefetch": (1, 2000),
    "delivery_limit": (1, 10**6),
    "heartbeat": (1, 3600),
    "partitions": (1, 10**4),
}
_FLAGS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_SERVER = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::(\d{1,5}))?", re.A)
# Leaves room for our suffixes within the brokers' limits of 249 and 255.
_TOPIC = re.compile(r"(?!\.+$)[\w.-]{1,200}", re.A)
_QUEUE = re.compile(r"(?!amq\.)[^\x00-\x1f]+")


class Purpose(StrEnum):
    """What a queue holds. Its value follows the crawl's name in a queue that no URL names."""

    SEEDS = ""
    RECORDS = ".records"
    SPILL = ".spill"


@dataclass(frozen=True)
class BrokerAddress:
    """A broker's URL, parsed: its servers, login, queue and options."""

    scheme: str
    servers: tuple[tuple[str, int], ...]
    purpose: Purpose
    #: The setting or argument that gave the URL, for messages.
    setting: str
    #: The queue or topic. Empty until ``named``, if the URL has none.
    queue: str = ""
    user: str = ""
    password: str = field(default="", repr=False)
    vhost: str = "/"
    options: Mapping[str, str] = field(default_factory=dict, repr=False)
    #: The domains of each group that has a queue of its own.
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def is_kafka(self) -> bool:
        return self.scheme == "kafka"

    @property
    def hosts(self) -> str:
        return ",".join(f"[{h}]:{p}" if ":" in h else f"{h}:{p}" for h, p in self.servers)

    @property
    def server(self) -> str:
        """Fit to print."""
        return f"{self.scheme}://{self.hosts}" + ("" if self.vhost == "/" else f"/{self.vhost}")

    def __str__(self) -> str:
        joint = "/" if self.is_kafka else "?queue="
        return self.server + (joint + self.queue if self.queue else "")

    @property
    def login(self) -> tuple[str, str]:
        return (self.user, self.password) if self.user else ("guest", "guest")

    @property
    def dead_queue(self) -> str:
        return self.options.get("dead") or f"{self.queue}.dead"

    @property
    def may_declare(self) -> bool:
        return _FLAGS[self.options.get("declare", "true").lower()]

    def number(self, name: str, default: int) -> int:
        return int(self.options.get(name, default))

    def management_request(self, kind: str, name: str) -> tuple[str, dict[str, str]]:
        """The URL of a queue or policy in RabbitMQ's management API, and the headers to send."""
        path = "/".join(quote(part, safe="") for part in (kind, self.vhost, name))
        login = basic_auth_header(*self.login, encoding="utf-8").decode()
        return f"{self.options['management'].rstrip('/')}/api/{path}", {"Authorization": login}

    def named(self, crawl: str) -> "BrokerAddress":
        return self if self.queue else replace(self, queue=self.checked(crawl + self.purpose))

    def for_spill(self) -> "BrokerAddress":
        """The default spill queue on the same broker."""
        kept = {
            name: value
            for name, value in self.options.items()
            if name in (*_TLS, "declare", "heartbeat", "management") or "." in name
        }
        return replace(self, purpose=Purpose.SPILL, queue="", options=kept, groups={})

    def checked(self, name: str) -> str:
        if self.is_kafka and not _TOPIC.fullmatch(name):
            raise ConfigError(
                f"{self.setting}: {name!r} cannot be a Kafka topic. Name one of up to 200 letters, "
                "digits and ._- in the URL: kafka://HOST/TOPIC."
            )
        if not _QUEUE.fullmatch(name) or len(name.encode(errors="replace")) > 200:
            raise ConfigError(
                f"{self.setting}: {name!r} cannot be a RabbitMQ queue. Name one of up to 200 "
                "bytes that does not begin with 'amq.' in the URL: amqp://HOST/?queue=NAME."
            )
        return name


def is_broker(url: str) -> bool:
    return url.strip().partition("://")[0].lower() in CLIENTS


def parse(url: str, purpose: Purpose, setting: str) -> BrokerAddress:
    """Raises ``ConfigError``, whose message never repeats a password."""
    if not is_broker(url):
        raise ConfigError(
            f"{setting} must be a URL that starts with amqp://, amqps:// or kafka://."
        )
    scheme, _, rest = url.strip().partition("://")
    scheme = scheme.lower()
    rest, _, query = rest.partition("?")
    authority, _, path = rest.partition("/")
    login, _, hosts = authority.rpartition("@")
    user, _, password = login.partition(":")
    servers = _servers(scheme, hosts)
    if not servers or "@" in path or "#" in rest:
        raise ConfigError(
            f"{setting} has a URL whose host cannot be read. Write {scheme}://USER:PASSWORD@HOST:"
            "PORT, with any of /?#@ in the password percent-encoded."
        )
    options = _options(query, scheme, setting)
    queue, vhost = options.get("queue") or options.get("topic", ""), unquote(path) or "/"
    if scheme == "kafka":
        queue, vhost = queue or unquote(path).strip("/"), "/"
    groups = _groups(options, setting) if scheme != "kafka" else {}
    user, password = unquote(user), unquote(password)
    address = BrokerAddress(
        scheme, servers, purpose, setting, "", user, password, vhost, options, groups
    )
    if "dead" in options:
        address.checked(options["dead"])
    client, extra = CLIENTS[scheme]
    if find_spec(client) is None:
        raise ConfigError(
            f"{setting} has a {scheme}:// URL, whose client is missing. "
            f"Run: pip install 'scrapy-fleet[{extra}]'"
        )
    return replace(address, queue=address.checked(queue)) if queue else address


def _servers(scheme: str, hosts: str) -> tuple[tuple[str, int], ...]:
    default = {"amqp": 5672, "amqps": 5671, "kafka": 9092}[scheme]
    servers = []
    for host in hosts.split(","):
        match = _SERVER.fullmatch(host.strip())
        if not match or not 0 < int(match[3] or default) < 65536:
            return ()
        servers.append((match[1] or match[2], int(match[3] or default)))
    return tuple(servers)


def _options(query: str, scheme: str, setting: str) -> dict[str, str]:
    known, dotted = (_KAFKA, r"\w+(\.\w+)+") if scheme == "kafka" else (_RABBITMQ, r"group\..+")
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, _, value = (unquote(part).strip() for part in pair.partition("="))
        if name not in known and not re.fullmatch(dotted, name):
            # What follows a stray ? or & may be the rest of a password.
            shown = f" {name!r}" if value and re.fullmatch(r"[a-zA-Z_.-]{1,40}", name) else ""
            raise ConfigError(
                f"{setting} has a URL with the unknown option{shown}. "
                f"The options are: {', '.join(known)}."
            )
        if not value or name in options:
            raise ConfigError(f"{setting} has a URL whose option {name} needs exactly one value.")
        _check_value(name, value, f"{name} in {setting}")
        options[name] = value
    if scheme == "amqp" and options.keys() & set(_TLS):
        raise ConfigError(f"{setting} has certificates in an amqp:// URL. Use amqps:// for TLS.")
    return options


def _check_value(name: str, value: str, where: str) -> None:
    if name in _RANGES:
        least, most = _RANGES[name]
        if not re.fullmatch(r"[0-9]{1,9}", value) or not least <= int(value) <= most:
            raise ConfigError(f"{where} is {value!r}. Give a whole number from {least} to {most}.")
    elif name == "declare" and value.lower() not in _FLAGS:
        raise ConfigError(f"{where} is {value!r}. Give true or false.")
    elif name == "ttl" and not 0.001 <= parse_duration(value, where) <= 3650 * 86400:
        raise ConfigError(f"{where} is {value!r}. Give a duration from 1ms to 3650d.")
    elif name == "management" and not re.match(r"https?://[^/]", value):
        raise ConfigError(f"{where} must be a URL such as http://HOST:15672.")
    elif name in {"exchange", "routing_key"} and len(value.encode(errors="replace")) > 200:
        raise ConfigError(f"{where} is longer than 200 bytes. Give a shorter name.")


def _groups(options: dict[str, str], setting: str) -> dict[str, tuple[str, ...]]:
    def domains(text: str) -> tuple[str, ...]:
        names = (host_name(part, setting) for part in text.split(",") if part.strip())
        return tuple(dict.fromkeys(names))

    groups: dict[str, tuple[str, ...]] = {d: (d,) for d in domains(options.get("domains", ""))}
    for name in [name for name in options if name.startswith("group.")]:
        group = name.removeprefix("group.")
        if not re.fullmatch(r"[\w-]{1,40}", group, re.A) or group in {
            *("high", "dead", "rest", "records", "spill"),
            *groups,
        }:
            raise ConfigError(f"{setting} cannot have a group named {group!r}. Rename it.")
        groups[group] = domains(options.pop(name))
    owners = [(domain, group) for group, own in groups.items() for domain in own]
    for domain, group in owners:
        for wider, other in owners:
            if group != other and f".{domain}".endswith(f".{wider}"):
                raise ConfigError(
                    f"{setting} would put the seeds of {domain} in two queues, {group} and "
                    f"{other}. Give each domain one queue."
                )
    return groups
