"""From a spider's item to a record, or to an entry for the quarantine."""

import base64
import json
import math
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

from itemadapter import ItemAdapter

from crawler.stores.record import Quarantined, Record, digest, storable, stored_key, timestamp
from crawler.stores.schema import Schema

# Content hashes are made of this text, so it may never change.
to_json = json.JSONEncoder(
    ensure_ascii=False, sort_keys=True, separators=(",", ":"), check_circular=False
).encode
_MAX_DEPTH = 64
_MAX_QUARANTINED_CHARACTERS = 256 * 1024


class Capture(NamedTuple):
    """Where an item came from."""

    captured_at: str
    source_url: str | None = None
    fetch_mode: str = "http"
    job_id: str | None = None
    #: The schema for an item that names none.
    schema_version: str | None = None


def plain(value: Any, depth: int = 0) -> Any:
    """A copy of ``value`` in JSON's types. Raises ValueError if it has no such form."""
    kind = type(value)
    if kind is str:
        return storable(value)
    if value is None or kind is int or kind is bool:
        return value
    if depth > _MAX_DEPTH:
        raise ValueError(f"it is nested more than {_MAX_DEPTH} deep, or contains itself")
    if kind is dict or isinstance(value, Mapping):
        fields = {}
        for name, each in value.items():
            try:
                key = plain(name)
                fields[key if type(key) is str else to_json(key)] = plain(each, depth + 1)
            except ValueError as error:
                raise (ValueError(f"{name}: {error}") if depth == 0 else error) from None
        return fields
    if isinstance(value, list | tuple):
        return [plain(each, depth + 1) for each in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(each, depth + 1) for each in value), key=to_json)
    if isinstance(value, Enum):
        return plain(value.value, depth + 1)
    if ItemAdapter.is_item(value):
        return plain(dict(ItemAdapter(value)), depth)
    return _scalar(value)


def _scalar(value: Any) -> Any:
    match value:
        case float():
            return float(value) if math.isfinite(value) else None
        case int():
            return int(value)
        case Decimal():
            # Written out in full, 1E+999999999 would take a gigabyte.
            ordinary = value.is_finite() and abs(value.adjusted()) < 100
            return format(value, "f") if ordinary else str(value)
        case datetime() if value.utcoffset() is not None:
            return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case str() | UUID() | PurePath():
            return storable(str(value))
        case bytes() | bytearray():
            try:
                return value.decode() if b"\0" not in value else _data_url(value)
            except UnicodeDecodeError:
                return _data_url(value)
    raise ValueError(
        f"type {type(value).__name__} cannot be stored; convert it to text or a number"
    )


def _data_url(value: bytes | bytearray) -> str:
    return f"data:;base64,{base64.b64encode(value).decode()}"


def to_record(
    item: Any, capture: Capture, schemas: Mapping[str, Schema], *, validate: bool = True
) -> Record | Quarantined:
    """Decide what ``item`` becomes. The item itself is left as it is."""
    version = capture.schema_version
    try:
        fields = plain(item)
        if not isinstance(fields, dict):
            raise ValueError(f"type {type(item).__name__} is not an item; yield a dict")
        if (own := fields.pop("schema_version", None)) is not None:
            version = str(own)
        data = to_json(fields)
    except (ValueError, OverflowError) as error:
        return refuse(to_json(_outline(item)), str(error), capture, version)

    schema = None if version is None else schemas.get(version)
    if schema is None and version is not None:
        reason = f"schema_version {version[:80]!r} is not registered; add it to FLEET_SCHEMAS"
        return refuse(data, reason, capture, version)
    if schema and validate and (problem := schema.problem(fields)):
        return refuse(data, problem, capture, version)

    volatile, content = schema.volatile if schema else (), data
    if volatile:
        content = to_json({name: value for name, value in fields.items() if name not in volatile})
    key = content_hash = digest(content)
    if schema and schema.key:
        parts = [fields.get(name) for name in schema.key]
        if all(part is None or part == "" for part in parts):
            return refuse(data, f"{', '.join(schema.key)}: the key is empty", capture, version)
        whole = parts[0] if len(parts) == 1 else parts
        key = stored_key(whole if isinstance(whole, str) else to_json(whole))
    section = fields.get("section")
    return Record(
        key=key,
        kind=schema.kind if schema else "",
        data=data,
        content_hash=content_hash,
        schema_version=version,
        source_url=capture.source_url,
        fetch_mode=capture.fetch_mode,
        job_id=capture.job_id,
        captured_at=capture.captured_at,
        last_seen_at=capture.captured_at,
        published_day=_utc_day(fields.get("published_at")),
        section=section[:200] if isinstance(section, str) else None,
        has_volatile=bool(volatile),
    )


def refuse(data: str, reason: str, capture: Capture, version: str | None) -> Quarantined:
    return Quarantined(
        id=digest(to_json([capture.source_url, version, digest(data)])),
        source_url=capture.source_url,
        schema_version=version and version[:200],
        captured_at=capture.captured_at,
        reason=storable(reason)[:2000],
        item=data[:_MAX_QUARANTINED_CHARACTERS],
    )


def _outline(item: Any) -> Any:
    """What can be kept of an item that has no JSON form."""
    if not ItemAdapter.is_item(item):
        return storable(repr(item))
    fields = {}
    for name, value in ItemAdapter(item).items():
        try:
            to_json(kept := plain(value))
        except (ValueError, OverflowError):
            kept = f"<{type(value).__name__}>"
        fields[storable(str(name))] = kept
    return fields


def _utc_day(value: Any) -> str | None:
    if not isinstance(value, str):
        return None
    try:
        moment = datetime.fromisoformat(value)
        return timestamp(moment)[:10] if moment.tzinfo else moment.date().isoformat()
    except (ValueError, OverflowError):
        return None
