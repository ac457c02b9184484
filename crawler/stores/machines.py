"""Notices a crawl whose records are being split between the files of several machines."""

import asyncio
import logging
import socket
from contextlib import suppress

from crawler.errors import StoreUnavailable
from crawler.frontier.crawl import Crawl
from crawler.frontier.inspector import Inspector
from crawler.stores.base import Store

logger = logging.getLogger(__name__)
# No spider has an empty name.
_NOTES = ("", "machine")
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0


async def warn_if_split(crawl: Crawl, store: Store) -> None:
    """Each machine signs its file. Containers that share a volume find each other's names there."""
    pause = _FIRST_PAUSE
    suspects: set[str] = set()
    with suppress(StoreUnavailable):
        await store.put_notes(*_NOTES, {socket.gethostname(): True})
        while True:
            workers = await crawl.redis.persist(Inspector(crawl).workers)
            machines = {worker["name"].rsplit(":", 2)[0] for worker in workers}
            strangers = machines - set(await store.get_notes(*_NOTES, machines))
            # A worker joins the run a moment before it signs, so it must be missed twice.
            if confirmed := strangers & suspects:
                store.is_split = True
                logger.warning(
                    "Workers on %s share this crawl but not the file %s, so no machine will have "
                    "all the records. Set FLEET_STORE to a MongoDB or PostgreSQL that all reach.",
                    ", ".join(sorted(confirmed)),
                    store.description,
                )
                return
            suspects = strangers
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
