"""Named sessions: their state in Redis, held by one job at a time."""

import asyncio
import logging
import os
from collections.abc import Coroutine
from time import monotonic
from typing import Any, NoReturn
from urllib.parse import quote

from scrapy import Request

from crawler.frontier.keys import Keys
from crawler.scheduling.job import HandBack, Job
from crawler.scheduling.worker import Worker
from crawler.sessions.common_jars import CommonJars
from crawler.sessions.jar import Jar, StoredCookie
from crawler.sessions.restart import restart_flow
from crawler.sessions.sealing import Sealer

logger = logging.getLogger(__name__)

_MERGE_TIMEOUT = 30


class Session:
    """A named session's cookies, local storage and routes, while a job holds it."""

    def __init__(self, name: str, holder: str, epoch: bytes, state: dict[str, Any]) -> None:
        self.name = name
        #: Empty for the copy of a download that is no job.
        self.holder = holder
        #: Tells this life of the session from one that was lost.
        self.epoch = epoch
        self.is_changed = False
        self.load(state)
        #: What a copy was made from, which tells what it has changed.
        self.base = [] if holder else list(self.jar.cookies())

    def load(self, state: dict[str, Any]) -> None:
        #: The routes that it has gone by: one for each rule that its hosts fall under.
        self.routes: list[str] = state.get("routes", [])
        self.jar = Jar(self.touch, self.touch)
        self.jar.storage = state.get("storage", {})
        for row in state.get("cookies", ()):
            self.jar.put(StoredCookie.read(row), quietly=True)

    def touch(self, *_: object) -> None:
        self.is_changed = True

    def state(self) -> dict[str, Any]:
        cookies = list(self.jar.cookies())
        return {"routes": self.routes, "cookies": cookies, "storage": self.jar.storage}


