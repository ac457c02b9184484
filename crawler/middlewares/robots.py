"""robots.txt by RFC 9309, fetched once for the whole fleet."""

import asyncio
import logging
import zlib
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from weakref import WeakValueDictionary

from cachetools import LRUCache
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DownloadCancelledError, IgnoreRequest, NotConfigured, StopDownload
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.robotstxt import RobotParser
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import build_from_crawler, load_object

from crawler.download_state import RobotsFetch, RobotsRequest
from crawler.events import wait_until_set
from crawler.frontier.jobs import Field
from crawler.middlewares._base import FleetMiddleware
from crawler.outcomes import JobFailed, Skip
from crawler.policy.robots import explain_refusal, is_unreachable, whole_lines
from crawler.scheduling.classify import retry_after
from crawler.scheduling.enqueuer import host_of
from crawler.scheduling.job import HandBack, Job

logger = logging.getLogger(__name__)

#: An origin counts once more for each ``USUAL_BYTES`` of its file.
ORIGINS_KEPT, USUAL_BYTES = 10_000, 4096
LARGEST_DOWNLOAD = 64 * 1024 * 1024
POLL_SECONDS, LONGEST_POLL = 0.1, 30
#: Jobs wait for the file in the worker until its fetch is this old, and then in Redis.
JOBS_WAIT = 1
#: How long Redis keeps expired rules, and how soon their file is asked for again if it fails.
EXPIRED_KEPT, REFETCH = 25 * 3600, 60
#: A download that is no job cannot wait in Redis. It fails for this long after the file did.
INLINE_RETRY = 5


@dataclass(slots=True)
class _Rules:
    parser: RobotParser
    packed: bytes
    size: int
    expires: float
    #: By user agent.
    delays: dict[str, float]


@dataclass(slots=True)
class _Loading:
    since: float
    done: asyncio.Event


@dataclass
class _Unreachable(Exception):
    """The origin did not say what it allows."""

    name: str
    #: What the request that wanted the rules gets, if there are no expired ones.
    error: Exception
    pause: float = 0


