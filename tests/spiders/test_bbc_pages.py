import json
import re
from datetime import date

import pytest

from crawler import Skip
from crawler.demo.newsroom import invent_story
from crawler.demo.templates import TEMPLATES, document, next_data
from spiders.bbc import urls
from spiders.bbc.page import read_story
from spiders.extract.authors import names_in
from tests.spiders.helpers import assert_as_labelled, manifest, needs_saved_pages, saved

STORY = invent_story(1, date(2024, 3, 5))
URL = "https://www.bbc.co.uk" + STORY.path
PAGES = [entry for entry in manifest() if entry["file"].startswith("pages/")]
LABELLED = [entry for entry in PAGES if "expected" in entry]


def item_of(html, url=URL):
    story = read_story(html, url)
    return story.article.item(story.id, story.url)


def without_json(html):
    return re.sub("__NEXT_DATA__|__INITIAL_DATA__", "gone", html)


def skip_of(html, url):
    with pytest.raises(Skip) as raised:
        read_story(html, url)
    return raised.value.reason


@needs_saved_pages
@pytest.mark.parametrize("entry", LABELLED, ids=lambda entry: entry["file"])
def test_a_saved_article_is_read_as_labelled_with_or_without_its_json(entry):
    html = saved("bbc/" + entry["file"]).decode()
    assert_as_labelled(item_of(html, entry["url"]), entry["expected"])
    # In 2020 only the JSON had the first publication.
    shown = {name: value for name, value in entry["expected"].items() if name != "published_at"}
    assert_as_labelled(item_of(without_json(html), entry["url"]), shown)


@needs_saved_pages
@pytest.mark.parametrize("entry", PAGES, ids=lambda entry: entry["file"])
def test_a_saved_page_shows_what_it_is_even_at_an_articles_address(entry):
    html = saved("bbc/" + entry["file"]).decode()
    reasons = {"front": "index_page", "live": "live_page", "video": "video_page"}
    if entry["kind"] in reasons:
        assert skip_of(html, entry["url"]) == reasons[entry["kind"]]
        assert skip_of(html, URL) == reasons[entry["kind"]]
    else:
        assert all(item_of(html)[name] for name in ("title", "body", "published_at", "language"))


@pytest.mark.parametrize(
    ("template", "damage", "extractor"),
    [
        ("next", str, "json"),
        ("webcore", str, "json"),
        ("layout", str, "markup"),
        ("next", without_json, "markup"),
        ("webcore", without_json, "markup"),
        ("next", lambda html: html[: html.index('"contents"')], "markup"),
        ("next", lambda html: html.replace('"contents": [', '"contents": 7, "x": ['), "markup"),
        ("next", lambda html: without_json(html).replace("data-component", "x"), "general"),
    ],
)
def test_each_template_and_fall_back_gives_the_same_record(template, damage, extractor):
    html = damage(TEMPLATES[template](STORY))
    assert read_story(html, URL).extractor == extractor
    assert item_of(html).items() >= STORY.fields().items()
    assert item_of(html)["url"] == "https://www.bbc.com" + STORY.path


def test_the_2020_json_gives_its_headline_byline_and_list_items():
    def block(kind, *children):
        return {"type": kind, "model": {"blocks": children}}

    def words(text):
        return {"type": "fragment", "model": {"text": text}}

    link = block("urlLink", words("the ferry"))
    items = block("listItem", words("Take "), link), block("listItem", link)
    article = {
        "headline": "Bells fall quiet",
        "contributor": {"title": "By Harbour Desk & Night Desk", "subtitle": "Reporters"},
        "metadata": {"firstPublished": 1428786197000},
        "blocks": [block("text", block("paragraph", words("One."))), block("orderedList", *items)],
    }
    data = json.dumps({"data": {"article?x": {"data": article}}})
    item = item_of(f"<script>window.__INITIAL_DATA__={data};</script>")
    assert (item["title"], item["body"]) == ("Bells fall quiet", "One.\n\nTake the ferry")
    assert item["authors"] == ["Harbour Desk", "Night Desk"]
    assert item["published_at"] == "2015-04-11T21:03:17+00:00"


def test_the_responsive_template_loses_captions_related_links_and_its_sign_off():
    item = item_of(
        """<h1>Bells</h1><span class="byline__name">By Night Desk</span>
        <div property="articleBody"><figure><p>Caption</p></figure><p>One <a href="/">two</a>.</p>
        <h2>Next</h2><ul><li><a href="/">Related</a></li><li>A point</li></ul>
        <p><i>Follow us on </i><a href="/">the radio</a>.</p></div>"""
    )
    assert (item["body"], item["authors"]) == ("One two.\n\nNext\n\nA point", ["Night Desk"])


