"""Sends rows to a browser as a file, in the formats of ``fleet export``."""

import asyncio
import io
import logging
from collections.abc import AsyncIterable
from typing import IO, Any, cast
from urllib.parse import quote

from aiohttp import web

from crawler.errors import ConfigError, FleetError
from crawler.stores.export import EXPORTERS, Row

logger = logging.getLogger(__name__)

_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}


class _Body(io.RawIOBase):
    """A response's body, as a file for another thread."""

    def __init__(self, response: web.StreamResponse) -> None:
        self._response = response
        self._loop = asyncio.get_running_loop()

    def write(self, content: Any) -> int:
        asyncio.run_coroutine_threadsafe(self._response.write(content), self._loop).result()
        return len(content)


async def send_rows(
    request: web.Request, name: str, format_: str, pages: AsyncIterable[list[Row]]
) -> web.StreamResponse:
    if format_ not in _TYPES:
        raise ConfigError(f"Give 'format' as one of: {', '.join(_TYPES)}.")
    file = f"attachment; filename*=UTF-8''{quote(name, safe='')}.{format_}"
    response = web.StreamResponse(headers={"Content-Disposition": file})
    response.content_type, response.charset = _TYPES[format_], "utf-8"
    await response.prepare(request)
    if request.method == "HEAD":
        return response
    exporter = EXPORTERS[format_](cast(IO[bytes], _Body(response)))
    try:
        async for rows in pages:
            if request.transport is None:
                return response
            await asyncio.to_thread(exporter.add, rows)
        await asyncio.to_thread(exporter.finish)
    except (FleetError, OSError) as error:
        logger.warning("The download of %s was cut short. %s", name, error)
        # Without its last chunk, the browser does not take the file for a whole one.
        if request.transport:
            request.transport.abort()
    return response
