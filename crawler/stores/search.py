"""Finds the records that hold some text, newest first."""

import json
import re
from collections.abc import AsyncGenerator, Iterator
from typing import Any

from crawler.stores.base import Store
from crawler.stores.record import END, Position, Record, stored_key

_MOST_NAMED = 50


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
    elif value is not None:
        yield value if isinstance(value, str) else json.dumps(value)


def _holds(record: Record, text: str, word: str) -> bool:
    if text in (record.source_url or "").lower():
        return True
    # Most records need not be parsed.
    return word in record.data.lower() and any(
        text in value.lower() for value in _texts(json.loads(record.data))
    )


async def named(store: Store, spider: str, text: str) -> list[Record]:
    """The records whose key is ``text``, or else a few whose URL is. Indexes find both."""
    found = await store.get(spider, [stored_key(text)]) or await store.records_from(spider, text)
    return found[:_MOST_NAMED]


async def search(
    store: Store, spider: str, text: str, before: Position = END
) -> AsyncGenerator[tuple[list[Record], Position | None], None]:
    """Stream the records with ``text`` in a value or in their URL, whatever its case.

    Each step is short, may find nothing, and says where the next begins.
    """
    text = text.lower()
    # These are written the same in JSON, and every database knows their lower case.
    word = max(re.findall(r"[a-z0-9 :/.,-]+", text), key=len, default="")
    if re.fullmatch(r"[\d.-]*e[+-]\d*", text):
        word = ""  # Each database writes a number with an exponent in its own way.
    position: Position | None = before
    while position:
        records, position = await store.candidates(spider, position, word)
        yield [record for record in records if _holds(record, text, word)], position
