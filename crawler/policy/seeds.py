"""Reads a seed: a URL, scrapy-redis's JSON, or a job envelope."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode, urlsplit, urlunsplit

LARGEST_SEED = 1024 * 1024
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "url": ((str,), "text"),
    "job_id": ((str, int), "text or a whole number"),
    "method": ((str,), "text"),
    "headers": ((dict,), "an object"),
    "cookies": ((dict, list), "an object"),
    "body": ((str, dict, list), "text or JSON"),
    "meta": ((dict,), "an object"),
    "priority": ((int,), "a whole number"),
    "fetch_mode": ((str,), "text"),
    "market": ((str,), "text"),
    "session_key": ((str, int), "text"),
    "attempt": ((int,), "a whole number"),
    "max_attempts": ((int,), "a whole number"),
    "deadline_at": ((str, int, float), "a time"),
    "schema_version": ((str, int), "text"),
}
ENVELOPE = frozenset(_TYPES)
_PASSED_AS_META = ("job_id", "fetch_mode", "market", "session_key", "schema_version")
# Whoever may push a seed must not thereby start programs or touch files.
_IN_CONTEXT = {"color_scheme", "geolocation", "locale", "timezone_id", "user_agent", "viewport"}


class BadSeed(ValueError):
    """A seed that cannot become a request. The message says why."""


@dataclass
class Seed:
    """A request that a user pushed from outside, once it has been checked."""

    url: str
    method: str = "GET"
    headers: dict[str, Any] = field(default_factory=dict)
    cookies: Any = None
    body: str = ""
    meta: dict[str, Any] = field(default_factory=dict)
    priority: int = 0
    #: Attempts made before it got here.
    attempts: int = 0


def parse_moment(value: float | str | datetime) -> float:
    """Seconds since 1970. A time without a zone is in UTC."""
    try:
        if isinstance(value, str) and not re.fullmatch(r"\d{9,}(\.\d*)?", value):
            value = datetime.fromisoformat(value.strip())
        if isinstance(value, datetime):
            return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
        if math.isfinite(seconds := float(value)):
            # JavaScript and Java count milliseconds.
            return seconds / 1000 if seconds > 1e11 else seconds
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"is {value!r}. Give a time such as 2030-01-31T12:00:00Z")


def check_url(url: str) -> str:
    url = url.strip()
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError as error:
        raise BadSeed(f"the URL cannot be read ({error})") from None
    if parts.scheme not in {"http", "https"}:
        raise BadSeed("a seed's URL must begin with http:// or https://")
    if (
        not host
        or re.search(r"[\s<>\"',;|\\^`{}\x00-\x1f]", host)
        or re.search(r"[\x00-\x1f]", url)
    ):
        raise BadSeed("the URL has no valid host, or holds a control character")
    return url


def context_refusal(options: Iterable[str] | None) -> str:
    """Why a seed may not have these options for its browser context, if it may not."""
    extra = set(options or ()) - _IN_CONTEXT
    return f"a seed may not set {min(extra)} for its context" if extra else ""


def parse_seed(raw: bytes, encoding: str = "utf-8") -> Seed:
    if len(raw) > LARGEST_SEED:
        raise BadSeed(f"the seed has {len(raw)} bytes, and the limit is {LARGEST_SEED}")
    try:
        text = raw.decode(encoding).lstrip("\ufeff").strip()
        found = json.loads(text) if text.startswith(("{", '"')) else text
    except UnicodeDecodeError:
        raise BadSeed(f"the seed is not {encoding} text") from None
    except (ValueError, RecursionError) as error:
        raise BadSeed(f"the seed is not valid JSON ({error})") from None
    return Seed(check_url(found)) if isinstance(found, str) else _read_envelope(found)


def _read_envelope(given: dict[str, Any]) -> Seed:
    fields = {name: value for name, value in given.items() if value is not None}
    for name, (kinds, wanted) in _TYPES.items():
        value = fields.get(name)
        if kinds == (int,) and isinstance(value, str) and re.fullmatch(r"-?\d{1,18}", value):
            fields[name] = int(value)
        elif value is not None and type(value) not in kinds:
            raise BadSeed(f'"{name}" must be {wanted}')
    if "url" not in fields:
        raise BadSeed('the seed has no "url"')
    seed = Seed(
        check_url(fields["url"]),
        fields.get("method", "GET").upper(),
        fields.get("headers", {}),
        fields.get("cookies"),
        meta=fields.get("meta", {}) | {n: fields[n] for n in _PASSED_AS_META if n in fields},
        priority=fields.get("priority", 0),
        attempts=max(fields.get("attempt", 1) - 1, 0),
    )
    if not re.fullmatch(r"[A-Z-]+", seed.method):
        raise BadSeed('"method" must be an HTTP method, such as GET or POST')
    if fields.get("fetch_mode", "http") not in {"http", "browser", "auto"}:
        raise BadSeed('"fetch_mode" must be http, browser or auto')
    if "max_attempts" in fields:
        if fields["max_attempts"] < 1:
            raise BadSeed('"max_attempts" must be at least 1')
        seed.meta["max_retry_times"] = fields["max_attempts"] - 1
    if "deadline_at" in fields:
        try:
            seed.meta["deadline_at"] = parse_moment(fields["deadline_at"])
        except ValueError as error:
            raise BadSeed(f'"deadline_at" {error}') from None
    try:
        _add_body(seed, fields.get("body"), {n: v for n, v in fields.items() if n not in _TYPES})
    except UnicodeError:
        raise BadSeed("a form field is not valid Unicode") from None
    return seed


def _add_body(seed: Seed, body: Any, form: dict[str, Any]) -> None:
    """Keys that the envelope does not know are form data, as they are to scrapy-redis."""
    kind = ""
    if isinstance(body, str):
        seed.body = body
    elif body is not None:
        seed.body, kind = json.dumps(body), "application/json"
    if form and seed.method != "POST":
        parts = urlsplit(seed.url)
        query = "&".join(filter(None, (parts.query, urlencode(form, doseq=True))))
        seed.url = urlunsplit(parts._replace(query=query))
    elif form and body is not None:
        raise BadSeed(f'the seed has both a "body" and the form field "{next(iter(form))}"')
    elif form:
        seed.body, kind = urlencode(form, doseq=True), "application/x-www-form-urlencoded"
    if kind and "content-type" not in {name.lower() for name in seed.headers}:
        seed.headers["Content-Type"] = kind
