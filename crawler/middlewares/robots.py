"""robots.txt by RFC 9309, fetched once for the whole fleet."""

import asyncio
import logging
import zlib
from dataclasses import dataclass
from time import monotonic

from cachetools import LRUCache
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest, NotConfigured
from scrapy.http.request import NO_CALLBACK
from scrapy.robotstxt import RobotParser
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import build_from_crawler, load_object

from crawler.download_state import RobotsRequest
from crawler.frontier.jobs import Field
from crawler.middlewares._base import FleetMiddleware
from crawler.outcomes import JobFailed, Skip
from crawler.policy.robots import explain_refusal
from crawler.scheduling.enqueuer import host_of
from crawler.scheduling.job import HandBack, Job

logger = logging.getLogger(__name__)

ORIGINS_KEPT = 10_000
#: RFC 9309 asks that at least 500 KiB be read.
LARGEST_FILE = 512 * 1024
POLL_SECONDS = 0.1


@dataclass(slots=True)
class _Rules:
    parser: RobotParser
    packed: bytes
    expires: float
    #: By user agent.
    delays: dict[str, float]


class RobotsMiddleware(FleetMiddleware):
    """Skips what a site's robots.txt refuses, and keeps to its Crawl-delay."""

    def __init__(self, crawler: Crawler) -> None:
        if not crawler.settings.getbool("ROBOTSTXT_OBEY"):
            raise NotConfigured
        super().__init__(crawler)
        self._parser_class = load_object(crawler.settings["ROBOTSTXT_PARSER"])
        self._robots_agent = crawler.settings["ROBOTSTXT_USER_AGENT"]
        self._default_agent = crawler.settings["USER_AGENT"] or ""
        self._rules: LRUCache[str, _Rules] = LRUCache(ORIGINS_KEPT)
        self._loading: dict[str, asyncio.Event] = {}

    async def process_request(self, request: Request) -> None:
        url = urlparse_cached(request)
        if request.meta.get("dont_obey_robotstxt") or url.scheme not in {"http", "https"}:
            return
        job = self.worker.jobs.active.get(request)
        origin = f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}"
        rules = self._current(origin) or await self._load(origin, request, job)
        own = request.headers.get(b"User-Agent")
        agent = self._robots_agent or (own.decode("latin-1") if own else self._default_agent)
        if not rules.parser.allowed(request.url, agent):
            self.crawler.stats.inc_value("robotstxt/forbidden")
            if job and Field.FROM_START in job.payload and not self.worker.refusal:
                text = zlib.decompress(rules.packed).decode("utf-8-sig", errors="replace")
                self.worker.refusal = explain_refusal(text, origin, agent, url.path or "/")
            raise Skip("robots", f"refused by {origin}/robots.txt")
        if agent not in rules.delays:
            delay = rules.parser.crawl_delay(agent) or 0
            rules.delays[agent] = min(delay, self.worker.config.longest_pause)
        if job:
            self._keep_pace(job, rules.delays[agent])

    def _keep_pace(self, job: Job, delay: float) -> None:
        leased = job.lease.permit
        assert leased is not None
        if delay:
            # Told again with every permit, so that Redis forgets a delay that is withdrawn.
            self.worker.permits.note_crawl_delay(leased.host, delay)
        # Its start was spent on robots.txt or granted without the delay: wait in Redis, not here.
        if leased.gap < delay - 0.001 or (job.permit is None and leased.gap):
            raise HandBack

    def _current(self, origin: str) -> _Rules | None:
        rules = self._rules.get(origin)
        return rules if rules and rules.expires >= monotonic() else None

    async def _load(self, origin: str, request: Request, job: Job | None) -> _Rules:
        while not (rules := self._current(origin)):
            if loading := self._loading.get(origin):
                await loading.wait()
                if job and not self._current(origin):
                    raise HandBack
                continue
            self._loading[origin] = loading = asyncio.Event()
            try:
                is_elsewhere = not await self._read_or_fetch(origin, request, job)
            except HandBack:
                if job:
                    raise
                raise JobFailed("server_error", f"{origin}/robots.txt is unavailable") from None
            finally:
                del self._loading[origin]
                loading.set()
            # A job must not sit on a permit that the other worker's fetch may need.
            if is_elsewhere and job:
                raise HandBack(POLL_SECONDS)
            if is_elsewhere:
                await asyncio.sleep(POLL_SECONDS)
        return rules

    async def _read_or_fetch(self, origin: str, request: Request, job: Job | None) -> bool:
        """False if another worker is fetching the file."""
        worker, host = self.worker, host_of(request)
        shard = worker.crawl.shard_of(urlparse_cached(request).hostname or "")
        keys, owner = shard.robots(origin), worker.frontier.owner
        timeout = int(self.crawler.settings.getfloat("DOWNLOAD_TIMEOUT") * 2000) + 1000
        claim = {"owner": owner, "alive": shard.alive(""), "patience": timeout}
        reply = await worker.unless_stopping(worker.redis.call("robots_claim", keys, claim))
        if b"body" in reply:
            await self._keep(origin, request, reply[b"body"], reply[b"ttl"] / 1000)
        elif reply[b"fetch"]:
            result: dict[str, object] = {}
            try:
                packed = zlib.compress(await self._fetch(origin, host, request))
                result = {"body": packed, "ttl": int(worker.config.robots_ttl * 1000)}
                await self._keep(origin, request, packed, worker.config.robots_ttl)
            finally:
                await worker.unless_stopping(worker.redis.call("robots_store", keys, result))
        return b"body" in reply or bool(reply[b"fetch"])

    async def _fetch(self, origin: str, host: str, cause: Request) -> bytes:
        """The rules, which are empty if the site has none. Raises if it does not say."""
        meta: dict[str, object] = {n: cause.meta[n] for n in ("proxy", "market") if n in cause.meta}
        meta |= {"dont_obey_robotstxt": True, "allow_offsite": True}
        # Through every redirect, so that a failure at its end holds this host.
        meta["download_slot"] = host
        stats = self.crawler.stats
        stats.inc_value("robotstxt/request_count")
        try:
            response = await self.crawler.engine.download_async(
                RobotsRequest(f"{origin}/robots.txt", callback=NO_CALLBACK, meta=meta)
            )
        except (HandBack, JobFailed):
            raise
        except IgnoreRequest:
            return b""  # Endless redirects, which the RFC lets count as no file.
        stats.inc_value("robotstxt/response_count")
        stats.inc_value(f"robotstxt/response_status_count/{response.status}")
        if response.status == 407:
            raise JobFailed("proxy_auth", "the proxy refused the credentials")
        if response.status >= 500 or response.status == 429:
            logger.warning(
                "%s/robots.txt answers %d, so its host is held.", origin, response.status
            )
            raise HandBack
        return response.body[:LARGEST_FILE] if response.status < 300 else b""

    async def _keep(self, origin: str, request: Request, packed: bytes, ttl: float) -> None:
        parser = build_from_crawler(self._parser_class, self.crawler, zlib.decompress(packed))
        self._rules[origin] = _Rules(parser, packed, monotonic() + max(ttl, 1), {})
        await self.crawler.signals.send_catch_log_async(
            signals.robots_parsed, robotparser=parser, request=request
        )
