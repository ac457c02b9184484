import gzip
import random
from datetime import UTC, datetime

import pytest

from crawler.dates import parse_time
from spiders.extract import listing
from spiders.extract.charset import decode
from spiders.extract.listing import UnreadableListing, read_listing
from tests.spiders.helpers import needs_saved_pages, saved

BASE = "https://news.invalid/sitemap.xml"
URLS = ["https://news.invalid/a?x=1&copy=2", "https://news.invalid/café"]
ROWS = "".join(
    f"<url><loc>{url.replace('&', '&amp;')}</loc><lastmod>2024-03-05</lastmod></url>"
    for url in URLS
)
NAMESPACE = 'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"'
SITEMAP = f'<?xml version="1.0" encoding="UTF-8"?><urlset {NAMESPACE}>{ROWS}</urlset>'
IMAGE = "<image:image><image:loc>https://news.invalid/a.png</image:loc></image:image>"
LISTINGS = {
    "clean": SITEMAP.encode(),
    "gzipped": gzip.compress(SITEMAP.encode()),
    "gzipped twice": gzip.compress(gzip.compress(SITEMAP.encode())),
    "utf-16": SITEMAP.encode("utf-16"),
    "wrong charset": SITEMAP.encode("cp1252"),
    "stray output": b"\xef\xbb\xbf\n<b>Warning</b>: oops\n" + SITEMAP.encode(),
    "no namespace": SITEMAP.replace(NAMESPACE, "").encode(),
    "prefixed": f"<urlset>{ROWS}</urlset>".replace("<", "<s:").replace("<s:/", "</s:").encode(),
    "comments": SITEMAP.replace("<url>", "<!-- <url><loc>/x</loc></url> --><url>").encode(),
    "capitals": SITEMAP.replace("loc>", "LOC>").replace("url>", "URL>").encode(),
    "images": SITEMAP.replace("<url>", "<url>" + IMAGE).encode(),
    "bare ampersand": SITEMAP.replace("&amp;", "&").encode(),
    "escaped twice": SITEMAP.replace("&amp;", "&amp;amp;").encode(),
    "relative": SITEMAP.replace("https://news.invalid", "\n ").encode(),
    "bad entries": SITEMAP.replace(
        "<url>",
        "<url/><url><loc>http://a|b/</loc></url><url><loc>http://[</loc></url><url><loc>file:///x</loc></url><url>\x0b",
    ).encode(),
    "plain text": ("# pages\r\n" + "\r\n\r\n".join(URLS)).encode(),
    "rss": f"""<rss><channel><link>{BASE}</link><image><url>{BASE}</url></image>
        <item><title>a&nbsp;b</title><link><![CDATA[{URLS[0]}]]></link></item>
        <item><guid>{URLS[1]}</guid></item></channel></rss>""".encode(),
    "unclosed tags": f"""<rss><channel><description>a<br>b</description>
        <item><description><p>a<br>b</description><link>{URLS[0]}</link></item>
        <item><link>{URLS[1]}</link></item></channel></rss>""".encode(),
    "rss 1.0": f"""<rdf:RDF><item><link>{URLS[0]}</link></item>
        <item><link>{URLS[1]}</link></item></rdf:RDF>""".encode(),
    "atom": f"""<feed xmlns="http://www.w3.org/2005/Atom"><entry><link rel="edit" href="/e"/>
        <link href="{URLS[0]}"/></entry><entry><id>tag:1</id>
        <link rel="alternate" hreflang="en" href="/café"/></entry></feed>""".encode(),
}


@pytest.mark.parametrize("form", LISTINGS)
def test_every_form_of_a_listing_gives_the_same_pages(form):
    found = read_listing(LISTINGS[form], BASE)
    assert [entry.url for entry in found.pages] == URLS
    assert not found.truncated


def test_a_listing_cut_anywhere_gives_only_whole_entries_and_says_so():
    body = SITEMAP.encode()
    for cut in range(body.index(b"<url>"), len(body)):
        found = read_listing(body[:cut], BASE)
        assert [entry.url for entry in found.pages] == URLS[: body[:cut].count(b"</url>")]
        assert found.truncated
    assert read_listing(gzip.compress(body)[:-12], BASE).truncated


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "not a sitemap"),
        (b"<html><body>\nhttps://news.invalid/a\n<feed>", "not a sitemap"),
        (b"\x1f\x8b\x08" + b"\xff" * 30, "damaged"),
        (gzip.compress(b" " * 2**21), "larger than 1 MB"),
        (b"https://news.invalid/a\n" * 11, "more than 10 entries"),
        (b"<urlset><url>" + b"<a/>" * 300 + b"</url>", "an entry has over"),
    ],
    ids=range(6),
)
def test_what_is_no_listing_or_past_a_limit_is_refused(body, message, monkeypatch):
    monkeypatch.setattr(listing, "MAX_BYTES", 2**20)
    monkeypatch.setattr(listing, "MAX_ENTRIES", 10)
    monkeypatch.setattr(listing, "_MAX_ENTRY_CHARACTERS", 1000)
    with pytest.raises(UnreadableListing, match=message):
        read_listing(body, BASE)


def test_an_entity_that_a_listing_defines_is_not_expanded():
    body = b'<!DOCTYPE urlset [<!ENTITY x "boom">]><urlset><url><loc>/&x;/</loc></url></urlset>'
    assert read_listing(body, BASE).pages[0].url == "https://news.invalid/&x;/"


