"""Item schemas: ours, and those that ``FLEET_SCHEMAS`` registers."""

import copy
import json
import logging
import math
import re
from collections.abc import Iterator
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any
from unicodedata import is_normalized

import fastjsonschema
from scrapy.settings import BaseSettings

from crawler.config.table import FleetSettings
from crawler.errors import ConfigError
from crawler.stores.formats import FORMATS

logger = logging.getLogger(__name__)

BUILT_IN = ("article-v1", "page-v1")
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_COMPILED_DRAFTS = re.compile(r"json-schema\.org/draft-0[467]/")
_LATER_KEYWORDS = frozenset(
    {
        "dependentRequired",
        "dependentSchemas",
        "prefixItems",
        "unevaluatedItems",
        "unevaluatedProperties",
    }
)
#: jsonschema would also check any other format for which it happens to find a package.
_ALWAYS_KNOWN = "date email idn-email idn-hostname ipv4 ipv6 regex time uuid".split()  # noqa: SIM905
_LIMITS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_OURS = ("x-key", "x-volatile")
_MOST_PROBLEMS = 5


class Schema:
    """A JSON Schema, with the fields that make a record's key and those that make no revision."""

    def __init__(self, name: str, document: dict[str, Any]) -> None:
        self.name = name
        #: ``product-v2`` updates the records of ``product-v1``.
        self.kind = re.sub(r"[-_.]v\d+$", "", name)
        self.document = {"$schema": _DRAFT_7, **document}
        self.key = self._field_list("x-key")
        self.volatile = self._field_list("x-volatile")
        if both := set(self.key) & set(self.volatile):
            raise ValueError(f"{min(both)!r} is in both x-key and x-volatile")

    @property
    def fields(self) -> list[str]:
        return list(self.document.get("properties", ()))

    def _field_list(self, keyword: str) -> tuple[str, ...]:
        value = self.document.get(keyword, [])
        names = [value] if isinstance(value, str) else value
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            raise ValueError(f"{keyword} must be a field's name or a list of them")
        if self.fields and (unknown := [name for name in names if name not in self.fields]):
            raise ValueError(f"{keyword} names {unknown[0]!r}, which is not under properties")
        return tuple(names)

    def problem(self, fields: dict[str, Any]) -> str | None:
        """Why ``fields`` is invalid, or None."""
        if self._compiled is None:
            return self._explain(fields)
        try:
            self._compiled(fields)
        except fastjsonschema.JsonSchemaValueException as error:
            return self._explain(fields) or str(error.message)[:300]
        return None

    @cached_property
    def _compiled(self) -> Any:
        # The compiler would pass over the keywords of later drafts without a word.
        if not _COMPILED_DRAFTS.search(self.document["$schema"]):
            return None
        formats = {name: format_.check for name, format_ in FORMATS.items()}
        return fastjsonschema.compile(
            copy.deepcopy(self.document), formats=formats, use_default=False
        )

    @cached_property
    def _validator(self) -> Any:
        # Slow to import, and a crawl of valid items with our schemas never needs it.
        import jsonschema

        checker = jsonschema.FormatChecker(_ALWAYS_KNOWN)
        for name, format_ in FORMATS.items():
            checker.checks(name)(
                lambda value, check=format_.check: not isinstance(value, str) or bool(check(value))
            )
        draft = jsonschema.validators.validator_for(self.document, default=None)  # type: ignore[arg-type]
        if draft is None:
            raise ValueError(f"$schema is {self.document['$schema']!r}, which is no known draft")
        return draft(self.document, format_checker=checker)

    def _explain(self, fields: dict[str, Any]) -> str | None:
        problems = []
        for error in self._validator.iter_errors(fields):
            shown = repr(error.instance)
            message = error.message
            if error.validator == "format" and error.validator_value in FORMATS:
                message = f"{shown} is not {FORMATS[error.validator_value].expected}"
            if len(shown) > 80:
                message = message.replace(shown, f"{shown[:77]}...")
            where = ".".join(map(str, error.absolute_path))
            problems.append((f"{where}: {message}" if where else message)[:300])
        return "; ".join(problems[:_MOST_PROBLEMS]) or None

    def check(self) -> None:
        """Raise ValueError for a mistake in the schema, before an item pays for it."""
        import jsonschema

        if not isinstance(self.document["$schema"], str):
            raise ValueError("$schema must be the URL of a draft")
        for keyword in self.document:
            if keyword not in _OURS and keyword.lower().replace("_", "-").startswith(_OURS):
                raise ValueError(f"{keyword} is unknown; ours are {' and '.join(_OURS)}")
        patterns = jsonschema.FormatChecker(["regex"])
        try:
            self._validator.check_schema(self.document, format_checker=patterns)
        except jsonschema.SchemaError as error:
            where = ".".join(map(str, error.absolute_path))
            raise ValueError(f"{where}: {error.message}") from None
        formats = {*FORMATS, *_STANDARD_FORMATS}
        for part in _subschemas(self.document):
            if later := _LATER_KEYWORDS.intersection(part) - set(self._validator.VALIDATORS):
                raise ValueError(f"{min(later)} needs a later draft; name that in $schema")
            for limit in _LIMITS.intersection(part):
                if isinstance(part[limit], float) and not math.isfinite(part[limit]):
                    raise ValueError(f"{limit} is {part[limit]}; for no limit, leave it out")
            # It would turn a "$ref" inside it into the address of a document to download.
            if part is not self.document and not str(part.get("$id", "#")).startswith("#"):
                raise ValueError(f"$id {part['$id']!r} is inside the schema; remove it")
            if isinstance(reference := part.get("$ref"), str):
                self._check_reference(reference)
            if isinstance(name := part.get("format"), str) and name not in formats:
                raise ValueError(f"format {name!r} is unknown; ours are {', '.join(FORMATS)}")
        try:
            _ = self._compiled
        except (fastjsonschema.JsonSchemaDefinitionException, re.error) as error:
            raise ValueError(str(error)) from None

    def _check_reference(self, reference: str) -> None:
        from referencing import Registry, Resource
        from referencing.exceptions import Unresolvable

        # Both validators would download any other document.
        if not reference.startswith("#"):
            raise ValueError(f"$ref {reference!r} leaves the schema; put that part in definitions")
        try:
            Registry().resolver_with_root(Resource.from_contents(self.document)).lookup(reference)
        except Unresolvable:
            raise ValueError(f"$ref {reference!r} points to nothing") from None


