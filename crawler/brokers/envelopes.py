"""What our messages hold: a record, a spilled job, or a job packed in a seed."""

import base64
import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgpack

from crawler.brokers.base import DEAD, HIGH, MAIN, Message
from crawler.errors import FleetError
from crawler.frontier.jobs import Field, NewJob, unpack_payload
from crawler.policy.seeds import BadSeed, parse_seed
from crawler.stores.items import Capture, to_json, to_record
from crawler.stores.record import Quarantined, Record, digest, storable, timestamp
from crawler.stores.schema import Schema

RECORD_VERSION = SPILL_VERSION = JOB_VERSION = 1
#: The headers of a dead letter that we published, as opposed to one that we rejected.
FAILURE, DETAIL, ATTEMPTS, DIED_AT = "fleet-failure", "fleet-detail", "fleet-attempts", "fleet-at"


class BadRecord(ValueError):
    """A message that is no record's envelope. The error says what is wrong with it."""


def death_headers(failure: str, detail: str, attempts: int = 1, at: str = "") -> dict[str, str]:
    detail = storable(detail)[:2000]
    return {FAILURE: failure, DETAIL: detail, ATTEMPTS: str(attempts), DIED_AT: at or timestamp()}


def _newer(what: str, found: int, supported: int) -> str:
    return (
        f"{what} has version {found}, and this release reads up to {supported}. "
        "Upgrade scrapy-fleet"
    )


def _envelope(spider: str, about: dict[str, Any], item: str) -> bytes:
    # The item is JSON already.
    head = json.dumps({"fleet_record": RECORD_VERSION, "spider": spider, **about})
    return f'{head[:-1]}, "item": {item}}}'.encode()


def record_message(spider: str, record: Record) -> Message:
    names = ("key", "content_hash", *Capture._fields)
    body = _envelope(spider, {name: getattr(record, name) for name in names}, record.data)
    key = f"{spider}/{record.kind}/{record.key}"
    name = digest(f"{key}/{record.content_hash}/{record.captured_at}")[:32]
    return Message(body, key, MAIN, name, route=".".join(filter(None, (spider, record.kind))))


def quarantine_message(spider: str, entry: Quarantined) -> Message:
    """A dead letter that ``fleet etl`` takes as a record, should its schema come to allow it."""
    about = {name: getattr(entry, name) for name in ("captured_at", "source_url", "schema_version")}
    body = _envelope(spider, about, to_json(entry.as_dict()["item"]))
    return Message(body, entry.id, DEAD, entry.id, death_headers("invalid_item", entry.reason))


def read_record(body: bytes, schemas: Mapping[str, Schema]) -> tuple[str, Record | Quarantined]:
    """Its spider and its record, validated, keyed and hashed afresh. Raises ``BadRecord``."""
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise BadRecord(f"the message is not JSON ({error})") from None
    version = fields.get("fleet_record") if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise BadRecord('the message is not an object with "fleet_record": 1')
    if version > RECORD_VERSION:
        raise BadRecord(_newer("the envelope", version, RECORD_VERSION))
    texts = {name: fields.get(name) for name in ("spider", *Capture._fields)}
    if type(texts["job_id"]) is int:
        texts["job_id"] = str(texts["job_id"])
    for name, value in texts.items():
        if not isinstance(value, str | None) or (name in {"spider", "captured_at"} and not value):
            raise BadRecord(f'"{name}" must be text')
    given = {name: storable(value) for name, value in texts.items() if value is not None}
    if len(spider := given.pop("spider")) > 200:
        raise BadRecord('"spider" is longer than 200 characters')
    if not isinstance(fields.get("item"), dict):
        raise BadRecord('"item" must be an object')
    given["captured_at"] = _moment(given["captured_at"])
    return spider, to_record(fields["item"], Capture(**given), schemas)


def _moment(text: str) -> str:
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo is not None:
            return timestamp(moment)
    except (ValueError, OverflowError):
        pass
    raise BadRecord('"captured_at" must be a time with a zone, such as 2030-01-31T12:00:00Z')


def spill_message(job: NewJob, lane: int) -> Message:
    row = [job.id, job.host, job.payload, job.pool, job.wire()[4], job.filtered, job.extras]
    return Message(msgpack.packb([SPILL_VERSION, *row]), job.host, lane, job.id.hex())


def read_spilled(body: bytes) -> NewJob:
    """Raises ``BadSeed`` for what is no spilled job, and ``FleetError`` for a newer one."""
    try:
        row = msgpack.unpackb(body)
    except (TypeError, ValueError):
        row = None
    match row:
        case [int(version), *_] if version > SPILL_VERSION:
            why = _newer("A job in the spill queue", version, SPILL_VERSION)
            raise FleetError(f"{why}. It was left there.")
        case [1, bytes(), str(), bytes(), str(), int(), bool(), dict() | None] if len(row[1]) == 8:
            return NewJob(*row[1:])
    raise BadSeed("the spill queue holds a message that is not a spilled job")


def seed_message(raw: bytes) -> Message:
    """Keyed by its host. One that cannot be read is sent too: a spider may have its own format."""
    try:
        seed = parse_seed(raw)
    except BadSeed:
        return Message(raw)
    host = storable(urlsplit(seed.url).hostname or "").rstrip(".")
    if not host.isascii():
        try:
            host = host.encode("idna").decode()
        except UnicodeError:
            host = ""
    return Message(raw, host, HIGH if seed.priority > 0 else MAIN)


def job_as_seed(spider: str, payload: bytes, **fields: Any) -> bytes:
    """A seed that anyone can read. The same spider also finds its callback and arguments in it."""
    packed = base64.b64encode(payload).decode()
    job = {"version": JOB_VERSION, "spider": spider, "request": packed}
    fields["meta"] = fields.get("meta", {}) | {"fleet_job": job}
    return json.dumps(fields).encode()


class PackedJob(NamedTuple):
    """A job, with its callback and arguments, as a seed's ``fleet_job`` holds it."""

    payload: bytes
    priority: int
    job_id: str | None


def job_in_seed(raw: bytes, spider: str) -> PackedJob | None:
    """The job that ``job_as_seed`` put in it for this spider, if any. Raises ``BadSeed``."""
    if b'"fleet_job"' not in raw:
        return None
    seed = parse_seed(raw)
    match seed.meta.get("fleet_job"):
        case {"version": int(version)} if version > JOB_VERSION:
            raise BadSeed(_newer("the seed's job", version, JOB_VERSION))
        case {"spider": name, "request": str(packed)}:
            try:
                payload = base64.b64decode(packed, validate=True)
                url = unpack_payload(payload)[Field.URL]
            except (LookupError, TypeError, ValueError):
                raise BadSeed('the seed\'s "fleet_job" cannot be read') from None
            # Whoever changed the URL on the way meant the new one.
            if name == spider and url == seed.url:
                job_id = seed.meta.get("job_id")
                return PackedJob(payload, seed.priority, job_id and str(job_id))
    return None