class RobotsMiddleware(FleetMiddleware):
    """Skips what a site's robots.txt refuses, and keeps to its Crawl-delay."""

    def __init__(self, crawler: Crawler) -> None:
        if not crawler.settings.getbool("ROBOTSTXT_OBEY"):
            raise NotConfigured
        super().__init__(crawler)
        self._parser_class = load_object(crawler.settings["ROBOTSTXT_PARSER"])
        self._robots_agent = crawler.settings["ROBOTSTXT_USER_AGENT"]
        self._default_agent = crawler.settings["USER_AGENT"] or ""
        self._rules: LRUCache[str, _Rules] = LRUCache(
            ORIGINS_KEPT, lambda rules: 1 + rules.size // USUAL_BYTES
        )
        #: By packed file. Many origins have none, or the one that came with their software.
        self._parsers: WeakValueDictionary[bytes, RobotParser] = WeakValueDictionary()
        self._loading: dict[str, _Loading] = {}
        self._held: LRUCache[str, float] = LRUCache(ORIGINS_KEPT)
        self._patience = crawler.settings.getfloat("DOWNLOAD_TIMEOUT") * 2 + 1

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
            if job and Field.FROM_START in job.payload and not self.worker.membership.refusal:
                text = zlib.decompress(rules.packed).decode("utf-8-sig", errors="replace")
                why = explain_refusal(text, origin, agent, url.path or "/")
                self.worker.membership.refusal = why
            raise Skip("robots", f"refused by {origin}/robots.txt")
        if agent not in rules.delays:
            delay = rules.parser.crawl_delay(agent) or 0
            rules.delays[agent] = min(delay, self.worker.config.longest_pause)
        if delay := rules.delays[agent]:
            # Told again with every permit, so that Redis forgets a delay that is withdrawn.
            self.worker.permits.note_crawl_delay(_host(request, job), delay)
        leased = job.lease.permit if job else None
        # Its start was spent on robots.txt or granted without the delay: wait in Redis, not here.
        if job and leased and (leased.gap < delay - 0.001 or (job.permit is None and leased.gap)):
            raise HandBack

    def _current(self, origin: str, grace: float = 0) -> _Rules | None:
        rules = self._rules.get(origin)
        return rules if rules and rules.expires + grace >= monotonic() else None

    async def _load(self, origin: str, request: Request, job: Job | None) -> _Rules:
        while not (rules := self._current(origin)):
            if not job and self._held.get(origin, 0) > monotonic():
                raise JobFailed("server_error", f"{origin}/robots.txt is unavailable")
            if loading := self._loading.get(origin):
                busy_for = monotonic() - loading.since
            elif (elsewhere := await self._load_first(origin, request, job)) is None:
                continue
            else:
                busy_for = elsewhere
            # Rules that ran out a moment ago serve until the new ones are here.
            if rules := self._current(origin, grace=self._patience):
                break
            if loading:
                await wait_until_set(loading.done, JOBS_WAIT - busy_for if job else None)
            # A job must not sit on a permit that the fetch, or another origin's job, may need.
            if job and not self._current(origin):
                is_over = loading and loading.done.is_set()
                raise HandBack(0 if is_over else min(max(busy_for, POLL_SECONDS), LONGEST_POLL))
            if not loading:
                await asyncio.sleep(POLL_SECONDS)
        return rules

    async def _load_first(self, origin: str, request: Request, job: Job | None) -> float | None:
        """Load the rules for all of this worker's requests that want them."""
        self._loading[origin] = loading = _Loading(monotonic(), asyncio.Event())
        try:
            return await self._read_or_fetch(origin, request, job)
        except HandBack:
            if job:
                raise
            raise JobFailed("server_error", f"{origin}/robots.txt is unavailable") from None
        finally:
            del self._loading[origin]
            loading.done.set()

    async def _read_or_fetch(self, origin: str, request: Request, job: Job | None) -> float | None:
        """None once the rules are here, or else for how long another worker has been at it."""
        worker = self.worker
        shard = worker.crawl.shard_of(urlparse_cached(request).hostname or "")
        keys, owner = shard.robots(origin), worker.frontier.owner
        claim = {"owner": owner, "alive": shard.alive(""), "patience": int(self._patience * 1000)}
        reply = await worker.unless_stopping(worker.redis.call("robots_claim", keys, claim))
        if b"body" in reply:
            await self._keep(origin, request, reply[b"body"], reply[b"ttl"] / 1000)
        elif reply[b"fetch"]:
            own, result = self._rules.get(origin), {}
            expired = reply[b"expired"] or (own.packed if own else None)
            try:
                packed, ttl = await self._renew(origin, _host(request, job), request, expired)
                result = {"body": packed, "ttl": int(ttl * 1000), "keep": EXPIRED_KEPT * 1000}
                await self._keep(origin, request, packed, ttl)
            finally:
                await worker.unless_stopping(worker.redis.call("robots_store", keys, result))
        else:
            return float(reply[b"busy"]) / 1000
        return None

    async def _renew(
        self, origin: str, host: str, cause: Request, expired: bytes | None
    ) -> tuple[bytes, float]:
        """The packed rules and how long they hold. Without any, it holds the origin and raises."""
        worker, began = self.worker, monotonic()
        ttl, url = worker.config.robots_ttl, _as_written(cause)
        try:
            packed = zlib.compress(await self._fetch(origin, host, cause, expired is not None))
        except _Unreachable as why:
            if expired is None:
                logger.warning("%s/robots.txt fails (%s), so its origin is held.", origin, why.name)
                self._held[origin] = monotonic() + max(why.pause, INLINE_RETRY)
                failure = {"strike": 1, "failure": why.name, "pause": why.pause * 1000}
                worker.frontier.note(host, robots=True, url=url, **failure)
                raise why.error from why.error.__cause__
            logger.warning("%s/robots.txt fails (%s), so its last rules stay.", origin, why.name)
            # A file that hangs must not take up much of the host's time.
            packed, ttl = expired, max(min(ttl, REFETCH) + 9 * (monotonic() - began), why.pause)
        worker.frontier.note(host, robots=True, url=url)
        return packed, ttl

    async def _fetch(self, origin: str, host: str, cause: Request, has_rules: bool) -> bytes:
        """The rules, which are empty if the site has none."""
        meta: dict[str, object] = {n: cause.meta[n] for n in ("proxy", "market") if n in cause.meta}
        meta |= {"dont_obey_robotstxt": True, "allow_offsite": True}
        # Through every redirect, so that each can take the permit of the job that waits for it.
        meta["download_slot"] = host
        # The project's limit is for its pages.
        meta["download_maxsize"] = LARGEST_DOWNLOAD
        request = RobotsRequest(f"{origin}/robots.txt", callback=NO_CALLBACK, meta=meta)
        fetch, stats = request.fetch, self.crawler.stats
        fetch.has_job, fetch.has_rules = cause in self.worker.jobs.active, has_rules
        stats.inc_value("robotstxt/request_count")
        try:
            response = await self.crawler.engine.download_async(request)
        except (HandBack, JobFailed):
            raise
        except Exception as error:
            response = _despite(error, fetch)
        finally:
            # It refers back to the request, and only the collector would free the two.
            fetch.response = None
        status = response.status
        stats.inc_value("robotstxt/response_count")
        stats.inc_value(f"robotstxt/response_status_count/{status}")
        if status == 407:
            raise JobFailed("proxy_auth", "the proxy refused the credentials")
        if is_unreachable(status):
            pause = retry_after(response, self.worker.redis.now(), self.worker.config.longest_pause)
            raise _Unreachable(f"HTTP {status}", HandBack(), pause or 0)
        return whole_lines(response.body) if status < 300 else b""

    async def _keep(self, origin: str, request: Request, packed: bytes, ttl: float) -> None:
        text = zlib.decompress(packed)
        if (parser := self._parsers.get(packed)) is None:
            parser = self._parsers[packed] = build_from_crawler(
                self._parser_class, self.crawler, text
            )
        self._rules[origin] = _Rules(parser, packed, len(text), monotonic() + max(ttl, 1), {})
        await self.crawler.signals.send_catch_log_async(
            signals.robots_parsed, robotparser=parser, request=request
        )


def _host(request: Request, job: Job | None) -> str:
    return job.lease.job.host if job else host_of(request)


def _as_written(request: Request) -> str:
    """A request's origin in the spelling of its URL, by which Redis knows the origin's jobs."""
    url = urlparse_cached(request)
    return f"{url.scheme}://{url.netloc}/"


def _despite(error: Exception, fetch: RobotsFetch) -> Response:
    """The answer to go by, although its download raised. Raises if there is none."""
    if fetch.failure:
        raise _Unreachable(fetch.failure, error)
    response = error.response if isinstance(error, StopDownload) else fetch.response
    if response is None and isinstance(error, DownloadCancelledError):
        raise _Unreachable("too_large", HandBack())
    if response is None and isinstance(error, IgnoreRequest):
        return Response("", status=404)  # A middleware of the project does without the file.
    if response is None:
        raise error
    # Only a 2xx needs its body. Endless redirects count as no file, as the RFC allows.
    if response.status >= 300:
        return response
    # A server may claim to have compressed plain text.
    if not isinstance(error, StopDownload):
        with suppress(UnicodeDecodeError):
            response.body.decode()
            return response
    raise _Unreachable(f"unreadable: {type(error).__name__}", HandBack())
