"""Where Redis is, and how to make a client for it."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio import Redis, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from crawler.errors import ConfigError
from crawler.frontier.cluster import ClusterClient

_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")


@dataclass(frozen=True)
class Address:
    """Where Redis is: redis-py's ``params``, and the ``directory`` of an embedded server."""

    params: dict[str, Any] = field(repr=False)
    sentinels: tuple[tuple[str, int], ...] = ()
    service: str = ""
    directory: Path | None = None

    @classmethod
    def parse(cls, url: str, params: dict[str, Any] | None = None) -> "Address":
        scheme = url.partition("://")[0]
        if scheme not in _SCHEMES:
            raise ConfigError(
                "REDIS_URL must look like redis://host:6379/0. "
                f"Its scheme is one of: {', '.join(_SCHEMES)}."
            )
        given = {**(params or {}), **({"ssl": True} if scheme.startswith("rediss") else {})}
        try:
            if scheme.endswith("+sentinel"):
                return cls._parse_sentinel(url, given)
            found: dict[str, Any] = dict(parse_url(url))
        except ValueError:
            # The library's message may quote a part of the password.
            raise ConfigError(
                "REDIS_URL cannot be read. Check its port, and percent-encode the password."
            ) from None
        found.pop("connection_class", None)
        if "path" in found:
            found["unix_socket_path"] = found.pop("path")
        return cls({**given, **found})

    @classmethod
    def _parse_sentinel(cls, url: str, params: dict[str, Any]) -> "Address":
        parts = urlsplit(url)
        login, _, nodes = parts.netloc.rpartition("@")
        username, _, password = (unquote(part) for part in login.partition(":"))
        service, _, database = parts.path.strip("/").partition("/")
        if not service:
            raise ConfigError("REDIS_URL must name the service: redis+sentinel://host:26379/NAME.")
        params |= dict(parse_qsl(parts.query))
        params["db"] = int(database or 0)
        params["username"] = username or params.get("username")
        params["password"] = password or params.get("password")
        places = [urlsplit(f"//{node}") for node in nodes.split(",")]
        return cls(params, tuple((p.hostname or "", p.port or 26379) for p in places), service)

    def __str__(self) -> str:
        if self.sentinels:
            return f"{self.service} behind " + ",".join(f"{h}:{p}" for h, p in self.sentinels)
        return self.params.get("unix_socket_path") or "{}:{}".format(*self._host_and_port())

    def _host_and_port(self) -> tuple[str, int]:
        return self.params.get("host", "localhost"), int(self.params.get("port", 6379))

    def cli(self, cluster: bool = False) -> str:
        """The ``redis-cli`` line that reaches it. A password is asked for, never shown."""
        words = ["redis-cli"]
        if path := self.params.get("unix_socket_path"):
            words += ["-s", path]
        elif self.sentinels:
            words += ["-h", "PRIMARY_HOST", "-p", "PRIMARY_PORT"]
        else:
            host, port = self._host_and_port()
            words += ["-h", host, "-p", str(port)]
        for name, option in (("db", "-n"), ("username", "--user"), ("ssl_ca_certs", "--cacert")):
            if self.params.get(name):
                words += [option, str(self.params[name])]
        for name, option in (("ssl", "--tls"), ("password", "--askpass")):
            if self.params.get(name):
                words.append(option)
        return shlex.join([*words, "-c"] if cluster else words)

    def _client_params(self) -> dict[str, Any]:
        # Callers repeat a call themselves, so that they can report the outage.
        fixed = {"protocol": 2, "decode_responses": False, "retry": Retry(NoBackoff(), 0)}
        return {"socket_timeout": 15, "socket_connect_timeout": 5, **self.params, **fixed}

    def client(self) -> Redis:
        params = self._client_params()
        if not self.sentinels:
            return Redis(**params)
        login = {"password": params.pop("sentinel_password", None), "username": None, "db": 0}
        sentinel = Sentinel(self.sentinels, sentinel_kwargs=params | login, **params)
        client: Redis = sentinel.master_for(self.service)
        return client

    def cluster_client(self) -> ClusterClient:
        params = self._client_params()
        params["host"], params["port"] = self._host_and_port()
        params.pop("db", None)
        # Redirections while slots move count as retries.
        params["retry"] = Retry(NoBackoff(), 3)
        return ClusterClient(**params)