def test_a_redesigned_article_is_an_incomplete_item_and_not_a_skip():
    assert item_of(TEMPLATES["redesigned"](STORY))["title"] == ""
    assert item_of("")["body"] == ""


@pytest.mark.parametrize(
    ("html", "url", "reason"),
    [
        (TEMPLATES["next"](STORY), "https://www.bbc.com/news/videos/cabc", "video_page"),
        (TEMPLATES["next"](STORY), "https://www.bbc.com/sport/live/golf/1234567", "live_page"),
        (
            document("News", "<article><p>Hi</p></article>"),
            "https://www.bbc.com/news",
            "index_page",
        ),
        (document("News", next_data({"type": "indexPage"})), URL, "index_page"),
        ('<script type="application/ld+json">{"@type":"VideoObject"}</script>', URL, "video_page"),
    ],
    ids=range(5),
)
def test_other_pages_are_named_skips(html, url, reason):
    assert skip_of(html, url) == reason


@pytest.mark.parametrize(
    ("path", "key"),
    [
        ("/news/articles/c0rxk4q0pj0o?at_medium=RSS#0", "c0rxk4q0pj0o"),
        ("/sport/cricket/articles/c4n1l6wx98gxyo", "c4n1l6wx98gxyo"),
        ("/zhongwen/articles/c4n1l6wx98go/simp", "c4n1l6wx98go"),
        ("/news/election-us-2020-55123456.amp", "55123456"),
        ("/news/10628994", "10628994"),
        ("/culture/article/20240105-a-quiet-bell", "20240105-a-quiet-bell"),
        ("/news/election-2015", None),
        ("/news/av/uk-61896381", None),
        ("/news/topics/c1vw6q14rzqt", None),
        ("/pages/content-index/2024/03/05", None),
    ],
)
def test_an_articles_id_comes_from_its_address(path, key):
    assert urls.article_id("https://www.bbc.com" + path) == key


def test_a_byline_is_split_into_names():
    byline = "By A Desk, B Desk, Jr., and C Desk"
    assert names_in([byline, "https://social.invalid/x", None]) == [
        "A Desk",
        "B Desk, Jr.",
        "C Desk",
    ]


def test_a_body_has_its_crossheads_and_neither_promotions_nor_the_contact_box():
    # Each is a tag, its plain text, and the address of a link that follows the text.
    story = [
        ("p", "The bells are silent.", None),
        ("h2", "Ropes and money", None),
        ("li", "NHS: staff can hear it on ", "/news/health-1234567"),
        ("p", "WhatsApp: the ringers say that they use it.", None),
    ]
    closing = [
        ("p", "Are you a ringer? Tell us by emailing haveyoursay@bbc.co.uk.", None),
        ("p", "Please include a contact number if you would like a call.", None),
        ("li", "WhatsApp: +44 0000 000000", None),
        ("li", "Please read our terms and ", "/terms"),
        ("li", "A TIDAL CLOCK: ", "https://www.bbc.co.uk/iplayer/episode/x"),
        ("li", "ROWERS AT NIGHT: ", "/sounds/play/y"),
    ]
    kinds = {"p": "paragraph", "li": "listItem"}
    blocks, markup = [], ""
    for tag, text, href in story + closing:
        parts = [{"type": "fragment", "model": {"text": text}}]
        parts += [{"type": "urlLink", "model": {"text": "this", "locator": href}}] if href else []
        inner = {"type": kinds.get(tag), "model": {"blocks": parts}}
        crosshead = {"type": "crosshead", "text": text}
        blocks.append(crosshead if tag == "h2" else {"type": "text", "model": {"blocks": [inner]}})
        link = f'<a href="{href}">this</a>' if href else ""
        component = "crosshead-block" if tag == "h2" else "text-block"
        markup += f'<div data-component="{component}"><{tag}>{text}{link}</{tag}></div>'
    data = json.dumps({"data": {"article?x": {"data": {"blocks": blocks}}}})
    expected = [text + ("this" if href else "") for _, text, href in story]
    for html in (f"<script>__INITIAL_DATA__={data}</script>", f"<article>{markup}</article>"):
        assert read_story(html, URL).article.paragraphs == expected
