"""Decodes a body whose declared charset may be missing or wrong.

A detector alone will not do: each rules out UTF-8 for one stray byte, and garbles the whole page.
"""

import re

from charset_normalizer import from_bytes
from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding, read_bom

# What Latin-1 means on the web, and what servers declare when nobody configured them.
_WESTERN = "cp1252"
_SAMPLE_BYTES = 64 * 1024
_NON_ASCII = re.compile(rb"[\x80-\xff]")
_LONG_RUN = re.compile(rb"[\x80-\xff]{3}")


def decode(body: bytes, content_type: str = "") -> str:
    """The text of ``body``. Never raises: a byte that fits no reading becomes U+FFFD."""
    marked, mark = read_bom(body)
    if marked and mark:
        return body[len(mark) :].decode(marked, "replace")
    for name in ("utf-16-le", "utf-16-be"):
        if body.startswith("<".encode(name)):
            return body.decode(name, "replace")
    if not body.isascii() and (text := _as_utf8(body)) is not None:
        return text
    for name in (declared := _declared(body, content_type)):
        try:
            return body.decode(name)
        except (UnicodeError, LookupError):
            continue
    return body.decode(_guess(body, declared), "replace")


def _declared(body: bytes, content_type: str) -> list[str]:
    names = (http_content_type_encoding(content_type), html_body_declared_encoding(body))
    # A body that could be read up to its declaration is not in a wide encoding.
    usable = [name for name in names if name and not name.startswith(("utf-16", "utf-32"))]
    return sorted(usable, key=lambda name: name == _WESTERN)


def _as_utf8(body: bytes) -> str | None:
    """Other encodings are almost never valid UTF-8 by chance, so this outranks a declaration."""
    text = body.decode("utf-8", "replace")
    if "\ufffd" not in text:
        return text
    broken = text.count("\ufffd") - body.count("\ufffd".encode())
    intact = len(text) - len(text.encode("ascii", "ignore")) - broken
    return text if intact >= 4 * broken else None


def _guess(body: bytes, declared: list[str]) -> str:
    for name in declared:
        # A few bad bytes, such as a cut in mid-character, do not make a declaration wrong.
        if name != "utf-8" and _errors(body, name) * 20 < len(_NON_ASCII.findall(body)):
            return name
    first = _NON_ASCII.search(body)
    start = body.rfind(b">", 0, first.start()) + 1 if first else 0
    sample = body[start : start + _SAMPLE_BYTES]
    # Lone accents among ASCII letters are too little for detection, and mostly Western.
    if len(_LONG_RUN.findall(sample)) * 10 <= len(_NON_ASCII.findall(sample)):
        return _WESTERN
    match = from_bytes(sample.rpartition(b"<")[0] or sample).best()
    return match.encoding if match else _WESTERN


def _errors(body: bytes, name: str) -> int:
    try:
        return body.decode(name, "replace").count("\ufffd")
    except (UnicodeError, LookupError):
        return len(body)
