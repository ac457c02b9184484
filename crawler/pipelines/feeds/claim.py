"""What Redis keeps of a run's feed, so that all of the run's workers spool to one place."""

import json
import secrets
import socket
from typing import NamedTuple

from crawler.frontier.crawl import Crawl
from crawler.pipelines.feeds.spool import Spool

_FIELD = "feed"


class Claim(NamedTuple):
    """The word of a run's first worker with a feed."""

    #: Also in the spool, which proves that a worker has the same store, under whatever URL.
    token: str
    store: str
    machine: str
    #: The ids of its feeds.
    feeds: list[str]

    @property
    def where(self) -> str:
        is_file = self.store.startswith("sqlite:")
        return f"{self.store} on {self.machine}" if is_file else self.store

    async def is_in(self, spool: Spool) -> bool:
        return bool(await spool.get(self.token))


async def claim_of(crawl: Crawl, run: int) -> Claim | None:
    redis, sheet = crawl.redis, crawl.home[f"runs:{run}"]
    found = await redis.persist(lambda: redis.client.hget(sheet, _FIELD))
    return Claim(*json.loads(found)) if found else None


async def claim(crawl: Crawl, run: int, spool: Spool, feeds: list[str]) -> Claim:
    """The run's claim, which is for ``spool`` unless another worker was first."""
    redis, sheet = crawl.redis, crawl.home[f"runs:{run}"]
    own = Claim(secrets.token_hex(8), spool.store.description, socket.gethostname(), feeds)
    while not (found := await claim_of(crawl, run)):
        await spool.put(own.token, True)
        await redis.persist(lambda: redis.client.hsetnx(sheet, _FIELD, json.dumps(own)))
    return found