def test_a_damaged_listing_is_read_or_refused_and_nothing_else():
    chance = random.Random(1)
    outcomes = set()
    for _ in range(2000):
        body = bytearray(chance.choice(list(LISTINGS.values())))
        for _ in range(chance.randint(1, 5)):
            at = chance.randrange(len(body))
            pieces = [chance.randbytes(2), b"<", b"&#0;", b"<![CDATA[", b"</url>", b"&#xD800;"]
            body[at : at + chance.randrange(4)] = chance.choice(pieces)
        try:
            outcomes |= {entry.url[:4].lower() for entry in read_listing(bytes(body), BASE).pages}
        except UnreadableListing:
            outcomes.add("refused")
    assert outcomes == {"http", "refused"}


@needs_saved_pages
@pytest.mark.parametrize(
    ("name", "tag"),
    [("sitemap-news-2-2020-12", b"<url>"), ("sitemap-index-news-2020-12", b"<sitemap>")]
    + [(name, b"<item>") for name in ("rss-2023-11", "rss-news-2026-04")],
)
def test_a_saved_listing_is_read_whole(name, tag):
    body = saved(f"bbc/listings/{name}.xml")
    found = read_listing(body, BASE)
    assert len([entry for entry in found.pages + found.children if entry.day]) == body.count(tag)


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-05T14:30:00Z",
        "2024-03-05 15:30:00 +0100",
        "2024-03-05T14:30",
        "Tue, 05 Mar 2024 14:30:00 GMT",
        "Fri, 5 Mar 24 09:30 EST",
        "Di, 05 Mar 2024 15:30:00 CET",
        "Tuesday, March 5, 2024 2:30 PM",
        "Tue Mar 05 2024 16:30:00 GMT+0200 (Eastern European Time)",
        "1709649000",
        1709649000000,
    ],
)
def test_odd_times_are_read(text):
    assert parse_time(text) == datetime(2024, 3, 5, 14, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "text", ["", None, "soon", "March 2024", "14:30", "03/05/2024", "0001-01-01", "9" * 70, {}]
)
def test_a_time_that_names_no_one_day_is_none(text):
    assert parse_time(text) is None


WESTERN = "Café “Saltwick” costs £4 and is très naïf."
RUSSIAN = "Лоцманы гавани приветствуют новый паром, который будет ходить всю зиму. " * 3
JAPANESE = "港の水先案内人は、冬の間ずっと運航する新しいフェリーを歓迎しています。" * 3


@pytest.mark.parametrize(
    ("text", "actual", "header", "meta"),
    [
        (WESTERN, "utf-8", "", ""),
        (WESTERN, "utf-8", "iso-8859-1", ""),
        (WESTERN, "utf-8", "nonsense", "utf-16"),
        (WESTERN, "utf-8-sig", "koi8-r", ""),
        (WESTERN, "utf-16", "utf-8", ""),
        (WESTERN, "utf-16-le", "", ""),
        (WESTERN, "cp1252", "", ""),
        (WESTERN, "cp1252", "utf-8", "utf-8"),
        (WESTERN, "cp1252", "hex", ""),
        (RUSSIAN, "cp1251", "iso-8859-1", "windows-1251"),
        (RUSSIAN, "cp1251", "", ""),
        (JAPANESE, "shift_jis", "utf-8", ""),
        (JAPANESE, "iso2022_jp", "iso-2022-jp", ""),
    ],
    ids=range(13),
)
def test_a_wrong_or_missing_charset_still_gives_the_text(text, actual, header, meta):
    html = f'<html><head><meta charset="{meta}"></head><body><p>{text}</p></body></html>'
    assert decode(html.encode(actual), f"text/html; charset={header}") == html


def test_one_bad_byte_spoils_one_character():
    assert decode(RUSSIAN.encode() + b"\xd0") == RUSSIAN + "\ufffd"


@pytest.mark.parametrize("where", ["header", "meta"])
@pytest.mark.parametrize(
    ("text", "charset"),
    [("Да", "koi8-r"), ("Cœur: 4 €", "iso-8859-15"), ("Łódź", "iso-8859-2"), ("港", "gbk")],
)
def test_a_declared_charset_is_believed_however_short_the_text(text, charset, where):
    declared = {"header": "", "meta": "", where: charset}
    html = f'<meta charset="{declared["meta"]}"><p>{text}</p>'
    assert decode(html.encode(charset), f"text/html; charset={declared['header']}") == html


@pytest.mark.parametrize("text", [WESTERN, RUSSIAN, JAPANESE], ids=range(3))
def test_a_character_cut_in_mid_page_spoils_only_itself(text):
    body = text.encode() + b"\xd0..." + text.encode()
    assert decode(body, "text/html; charset=utf-8") == f"{text}\ufffd...{text}"


def test_a_stray_byte_that_is_valid_in_latin_1_does_not_garble_a_utf_8_page():
    text = "<p>Un café très réputé, à côté.</p>"
    assert decode(text.encode() + b"\xa9", "text/html; charset=utf-8") == text + "\ufffd"


def test_the_first_accent_may_come_late():
    html = "<p>plain</p>" * 30_000 + WESTERN
    assert decode(html.encode()) == decode(html.encode(), "text/html; charset=latin1") == html
