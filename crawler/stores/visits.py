"""What a store remembers of the pages that runs visited: what led to each, and how it answered."""

import struct
import zlib
from base64 import b64decode
from binascii import b2a_base64
from collections.abc import Iterable
from dataclasses import dataclass, fields

from crawler.stores.record import Identity


@dataclass(slots=True)
class Page:
    """One request of a series of runs. Each number is the last run in which its name held, or 0.

    Visits merge by taking the greater of each, so their order and their repeats do not matter.
    """

    #: The request's id, in hexadecimal.
    id: str
    #: The page that led to it last. Nothing for a start request or a seed.
    parent: str = ""
    #: The page that it redirected to last, if it did.
    target: str = ""
    #: When a callback last read it, and when it last answered, as ``timestamp()`` text.
    read_at: str = ""
    answered_at: str = ""
    visited: int = 0
    #: It may hold records, or links, that the run did not get.
    records_unsure: int = 0
    links_unsure: int = 0
    #: It answered 404 or 410.
    not_found: int = 0
    #: It answered 304.
    unchanged: int = 0
    #: It was kept for a revisit, until which links to it are not followed.
    kept: int = 0
    #: It is a listing whose next page failed.
    next_failed: int = 0
    #: ``url_hash`` of its URL.
    url_hash: int = 0
    #: ``pack_links`` of what it had when it was last read: URLs, and each ``record_link``.
    links: str = ""


PAGE_FIELDS = [field.name for field in fields(Page)]
#: A visit replaces the first two, and raises the others. Only a reading replaces ``links``.
POINTERS, RISING = PAGE_FIELDS[1:3], PAGE_FIELDS[3:-1]


def url_hash(url: str) -> int:
    return zlib.crc32(url.encode())


def record_link(identity: Identity) -> str:
    """What stands for a record among the links of a page that has it."""
    return ascii(identity)


def pack_links(urls: Iterable[str]) -> str:
    hashes = list(map(zlib.crc32, map(str.encode, set(urls))))
    return b2a_base64(struct.pack(f">{len(hashes)}I", *hashes), newline=False).decode()


def unpack_links(links: str) -> Iterable[int]:
    return (value for (value,) in struct.iter_unpack(">I", b64decode(links)))


def upsert_clause(greatest: str) -> str:
    """How SQL merges a visit into its page. ``greatest`` is the dialect's name for that."""
    is_visit = "excluded.visited >= fleet_pages.visited"
    changes = [
        *(
            f"{n} = CASE WHEN {is_visit} THEN excluded.{n} ELSE fleet_pages.{n} END"
            for n in POINTERS
        ),
        *(f"{n} = {greatest}(fleet_pages.{n}, excluded.{n})" for n in RISING),
        """links = CASE WHEN excluded.read_at > fleet_pages.read_at
            THEN excluded.links ELSE fleet_pages.links END""",
    ]
    return ", ".join(changes)


def merged(visits: Iterable[Page]) -> list[Page]:
    """One for each page, in order of id, so that two writers take their locks in one order."""
    by_id: dict[str, Page] = {}
    for visit in visits:
        page = by_id.setdefault(visit.id, visit)
        if page is not visit:
            if visit.visited >= page.visited:
                page.parent, page.target = visit.parent, visit.target
            if visit.read_at > page.read_at:
                page.links = visit.links
            for name in RISING:
                setattr(page, name, max(getattr(page, name), getattr(visit, name)))
    return [by_id[name] for name in sorted(by_id)]
