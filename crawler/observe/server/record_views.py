"""Records as the page shows them. Values are text, since JavaScript would round a long number."""

import json
from collections.abc import Mapping
from typing import Any

from crawler.stores import Quarantined, Record
from crawler.stores.changes import Change
from crawler.stores.schema import Schema

#: The most characters of one value: in a list, among changes, and on its record's own page.
BRIEF, LONG, WHOLE = 160, 2000, 100_000
_MOST_FIELDS = 200
#: How much of what two long values share is shown before they part.
_LEAD = 80


def _text(value: Any, most: int) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= most else f"{text[:most]}… ({len(text):,} characters)"


def record_view(record: Record, schemas: Mapping[str, Schema], most: int) -> dict[str, Any]:
    data = json.loads(record.data)
    schema = schemas.get(record.schema_version or "")
    names = dict.fromkeys([*(schema.fields if schema else ()), *data])
    about = ("key", "kind", "revision", "source_url", "captured_at", "last_seen_at", "gone_at")
    return {name: getattr(record, name) for name in (*about, "first_run", "last_run")} | {
        "fields": [(name, _text(data[name], most)) for name in names if name in data][:_MOST_FIELDS]
    }


def difference(name: str, old: Any, new: Any) -> tuple[str, str | None, str | None]:
    """A field's two values, such that the reader sees where they differ."""
    if old is not None and new is not None:
        if not (isinstance(old, str) and isinstance(new, str)):
            old, new = (json.dumps(value, ensure_ascii=False) for value in (old, new))
        pairs = enumerate(zip(old, new, strict=False))
        shared = next((at for at, (a, b) in pairs if a != b), min(len(old), len(new)))
        if shared > 3 * _LEAD:
            old, new = (f"…{value[shared - _LEAD :]}" for value in (old, new))
    return name, _text(old, LONG), _text(new, LONG)


def differences(
    fields: Mapping[str, Mapping[str, Any]],
) -> list[tuple[str, str | None, str | None]]:
    return [difference(name, one["from"], one["to"]) for name, one in fields.items()][:_MOST_FIELDS]


def change_view(change: Change, schemas: Mapping[str, Schema]) -> dict[str, Any]:
    view = record_view(change.record, schemas, BRIEF)
    return view | {"change": change.change, "differences": differences(change.fields)}


def entry_view(entry: Quarantined) -> dict[str, Any]:
    return entry.as_dict() | {"id": entry.id, "item": _text(entry.item, LONG)}
