"""Probes a host whose breaker is open with a witness: a URL of its own that worked."""

from contextlib import suppress

from cachetools import LRUCache
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from crawler.download_state import WitnessRequest
from crawler.middlewares._base import FleetMiddleware
from crawler.scheduling.job import HandBack

HOSTS_KEPT = 10_000
LARGEST_WITNESS = 1024 * 1024
_ROUTING = ("proxy", "market")


class WitnessMiddleware(FleetMiddleware):
    """Remembers each host's last good page, and asks for it again in place of a probing job."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._witnesses: LRUCache[str, str] = LRUCache(HOSTS_KEPT)

    async def process_request(self, request: Request) -> None:
        job = self.worker.jobs.active.get(request)
        permit = job and job.permit
        if not (permit and permit.wants_witness and (url := self._witnesses.get(permit.host))):
            return
        meta: dict[str, object] = {n: v for n, v in request.meta.items() if n in _ROUTING}
        meta |= {"download_slot": permit.host, "allow_offsite": True, "dont_merge_cookies": True}
        meta |= {"dont_redirect": True, "dont_retry": True, "dont_cache": True}
        witness = WitnessRequest(url, NO_CALLBACK, headers={"Cache-Control": "no-cache"}, meta=meta)
        self.crawler.stats.inc_value("fleet/witnesses")
        # It takes the job's permit, and the politeness middleware reports how it went.
        with suppress(Exception):
            await self.crawler.engine.download_async(witness)
        if not witness.is_conclusive:
            self._witnesses.pop(permit.host, None)
        raise HandBack

    def process_response(self, request: Request, response: Response) -> Response:
        is_good = response.status == 200 and len(response.body) <= LARGEST_WITNESS
        if is_good and request.method == "GET" and (job := self.worker.jobs.active.get(request)):
            self._witnesses[job.lease.job.host] = request.url
        return response
