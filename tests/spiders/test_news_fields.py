"""Each kind of fault that real publishers' pages cause, on a small page of invented text."""

import gzip
import json
from datetime import UTC, date, datetime

import pytest

from benchmarks import news as benchmark
from crawler.dates import parse_time
from spiders.extract import body, listing
from spiders.extract.general import read_article
from spiders.extract.html import parse_html
from spiders.extract.listing import UnreadableListing, may_have_changed_since, read_listing
from spiders.extract.metadata import Metadata
from tests.spiders.helpers import SHARED
from tests.support.site import Answer

URL = "https://www.fernby-gazette.invalid/a"
HEADLINE = "<h1>Bells fall quiet</h1>"
PROSE = [
    f"On day {number} of the repairs the ringers of Fernby met in the tower, counted the ropes "
    f"that were left, and agreed that bell {number} would stay silent until the spring."
    for number in range(20)
]
OTHER = "Rowers in another town have voted on a ferry, and this teaser tells of their long night."


def paragraphs(texts, attributes=""):
    return "".join(f"<p {attributes}>{text}</p>" for text in texts)


def meta(name, content):
    return f'<meta name="{name}" content="{content}">'


def linked_data(**properties):
    story = json.dumps({"@type": "NewsArticle", **properties})
    return f'<script type="application/ld+json">{story}</script>'


def page(head="", top="", text=None, end="", lang="en-GB"):
    text = paragraphs(PROSE) if text is None else text
    return (
        f'<html lang="{lang}"><head>{meta("og:site_name", "Town and Gown")}{head}</head><body>'
        f'<article>{HEADLINE}{top}<div class="text">{text}</div></article>{end}</body></html>'
    )


def article_of(html, url=URL):
    root = parse_html(html)
    return read_article(root, Metadata(root, url))


def item_of(html):
    return article_of(html).item("a", URL)


BOTH = ["Ada Quill", "Bo Reed"]
AUTHORS = {
    "an id": (meta("author", "105092"), []),
    "a login": (meta("author", "ada.quill"), []),
    "a mail address": (meta("author", "desk@fernby.invalid"), []),
    "a mail address and a name": (meta("author", "ada@fernby.invalid (Ada Quill)"), BOTH[:1]),
    "the site's name": (linked_data(author={"@type": "Person", "name": "Town and Gown"}), []),
    "the site's host": (meta("author", "The Fernby Gazette"), []),
    "the publisher too": (linked_data(author="Ada Quill, Tide Co", publisher="Tide Co"), BOTH[:1]),
    "a blog's owner": (
        linked_data(author="Ada Quill", publisher={"@type": "Person", "name": "Ada Quill"}),
        BOTH[:1],
    ),
    "parts of a name": (linked_data(author={"givenName": "Ada", "familyName": "Quill"}), BOTH[:1]),
    "nameless": (linked_data(author={"@type": "Person"}) + meta("author", "Bo Reed"), BOTH[1:]),
    "a profile first": (
        meta("article:author", "https://social.invalid/bo") + meta("author", "Bo Reed"),
        BOTH[1:],
    ),
    "repeated tags": (meta("dc.creator", "Ada Quill") + meta("dc.creator", "Bo Reed"), BOTH),
    "a lead-in": (meta("author", "Von Ada Quill und Bo Reed"), BOTH),
    "a surname with y": (meta("author", "Ana Ribera y Sal"), ["Ana Ribera y Sal"]),
    "Chinese": (meta("author", "作者:林海、王潮"), ["林海", "王潮"]),
} | {
    word: (meta("author", f"Ada Quill {word} Bo Reed"), BOTH)
    for word in ("og", "och", "et", "y", "e", "i", "en", "ve", "и", "|")
}


@pytest.mark.parametrize("case", AUTHORS)
def test_authors_are_people(case):
    head, expected = AUTHORS[case]
    assert article_of(page(head)).authors == expected


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"top": '<p class="byline">By Ada Quill and Bo Reed</p>'}, BOTH),
        ({"text": "<p><b>Ada Quill/Bo Reed</b></p>" + paragraphs(PROSE)}, BOTH),
        ({"end": '<div class="comments"><b class="author">Cy Moor</b></div>'}, []),
        ({"top": '<figure><span class="author">Cy Moor</span></figure>'}, []),
    ],
    ids=["marked", "typed", "a commenter", "a photographer"],
)
def test_a_shown_byline_serves_where_only_the_publisher_is_declared(parts, expected):
    article = article_of(page(meta("author", "Town and Gown"), **parts))
    assert (article.authors, article.paragraphs) == (expected, PROSE)


def around(inset):
    return paragraphs(PROSE[:9]) + inset + paragraphs(PROSE[9:])


