"""MongoDB's collections, and the documents in them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import bson
import msgspec
from bson.errors import BSONError
from bson.raw_bson import RawBSONDocument
from pymongo import IndexModel

from crawler.stores.record import (
    COLUMNS,
    MAX_RECORD_BYTES,
    Quarantined,
    Record,
    Rejected,
    from_json,
)

Document = Mapping[str, Any]

IDENTITY = ["spider", "key", "kind"]
#: Has a stream pass over what a run did not note, without reading those documents.
BY_RUN = [*IDENTITY, "noted_run"]
BY_TIME = ["spider", "captured_at", "key", "kind"]
ENTRIES_BY_TIME = ["spider", "captured_at", "id"]
#: Entry N takes a database from format N to N + 1. Each step must be harmless to repeat.
MIGRATIONS: list[dict[str, list[IndexModel]]] = [
    {
        "fleet_records": [
            IndexModel(IDENTITY, unique=True),
            IndexModel(["spider", "published_day", "section"]),
            IndexModel(["source_url", "spider"]),
        ],
        "fleet_revisions": [IndexModel([*IDENTITY, "revision"], unique=True)],
        "fleet_quarantine": [
            IndexModel(["spider", "id"], unique=True),
            IndexModel(["source_url", "spider"]),
        ],
        "fleet_notes": [IndexModel(["spider", "kind", "key"], unique=True)],
    },
    {
        "fleet_records": [IndexModel(BY_RUN), IndexModel(BY_TIME)],
        "fleet_quarantine": [IndexModel(ENTRIES_BY_TIME)],
        "fleet_pages": [IndexModel(["spider", "series", "id"], unique=True)],
    },
]
_PLAIN_FIELDS = [name for name in COLUMNS if name != "data"]
_RUN_FIELDS = [index for index, name in enumerate(COLUMNS) if name.endswith("_run")]
_ENTRY_FIELDS = [field.name for field in fields(Quarantined)]


def to_document(spider: str, record: Record) -> Document:
    plain = {name: getattr(record, name) for name in _PLAIN_FIELDS}
    return {"spider": spider, **plain, "data": from_json(record.data)}


def encode(spider: str, record: Record) -> RawBSONDocument | Rejected:
    """Encode each record alone, since the driver would fail a whole batch for one."""
    try:
        encoded = bson.encode(to_document(spider, record))
    except (BSONError, OverflowError) as error:
        return Rejected(str(error)[:300])
    if len(encoded) > MAX_RECORD_BYTES + 512 * 1024:
        return Rejected(f"the record has {len(encoded):,} bytes as BSON, more than MongoDB takes")
    return RawBSONDocument(encoded)


def _plain(value: Any) -> Any:
    if isinstance(value, bson.Int64):
        return int(value)
    # The driver takes any object with "$ref" and "$id" for a reference to another document.
    return value.as_doc() if isinstance(value, bson.DBRef) else str(value)


_to_json = msgspec.json.Encoder(enc_hook=_plain).encode


def fields_in(document: Document) -> dict[str, Any]:
    """The item's fields, in JSON's types."""
    fields: dict[str, Any] = from_json(_to_json(document.get("data", {})))
    return fields


def from_document(document: Document) -> Record:
    # A document of format 1 lacks the fields about runs.
    values: list[Any] = [*map(document.get, COLUMNS)]
    for index in _RUN_FIELDS:
        # The driver gives its own subclass of int, which exports cannot encode.
        values[index] = values[index] and int(values[index])
    record = Record(*values)
    record.data = _to_json(document.get("data", {})).decode()
    return record


def entry_of(document: Document) -> Quarantined:
    return Quarantined(*(document[name] for name in _ENTRY_FIELDS))
