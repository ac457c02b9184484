"""Asks a proxy whether it is there and takes the login, without involving any site."""

import asyncio
import os
import re
import ssl
from functools import cache
from urllib.parse import urlsplit

from crawler.policy.routes import Route

PATIENCE = 5
WRONG_LOGIN = "refuses the credentials (407)"


@cache
def _tls(verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def connect(address: str, verify: bool) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    parts = urlsplit(address)
    tls = _tls(verify) if parts.scheme == "https" else None
    return await asyncio.open_connection(
        parts.hostname, parts.port or (443 if tls else 80), ssl=tls
    )


def status_of(head: bytes) -> int | None:
    found = re.match(rb"HTTP/\S+ (\d{3})", head)
    return int(found[1]) if found else None


async def knock(route: Route, encoding: str = "latin-1", verify: bool = False) -> str:
    """What is wrong with the proxy, or nothing. It is asked for its own address."""
    place = urlsplit(route.address).netloc.encode("idna")
    lines = [b"HEAD http://%s/ HTTP/1.1" % place, b"Host: " + place, b"Connection: close"]
    if login := route.authorization(encoding):
        lines.append(b"Proxy-Authorization: " + login)
    writer = None
    try:
        async with asyncio.timeout(PATIENCE):
            reader, writer = await connect(route.address, verify)
            writer.write(b"\r\n".join([*lines, b"", b""]))
            head = await reader.read(100)
    except TimeoutError:
        return f"does not answer within {PATIENCE} s"
    except OSError as error:
        is_plain = (error.errno or 0) > 0 and not isinstance(error, ssl.SSLError)
        return f"cannot be reached ({os.strerror(error.errno or 0) if is_plain else error})"
    finally:
        if writer:
            writer.close()
    if status_of(head) == 407:
        return WRONG_LOGIN
    # Some proxies hang up on a request for themselves.
    return "does not speak HTTP" if head and status_of(head) is None else ""
