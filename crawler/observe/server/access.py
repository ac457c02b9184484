"""Who may ask what of ``fleet serve``."""

import base64
import hmac
import ipaddress
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from crawler.errors import ConfigError

_SHORTEST_TOKEN = 16


class AccessDenied(NamedTuple):
    """The HTTP answer to a request that may not be served."""

    status: int
    reason: str


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def checked_token(token: str, host: str) -> str:
    token = token.strip()
    advice = "Set FLEET_SERVE_TOKEN to a random one, such as from `openssl rand -hex 24`."
    if not token and not is_loopback(host):
        raise ConfigError(
            f"Anyone who reaches {host or 'this machine'} could pause a crawl, so listening there "
            f"needs a token. {advice}"
        )
    if token and (len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable())):
        raise ConfigError(f"A token has at least {_SHORTEST_TOKEN} ASCII characters. {advice}")
    return token


def _offered(authorization: str) -> bytes:
    """A bearer token or, as a browser sends it, the password of any user."""
    scheme, _, value = authorization.partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
        return value.strip().encode() if scheme.lower() == "bearer" else b""
    except ValueError:
        return b""


def _is_same_origin(headers: Mapping[str, str]) -> bool:
    if site := headers.get("Sec-Fetch-Site"):
        return site in {"same-origin", "none"}
    # Browsers send that header only to loopback and over TLS. Other clients send neither.
    origin = headers.get("Origin")
    return origin is None or origin.partition("://")[2] == headers.get("Host")


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def refusal(method: str, headers: Mapping[str, str], token: str) -> AccessDenied | None:
    if token and not hmac.compare_digest(
        _offered(headers.get("Authorization", "")), token.encode()
    ):
        return AccessDenied(401, "Give FLEET_SERVE_TOKEN as a bearer token, or as the password.")
    # Any site can point a name of its own at 127.0.0.1, and would then be the same origin.
    if not token and not is_loopback(_host_name(headers.get("Host", "localhost"))):
        return AccessDenied(
            403, "Use 127.0.0.1 or localhost. Any other name needs FLEET_SERVE_TOKEN."
        )
    if method in {"GET", "HEAD"}:
        return None
    if not _is_same_origin(headers):
        return AccessDenied(403, "Changes are taken only from the dashboard's own page.")
    # No form can send this type, and no other site's script may without asking first.
    if headers.get("Content-Type", "").partition(";")[0].strip() != "application/json":
        return AccessDenied(415, "Send application/json.")
    return None
