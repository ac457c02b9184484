"""A job as a visit to a page: which page it is, which one led to it, and how it answered.

Only a crawl that has a store keeps these. They are the evidence of what is gone.
"""

import struct
from dataclasses import dataclass, field

from scrapy import Request
from scrapy.http import Response

from crawler.frontier.jobs import Field
from crawler.scheduling.codec import Payload
from crawler.scheduling.dupefilter import DupeFilter

#: ``Field.PARENT``: the parent's id, then the link's position on it below two flags.
_PARENT = struct.Struct(">8sH")
_IS_NEXT_PAGE = 0x8000
#: The job's id is its request's, which saves fingerprinting it again.
_HAS_PAGES_ID = 0x4000
_POSITION = 0x3FFF


@dataclass(slots=True)
class Visit:
    """One attempt at a page. A page's id is its request's, which is the same in every run."""

    page: bytes
    request: Request
    parent: bytes = b""
    #: How many new requests its parent had yielded before it.
    position: int = 0
    #: It has its parent's callback, as the next page of a listing has.
    is_next_page: bool = False
    #: How many new requests it has yielded, and how many records.
    links: int = 0
    records: int = 0
    #: Of all its requests, duplicates included. Its records are named here too.
    urls: list[str] = field(default_factory=list)
    #: Some of its requests went to a broker, for others to fetch.
    has_tasks: bool = False
    response: Response | None = None
    #: The class of what was wrong with the response, even if a callback got it.
    failure: str = ""
    #: The page that it redirects to.
    target: bytes = b""

    @classmethod
    def begin(
        cls, job_id: bytes, request: Request, payload: Payload, dupefilter: DupeFilter
    ) -> "Visit":
        parent, link = (
            _PARENT.unpack(payload[Field.PARENT]) if Field.PARENT in payload else (b"", 0)
        )
        page = job_id if link & _HAS_PAGES_ID else dupefilter.request_id(request)
        return cls(page, request, parent, link & _POSITION, bool(link & _IS_NEXT_PAGE))

    def link_to(self, request: Request, filtered: bool) -> Payload:
        """What the job of a request that this page yielded carries."""
        link = min(self.links, _POSITION) | (_HAS_PAGES_ID if filtered else 0)
        if _callback(request) == _callback(self.request):
            link |= _IS_NEXT_PAGE
        self.links += 1
        self.urls.append(request.url)
        self.has_tasks |= "fleet_task" in request.meta
        return {Field.PARENT: _PARENT.pack(self.page, link)}

    def redirect_to(self, page: bytes) -> Payload:
        """What the job carries that goes on as ``page``, which may be this one again."""
        if page != self.page:
            self.target = page
            return {Field.PARENT: _PARENT.pack(self.page, 0)}
        link = self.position | (_IS_NEXT_PAGE if self.is_next_page else 0)
        return {Field.PARENT: _PARENT.pack(self.parent, link)} if self.parent else {}


def under_another_id(payload: Payload) -> Payload:
    """The payload for a job that goes on under an id which is not its request's."""
    if Field.PARENT not in payload:
        return payload
    parent, link = _PARENT.unpack(payload[Field.PARENT])
    return payload | {Field.PARENT: _PARENT.pack(parent, link & ~_HAS_PAGES_ID)}


def _callback(request: Request) -> str:
    return getattr(request.callback, "__name__", "parse")