BODIES = {
    "parts between adverts": {
        "text": '<div class="ad">Buy rope</div>'.join(
            f'<section><div class="part">{paragraphs(PROSE[at : at + 2])}</div></section>'
            for at in range(0, 20, 2)
        )
    },
    "a wrapped rest": {"text": f"{paragraphs(PROSE[:2])}<div>{paragraphs(PROSE[2:])}</div>"},
    "a folded rest": {
        "text": f"{paragraphs(PROSE[:15])}<div hidden>{paragraphs(PROSE[15:])}</div>"
    },
    "line breaks": {"text": "<br><br>".join(PROSE)},
    "a card": {"text": around(f'<div><h3><a href="/b">A ferry</a></h3><p>{OTHER}</p></div>')},
    "a caption": {"text": around(f'<div><img src="/b.png"><p>{OTHER}</p></div>')},
    "a labelled link": {"text": around('<p>LUE MYÖS: <a href="/b">Rowers vote on a ferry</a></p>')},
    "a pull quote": {"text": around(f"<blockquote>“{PROSE[3][:60]}”</blockquote>")},
    "a long fact box": {"text": around(f'<div class="factbox">{paragraphs([OTHER] * 50)}</div>')},
    "comments": {"end": f'<div id="comments">{paragraphs([OTHER] * 20)}</div>'},
    "the next story": {"end": f'<article><div class="text">{paragraphs([OTHER] * 20)}</div>'},
}


@pytest.mark.parametrize("case", BODIES)
def test_a_plain_pages_body_is_whole_and_clean_without_trafilatura(case, monkeypatch):
    monkeypatch.delattr(body, "_read_slowly")
    assert article_of(page(**BODIES[case])).paragraphs == PROSE


def test_a_body_keeps_its_subheadings_lists_quotations_and_tables():
    inset = """<h2>Costs</h2><ul><li>Rope</li></ul><blockquote><p>Too dear.</p></blockquote>
        <div><table><tr><td>Tenor</td><td><a href="/b">900</a></td></tr></table></div>"""
    found = article_of(page(text=around(inset))).paragraphs
    assert found == [*PROSE[:9], "Costs", "- Rope", "Too dear.", "Tenor | 900", *PROSE[9:]]


def test_a_page_that_leaves_the_cheap_reading_unsure_goes_to_trafilatura():
    html = f"""<table><tr><td><a href="/">Home</a><br>Opening hours</td>
        <td><div class="article-body">{paragraphs(PROSE)}</div></td></tr></table>"""
    assert article_of(html).paragraphs == PROSE


def test_the_cheap_reading_overrules_trafilatura_when_that_gives_a_part(monkeypatch):
    monkeypatch.setattr(body, "_read_slowly", lambda root: PROSE[:2])
    assert article_of(page(end=f"<div>{paragraphs([OTHER] * 20)}</div>")).paragraphs == PROSE


def test_a_tenth_of_the_declared_story_is_never_stored_as_the_whole():
    def item(**declared):
        return item_of(page(linked_data(**declared), text=paragraphs(PROSE[:2])))

    whole = "\n\n".join(PROSE)
    assert (item(articleBody=whole)["body"], "partial" in item(articleBody=whole)) == (whole, False)
    for cut in (item(articleBody=whole, isAccessibleForFree="False"), item(wordCount=620)):
        assert (cut["body"], cut["partial"]) == ("\n\n".join(PROSE[:2]), True)
    assert "partial" not in item(wordCount=len("".join(PROSE[:2])))


LOCAL = linked_data(datePublished="2024-03-05T23:30:00")
INDIAN = linked_data(datePublished="Tue, 05 Mar 2024 02:00:00 IST")
TIMES = {
    "a zone wins": (page(LOCAL + meta("date", "2024-03-05T23:30-05:00")), "03-06T04:30", []),
    "a shown zone": (page(LOCAL, '<time datetime="2024-03-05T22:30Z"></time>'), "03-05T22:30", []),
    "not a later one": (page(LOCAL + meta("date", "2024-03-08T10Z")), "03-05T23:30", ["no_zone"]),
    "an unknown zone": (page(INDIAN), "03-05T00:00", ["unknown_zone"]),
    "explained": (page(INDIAN + meta("date", "2024-03-05T02:00+05:30")), "03-04T20:30", []),
    "seasonal": (page(meta("date", "July 5, 2024 9:00 PM ET")), "07-06T01:00", []),
} | {
    line: (page(top=f"<div>{line}</div>"), "03-05T00:00", ["date_from_text"])
    for line in ("Posted on March 5, 2024", "5 de marzo de 2024", "2024年3月5日", "05/03/2024")
}  # fmt: skip


@pytest.mark.parametrize("case", TIMES)
def test_a_time_is_right_or_its_doubt_is_named(case):
    html, expected, doubts = TIMES[case]
    article = article_of(html)
    assert (article.published_at, article.doubts) == (f"2024-{expected}:00+00:00", doubts)


@pytest.mark.parametrize(
    "html",
    [
        page(end="<footer>© 2019 Town and Gown</footer>"),
        page(top='<img src="/uploads/2019/04/02/bell.png">'),
        page(top='<div class="date">03/05/2024</div>', lang="en-US"),
    ],
    ids=["copyright", "a picture", "two readings"],
)
def test_a_date_is_not_made_up(html):
    article = article_of(html)
    assert (article.published_at, article.doubts) == (None, ["no_date"])