class Sessions:
    """The named sessions that this worker's jobs hold, and the jars of jobs that name none."""

    def __init__(self, worker: Worker, sealer: Sealer, ttl: float) -> None:
        self.held: dict[Job, Session] = {}
        self._worker = worker
        self._sealer = sealer
        self._ttl = int(ttl * 1000)
        self._common: CommonJars | None = None

    @property
    def common(self) -> CommonJars:
        run = self._worker.membership.run.id
        if self._common is None or self._common.run != run:
            self._common = CommonJars(self._worker, run, self._sealer, self._ttl / 1000)
        return self._common

    async def restart(self, job: Job, lost_epoch: bytes, why: str) -> NoReturn:
        await restart_flow(self._worker.spider, self._worker.enqueuer, job, lost_epoch, why)

    def name_of(self, request: Request) -> str | None:
        """A ``cookiejar`` lasts for one run, as in Scrapy. A ``session_key`` outlives it."""
        if (key := request.meta.get("session_key")) is not None:
            return f"key:{quote(str(key), safe='')}"
        if (key := request.meta.get("cookiejar")) is not None:
            return f"jar:{self._worker.membership.run.id}:{quote(repr(key), safe='')}"
        return None

    def _place(self, name: str) -> tuple[Keys, list[str]]:
        shard = self._worker.crawl.shard_of(name)
        return shard, [shard[f"sessions:{name}"]]

    def _call(
        self, script: str, keys: list[str], **arguments: Any
    ) -> Coroutine[Any, Any, dict[bytes, Any]]:
        # A release that a failover forgot would lock the session for as long as this worker lives.
        call = self._worker.redis.call(script, keys, arguments, durable=script == "session_save")
        return self._worker.unless_stopping(call)

    async def take(self, name: str, job: Job) -> Session:
        """Raises HandBack if another job has it. This one then waits its turn in Redis."""
        crawl, lease = self._worker.crawl, job.lease
        own_shard = crawl.shard_of(lease.job.host)
        number = crawl.shards.index(own_shard)
        holder = f"{lease.owner}/{number}/{lease.token}"
        while not job.settled:
            if b"epoch" in (reply := await self._claim(name, lease.owner, holder, number)):
                session = self.held[job] = Session(name, holder, reply[b"epoch"], {})
                if job.settled:
                    await self.release(self.held.pop(job))
                    break
                session.load(self._open(reply.get(b"state")))
                return session
            place = {"line": name, "owner": lease.owner, "token": lease.token}
            if (await self._call("session_wait", [own_shard.crawl], **place))[b"waits"]:
                break
        raise HandBack

    async def _claim(self, name: str, owner: str, holder: str, number: int) -> dict[bytes, Any]:
        shard, keys = self._place(name)
        claim = {"owner": owner, "holder": holder, "alive": shard.alive(""), "shard": number}
        return await self._call("session_take", keys, epoch=os.urandom(6), ttl=self._ttl, **claim)

    def _open(self, sealed: bytes | None) -> dict[str, Any]:
        state: dict[str, Any] = self._sealer.open(sealed) if sealed else {}
        return state

    async def look_at(self, name: str) -> Session:
        """For a download that is no job, such as one that a callback awaits."""
        if own := next((one for one in self.held.values() if one.name == name), None):
            return own
        redis, (key,) = self._worker.redis, self._place(name)[1]
        read = redis.persist(lambda: redis.client.hget(key, "state"))
        return Session(name, "", b"", self._open(await self._worker.unless_stopping(read)))

    async def save(self, session: Session, **more: Any) -> None:
        """Raises HandBack if the session was removed or taken away meanwhile."""
        if not session.holder:
            await self._merge(session)
        elif not (await self._write(session, **more))[b"held"]:
            raise HandBack

    async def _merge(self, copy: Session) -> None:
        """Take the session for a moment, to give it the changes that were made to a copy."""
        owner = self._worker.frontier.owner
        holder, give_up_at = f"{owner}/{os.urandom(4).hex()}", monotonic() + _MERGE_TIMEOUT
        while b"busy" in (reply := await self._claim(copy.name, owner, holder, 0)):
            if monotonic() > give_up_at:
                logger.warning(
                    "The session %s stayed busy, so a download's cookies are lost.", copy.name
                )
                return
            await asyncio.sleep(0.02)
        session = Session(copy.name, holder, reply[b"epoch"], {})
        try:
            session.load(self._open(reply.get(b"state")))
            cookies = set(copy.jar.cookies())
            for place in {one[:3] for one in copy.base} - {one[:3] for one in cookies}:
                session.jar.put(StoredCookie(*place))
            for one in cookies.difference(copy.base):
                session.jar.put(one)
            session.jar.storage |= copy.jar.storage
            session.routes += [name for name in copy.routes if name not in session.routes]
            session.touch()
            copy.base, copy.is_changed = list(cookies), False
        finally:
            await self.release(session)

    async def _write(self, session: Session, **more: Any) -> dict[bytes, Any]:
        if session.is_changed:
            session.is_changed = False
            more["state"] = self._sealer.seal(session.state())
        keys = self._place(session.name)[1]
        return await self._call("session_save", keys, holder=session.holder, ttl=self._ttl, **more)

    async def start_over(self, session: Session) -> None:
        session.load({})
        session.epoch, session.is_changed = os.urandom(6), True
        await self.save(session, epoch=session.epoch)

    async def release(self, session: Session) -> None:
        reply, shards = await self._write(session, release=True), self._worker.crawl.shards
        # A session that was removed has forgotten where its jobs wait.
        lines = [shards[number] for number in reply[b"lines"]] if reply[b"held"] else shards
        await asyncio.gather(*(self.wake(session.name, shard) for shard in lines))

    async def wake(self, name: str, shard: Keys) -> None:
        if (await self._call("session_wake", [shard.crawl], line=name))[b"woke"]:
            self._worker.frontier.flush()  # Lease it now, not at the next poll.
