"""The routes of ``fleet serve``, and its life from start to signal."""

import asyncio
import logging
import signal
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry

from crawler.errors import ConfigError, FleetError
from crawler.observe.exposition import authority, explain, healthy, metrics_response
from crawler.observe.server.access import refusal
from crawler.observe.server.api import Api
from crawler.observe.server.metrics import FleetMetrics
from crawler.observe.server.monitor import Monitor
from crawler.observe.server.records_api import RecordsApi

logger = logging.getLogger(__name__)

_PROBES = {"/healthz", "/readyz"}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # Trusted Types makes the browser itself refuse to treat any string as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _file_route(path: str, name: str, body: bytes) -> web.RouteDef:
    async def send(request: web.Request) -> web.Response:
        kind = _TYPES[name.rpartition(".")[2]]
        return web.Response(body=body, content_type=kind, charset="utf-8")

    return web.get(path, send)


def _page_routes() -> list[web.RouteDef]:
    folder = files("crawler.observe.server") / "static"
    return [
        _file_route("/" if one.name == "index.html" else f"/static/{one.name}", one.name, body)
        for one in folder.iterdir()
        if one.name.rpartition(".")[2] in _TYPES and (body := one.read_bytes())
    ]


def build_app(monitor: Monitor, token: str) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _PROBES and (no := refusal(request.method, request.headers, token)):
            challenge = {"WWW-Authenticate": 'Basic realm="fleet"'} if no.status == 401 else {}
            return web.Response(status=no.status, text=no.reason, headers=challenge)
        try:
            return await handler(request)
        except FleetError as error:
            status = 400 if isinstance(error, ConfigError) else 503
            return web.Response(status=status, text=str(error), charset="utf-8")

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def metrics(request: web.Request) -> web.Response:
        try:
            snapshots = [snapshot for _, snapshot in await monitor.ask(monitor.snapshots)]
        except FleetError:
            snapshots = None
        registry = CollectorRegistry()
        registry.register(FleetMetrics(snapshots))
        return metrics_response(request, registry)

    async def ready(request: web.Request) -> web.Response:
        try:
            await monitor.ask(monitor.redis.client.ping)
        except FleetError:
            # Not the error: this route needs no token, and that names the server.
            return web.Response(status=503, text="Redis is away.\n")
        return web.Response(text="ok\n")

    async def targets(request: web.Request) -> web.Response:
        addresses = await monitor.ask(monitor.targets)
        return web.json_response([{"targets": addresses}] if addresses else [])

    app = web.Application(middlewares=[guard], client_max_size=64 * 1024)
    app.on_response_prepare.append(add_headers)
    app.router.add_get("/metrics", metrics)
    app.router.add_get("/healthz", healthy)
    app.router.add_get("/readyz", ready)
    app.router.add_get("/targets", targets)
    app.add_routes([*_page_routes(), *Api(monitor).routes(), *RecordsApi(monitor).routes()])
    return app


async def serve(monitor: Monitor, host: str, port: int, token: str) -> None:
    """Returns on SIGINT or SIGTERM."""
    runner = web.AppRunner(build_app(monitor, token), access_log=None, shutdown_timeout=2)
    await runner.setup()
    history = asyncio.create_task(monitor.keep_history())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, history.cancel)
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise FleetError(
                f"Cannot listen on {authority(host, port)} ({explain(error)}). "
                "Choose another --port or --host."
            ) from None
        address = authority(host, runner.addresses[0][1])
        logger.info("The dashboard is at http://%s/ and the metrics at /metrics.", address)
        await asyncio.wait([history])
        if not history.cancelled():
            history.result()
    finally:
        history.cancel()
        await runner.cleanup()
