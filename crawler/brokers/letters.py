"""A message in a dead-letter queue as plain data: what ``fleet dead`` prints."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from crawler.brokers.address import Purpose
from crawler.brokers.base import Message
from crawler.brokers.envelopes import ATTEMPTS, DETAIL, DIED_AT, FAILURE, BadRecord, read_record
from crawler.frontier.dead import Selection
from crawler.frontier.jobs import canonical
from crawler.policy.seeds import BadSeed, parse_seed
from crawler.stores.record import Quarantined
from crawler.stores.schema import Schema

_BY_THE_BROKER = {
    "expired": "it waited in the queue for longer than its time to live",
    "delivery_limit": "its consumer died or hung each time that it had the message",
    "maxlen": "its queue was at its length limit",
}
_SHOWN = 2000


def letter_view(
    message: Message, purpose: Purpose, schemas: Mapping[str, Schema]
) -> dict[str, Any]:
    headers, death = message.headers, _last_death(message)
    url, failure, detail = _examine(message.body, purpose, schemas)
    if FAILURE in headers:
        failure, detail = str(headers[FAILURE]), str(headers.get(DETAIL, ""))
    elif (reason := str(death.get("reason"))) in _BY_THE_BROKER:
        failure, detail = reason, _BY_THE_BROKER[reason]
    attempts = str(headers.get(ATTEMPTS, ""))
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        host = ""
    return {
        "id": message.id,
        "url": url,
        "host": host,
        "failure": failure,
        "detail": detail,
        "attempts": int(attempts) if attempts.isdecimal() else 1,
        "at": _time(headers.get(DIED_AT) or death.get("time")).isoformat(timespec="seconds"),
        "history": [],
        "request": {"body": _shown(message.body)},
    }


def is_selected(view: dict[str, Any], selection: Selection) -> bool:
    at = datetime.fromisoformat(view["at"]).timestamp()
    return selection.takes(
        view["failure"], view["host"], at, lambda url: canonical(url) == canonical(view["url"])
    )


def _last_death(message: Message) -> dict[str, Any]:
    match message.headers.get("x-death"):
        case [dict(death), *_]:
            return death
    return {}


def _time(value: Any) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        return datetime.fromtimestamp(0, UTC)
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _shown(body: bytes) -> str:
    """Without what may hold a job's cookies and passwords."""
    fields = _object(body)
    if "url" not in fields:
        return body[:_SHOWN].decode(errors="replace")
    hidden = dict.fromkeys(fields.keys() & {"headers", "cookies", "meta"}, "(hidden)")
    return json.dumps(fields | hidden)[:_SHOWN]


def _object(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _examine(body: bytes, purpose: Purpose, schemas: Mapping[str, Schema]) -> tuple[str, str, str]:
    """Its URL, and why it was rejected: RabbitMQ keeps no consumer's reason."""
    named = _object(body).get("url" if purpose is Purpose.SEEDS else "source_url")
    url = named if isinstance(named, str) else _shown(body)[:500]
    try:
        if purpose is Purpose.SEEDS:
            return parse_seed(body).url, "bad_seed", "the spider could not make a job of it"
        _, record = read_record(body, schemas)
    except BadSeed as error:
        return url, "bad_seed", str(error)
    except BadRecord as error:
        return url, "bad_record", str(error)
    if isinstance(record, Quarantined):
        return url, "invalid_item", record.reason
    return url, "store_rejected", "it is valid by today's schemas; see the store's quarantine"
