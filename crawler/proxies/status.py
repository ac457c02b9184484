"""Routes as ``fleet status`` shows them."""

from typing import Any

import msgpack

from crawler.frontier.crawl import Crawl

#: Workers report every route of theirs each minute, so one this far behind has left the policy.
_GONE_AFTER_MS = 300_000


def route_keys(crawl: Crawl) -> tuple[str, str]:
    """The keys of ``lua/routes.lua``."""
    return crawl.home["route_trouble"], crawl.home["route_figures"]


async def route_views(crawl: Crawl) -> list[dict[str, Any]]:
    """Routes in trouble come first. ``state`` is ok, quarantined or probation."""

    async def read(key: str) -> dict[str, Any]:
        found = await crawl.redis.persist(lambda: crawl.redis.client.hgetall(key))
        return {name.decode(): msgpack.unpackb(packed) for name, packed in found.items()}

    trouble, figures = [await read(key) for key in route_keys(crawl)]
    newest = max((row[5] for row in figures.values()), default=0)
    views = [
        {
            "name": name,
            "state": trouble.get(name, {}).get("state", "ok"),
            "reason": trouble.get(name, {}).get("reason", ""),
            "requests": int(requests),
            "usable_rate": round(usable / ended, 3) if ended else None,
            "latency_ms": round(latency / timed, 1) if timed else None,
        }
        for name, (requests, ended, usable, timed, latency, at) in figures.items()
        if newest - at < _GONE_AFTER_MS
    ]
    return sorted(views, key=lambda view: (view["state"] == "ok", view["name"]))
