"""Log records as JSON lines, without secrets."""

import json
import logging
import os
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from scrapy.settings import BaseSettings

from crawler.compat.logs import set_log_formatter
from crawler.observe.redaction import LogRedactor

#: Taken from a record's ``extra``. They win over the context.
_EXTRAS = ("job", "host", "url", "outcome", "failure", "reason", "attempt")
#: In bytes of JSON. Loki refuses a line over 256 KB, and Scrapy logs a dropped item whole.
_LONGEST_FIELD = 60_000


def _shortened(text: str) -> str:
    # JSON spends up to 12 bytes on a character.
    safe = _LONGEST_FIELD // 12
    if len(text) <= safe or len(json.dumps(text)) <= _LONGEST_FIELD:
        return text
    end = safe // 2
    return f"{text[:end]} ({len(text) - 2 * end:,} characters left out) {text[-end:]}"


class JsonFormatter(logging.Formatter):
    """A logging formatter that writes one JSON object a line."""

    def __init__(self) -> None:
        super().__init__()
        self.redactor = LogRedactor()
        #: Each gives the fields that say whose record it is.
        self.contexts: list[Callable[[logging.LogRecord], dict[str, Any]]] = []

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        for context in self.contexts:
            fields |= context(record)
        fields |= {name: getattr(record, name) for name in _EXTRAS if hasattr(record, name)}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            fields["stack"] = record.stack_info
        for name in fields.keys() & {"message", "url", "exception", "stack"}:
            fields[name] = _shortened(self.redactor.redact(str(fields[name])))
        return json.dumps(fields, default=str)


FORMATTER = JsonFormatter()


def use_json(settings: BaseSettings) -> None:
    """Make Scrapy's handler write JSON, now and each time that Scrapy replaces it."""
    FORMATTER.redactor.learn(os.environ)
    FORMATTER.redactor.learn(settings, map(str.strip, settings.getlist("FLEET_EVIDENCE_REDACT")))
    set_log_formatter(FORMATTER)
