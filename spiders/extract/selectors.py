"""Fields that a user picks from a page with CSS or XPath."""

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

from cssselect import SelectorError
from lxml import etree
from lxml.html import HtmlElement
from parsel.csstranslator import HTMLTranslator

from crawler.errors import ConfigError
from spiders.extract.html import parse_html, text_of, tidy

_EXAMPLE = '{"price": ".price", "tags": ["a.tag"], "sku": "//*[@id=\'sku\']/@content"}'
_LOOKS_LIKE_XPATH = re.compile(r"\.{0,2}/|\(|[\w-]+\(")
_NAMESPACES = {"re": "http://exslt.org/regular-expressions"}


class BadSelector(ConfigError):
    """A selector that cannot be used. The message names the field and says what to write."""


class Field(NamedTuple):
    """A named selector, as XPath. With ``many`` it takes every match."""

    name: str
    xpath: str
    many: bool


def read_fields(spec: Any) -> list[Field]:
    """From a mapping, or its JSON, of names to selectors. One in a list takes every match."""
    try:
        spec = json.loads(spec) if isinstance(spec, str) else spec
    except (ValueError, RecursionError) as error:
        raise BadSelector(f"fields is not JSON ({error}). Write it like {_EXAMPLE}") from None
    if not isinstance(spec, dict):
        raise BadSelector(f"fields must map names to selectors, like {_EXAMPLE}")
    fields = []
    for name, value in spec.items():
        # An argument that the locale could not decode holds lone surrogates.
        if re.search("[\ud800-\udfff]", str(name)):
            raise BadSelector(f"The field's name {name!r} is not valid text. Use a UTF-8 locale.")
        many = isinstance(value, list) and len(value) == 1
        selector = value[0] if many else value
        try:
            if not isinstance(selector, str):
                raise ValueError("it is neither text nor a list of one")
            fields.append(Field(str(name), _as_xpath(selector.strip()), many))
        except (SelectorError, etree.XPathError, ValueError, RecursionError) as error:
            raise BadSelector(
                f"The field {name!r} has the selector {value!r} ({error}). Give CSS or XPath."
            ) from None
    return fields


def pick(root: HtmlElement, fields: list[Field]) -> dict[str, Any]:
    """Each field's text: None without a match, or a list for a field that takes every match."""
    picked: dict[str, Any] = {}
    for field in fields:
        try:
            found = root.xpath(field.xpath, namespaces=_NAMESPACES)
        except (etree.XPathError, re.error) as error:
            raise BadSelector(
                f"The selector of the field {field.name!r} failed ({error})."
            ) from None
        values = (_value(each) for each in (found if isinstance(found, list) else [found]))
        filled = (value for value in values if value != "")
        picked[field.name] = list(filled) if field.many else next(filled, None)
    return picked


def _value(match: Any) -> Any:
    if isinstance(match, etree._Element):
        return text_of(match)
    return match if isinstance(match, bool | float) else tidy(match)


@lru_cache(maxsize=1024)
def _as_xpath(selector: str) -> str:
    language, _, rest = selector.partition(":")
    if language not in ("css", "xpath"):
        language, rest = "xpath" if _LOOKS_LIKE_XPATH.match(selector) else "css", selector
    xpath = HTMLTranslator().css_to_xpath(rest) if language == "css" else rest
    # Only running it finds an unknown function.
    parse_html("<p>").xpath(xpath, namespaces=_NAMESPACES)
    return xpath