def test_an_unknown_zone_is_not_utc_and_does_not_hide_a_listed_story():
    assert parse_time("Mon, 04 Mar 2024 22:00:00 IST") is None
    feed = b"<rss><item><link>/a</link><pubDate>4 Mar 2024 22:00 AMT</pubDate></item></rss>"
    pages = read_listing(feed, URL).pages
    assert may_have_changed_since(pages, date(2024, 3, 5)) == pages != []
    assert may_have_changed_since(pages, date(2024, 3, 6)) == []


def test_start_leaves_out_a_story_dated_only_by_its_text_and_doubts_are_logged(project, site):
    kind = meta("og:type", "article")
    site.script("/old", Answer(body=page(kind, "<div>1 February 2020</div>")))
    site.script("/new", Answer(body=page(kind, "<div>5 March 2024</div>")))
    site.script("/india", Answer(body=page(INDIAN)))
    site.script("/part", Answer(body=page(linked_data(wordCount=9000))))
    paths = ("/old", "/new", "/india", "/part")
    site.script("/list.txt", Answer(body="\n".join(map(site.url, paths))))
    log = project.crawl("news", site=site.url("/list.txt"), start="2024-03-01").log
    partial = {record["url"]: record.get("partial") for record in project.records("news")}
    assert partial == {site.url("/new"): None, site.url("/india"): None, site.url("/part"): True}
    assert f"{site.url('/india')} gives a time in a zone that is unknown" in log
    assert f"{site.url('/part')} gives no date" in log


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("&lt;p&gt;Bells &amp;amp; boats&lt;/p&gt;&lt;p&gt;Ropes&lt;/p&gt;", "Bells & boats Ropes"),
        ("It&amp;#8217;s <a href='/b'>quiet</a>&amp;nbsp;now", "It\u2019s quiet now"),
        ("If a<b, use <video> for R&D", "If a<b, use <video> for R&D"),
    ],
)
def test_a_summary_has_no_markup_or_entities(written, expected):
    assert item_of(page(meta("description", written)))["summary"] == expected


def test_the_language_is_detected_only_where_none_is_declared():
    german = paragraphs(["Die Glocken von Fernby bleiben bis zum Frühjahr still, sagt der Rat."])
    assert item_of(page(text=german, lang=""))["language"] == "de"
    assert item_of(page(lang="{{ lang }}"))["language"] == "en"
    assert item_of(page(text=german, lang="lb"))["language"] == "lb"
    assert item_of("<p>12</p>")["language"] is None


def test_every_member_of_a_gzip_file_is_read_up_to_the_limit(monkeypatch):
    lines = [f"{URL}{number}\n" for number in range(3)]
    packed = b"".join(gzip.compress(line.encode()) for line in lines)
    for data in (packed, packed + b"\0\0", packed + b"<!-- cached -->"):
        found = read_listing(data, URL)
        assert ([f"{entry.url}\n" for entry in found.pages], found.truncated) == (lines, False)
    assert read_listing(packed[:-12], URL).truncated
    monkeypatch.setattr(listing, "MAX_BYTES", 2**20)
    with pytest.raises(UnreadableListing, match="larger than 1 MB"):
        read_listing(gzip.compress(b" " * 2**19) * 3, URL)


@pytest.mark.parametrize(
    "xml",
    [
        '<rss><item><atom:link href="/x"/><link>/a</link></item></rss>',
        '<rss><item><atom:link href="/a"/></item></rss>',
        f"<rss><item><media:link>/x</media:link><guid>{URL}</guid></item></rss>",
        '<feed><entry><link type="application/pdf" href="/x"/><link href="/a"/></entry></feed>',
        f'<feed><entry><source><link href="/x"/></source><id>{URL}</id></entry></feed>',
        '<rss><item><source url="/x">Tide<link>/a</link></item></rss>',
    ],
    ids=range(6),
)
def test_an_entry_gives_its_own_link(xml):
    assert [entry.url for entry in read_listing(xml.encode(), URL).pages] == [URL]


def test_a_story_is_not_dated_by_its_video():
    video = "<v:video><v:publication_date>2019-01-01</v:publication_date></v:video>"
    story = "<n:news><n:publication_date>2024-03-05</n:publication_date></n:news>"
    xml = f"<urlset><url><loc>/a</loc>{video}</url><url><loc>/b</loc>{story}</url></urlset>"
    times = [entry.changed_at for entry in read_listing(xml.encode(), URL).pages]
    assert times == [None, datetime(2024, 3, 5, tzinfo=UTC)]


@pytest.mark.skipif(not (SHARED / "publishers").is_dir(), reason="no saved pages of publishers")
def test_the_saved_pages_of_many_publishers_are_read_well():
    pages = benchmark.load(SHARED / "publishers")
    figures = benchmark.figures([benchmark.score(benchmark.read(each), each) for each in pages])
    assert figures["authors"] >= 0.9
    assert round(figures["day"], 2) >= 0.99
    assert figures["F1"] >= 0.965
    assert figures["recall under 0.8"] <= 1