_STANDARD_FORMATS = """date date-time duration email hostname idn-email idn-hostname ipv4 ipv6 iri
    iri-reference json-pointer regex relative-json-pointer time uri uri-reference uri-template
    uuid""".split()  # noqa: SIM905


def _subschemas(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, list):
        for each in value:
            yield from _subschemas(each)
    elif isinstance(value, dict):
        yield value
        for keyword, each in value.items():
            if keyword in {"properties", "definitions", "$defs"} and isinstance(each, dict):
                yield from _subschemas(list(each.values()))
            elif keyword not in {"const", "default", "enum", "examples"}:
                yield from _subschemas(each)


def load_schemas(settings: BaseSettings) -> dict[str, Schema]:
    """Every schema by its ``schema_version``."""
    folder = resources.files("crawler.stores") / "schemas"
    schemas = {
        name: Schema(name, json.loads((folder / f"{name}.json").read_bytes())) for name in BUILT_IN
    }
    for given, source in FleetSettings(settings).FLEET_SCHEMAS.items():
        name = str(given)
        if name in BUILT_IN:
            raise ConfigError(f"FLEET_SCHEMAS has {name!r}, which is built in. Use another name.")
        try:
            document = _read(source)
            # First, since it may be the cause of an error that follows.
            _warn_of_lookalikes(name, document)
            schemas[name] = Schema(name, document)
            schemas[name].check()
        except (OSError, TypeError, ValueError) as error:
            origin = "" if isinstance(source, dict) else f" from {source}"
            raise ConfigError(
                f"Cannot use the schema {name!r}{origin} ({error}). Correct it, or FLEET_SCHEMAS."
            ) from None
    return schemas


def _warn_of_lookalikes(name: str, document: dict[str, Any]) -> None:
    texts = json.dumps(document, ensure_ascii=False).split('"')
    if split := next((text for text in texts if not is_normalized("NFC", text)), None):
        logger.warning(
            "The schema %r has %a, whose accents are characters of their own. That will not match "
            "the same text on most pages. Save it in Unicode's composed form (NFC).",
            *(name, split),
        )
    if spaced := next((text for text in texts if "\xa0" in text), None):
        logger.warning(
            "The schema %r has %a, with a no-break space. That will not match an ordinary space.",
            *(name, spaced),
        )


def _read(source: Any) -> dict[str, Any]:
    if isinstance(source, str):
        source = Path(source).expanduser()
    # Not only a Path: inside a zipped egg, importlib.resources gives something else.
    text = source.read_bytes() if hasattr(source, "read_bytes") else json.dumps(source)
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {error.lineno}, column {error.colno} is not JSON, which has no comments, "
            f'trailing commas or other quotes than ": {error.msg}'
        ) from None
    if not isinstance(document, dict):
        raise ValueError("a schema is a JSON object, or the path of a file that holds one")
    return document
