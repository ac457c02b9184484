"""What a worker's endpoint and ``fleet serve`` share of HTTP."""

import os

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder


def metrics_response(request: web.Request, registry: CollectorRegistry) -> web.Response:
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return web.Response(body=encode(registry), headers={"Content-Type": content_type})


async def healthy(request: web.Request) -> web.Response:
    """Answered on the event loop, so a process that hangs does not answer."""
    return web.Response(text="ok\n")


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def explain(error: OSError) -> str:
    """Why a port cannot be listened on. A failed look-up has a negative number."""
    return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
