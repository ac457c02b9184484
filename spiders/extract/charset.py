"""Decodes a body whose declared charset may be missing or wrong."""

from encodings.aliases import aliases

from bs4.dammit import UnicodeDammit
from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding

# Bytes in another charset are seldom valid in these, so they can be tried first.
_MULTIBYTE = {"utf-8", "big5hkscs", "cp932", "cp949", "euc_jp", "gb18030", "gbk", "iso2022_jp"}
# Nearly any bytes are valid in these. Guessed, they would garble a page for one damaged byte.
_CODE_PAGES = {
    *(name for name in aliases.values() if name.startswith(("cp", "iso8", "koi", "mac", "ptcp"))),
    *(f"windows-{number}" for number in (1250, 1251, 1253, 1254, 1255, 1256)),
} - _MULTIBYTE


def decode(body: bytes, content_type: str = "") -> str:
    """The text of ``body``. Never raises: a byte that fits no reading becomes U+FFFD."""
    if not body:
        return ""
    names = (http_content_type_encoding(content_type), html_body_declared_encoding(body))
    declared = [name for name in names if name and not name.startswith(("utf-16", "utf-32"))]
    # Last comes Latin-1, which servers declare when nobody configured them.
    order = sorted([*declared, "utf-8"], key=lambda n: (n not in _MULTIBYTE, n == "cp1252"))
    excluded = _CODE_PAGES if declared and _MULTIBYTE.issuperset(declared) else ()
    text = UnicodeDammit(body, user_encodings=order, exclude_encodings=excluded).unicode_markup
    return text or ""
