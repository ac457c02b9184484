import json
import random

import pytest

from crawler.errors import ConfigError
from spiders.arguments import parse_urls
from spiders.extract.html import lines_of, parse_html, web_url, web_urls
from spiders.extract.page import read_html, read_page
from spiders.extract.selectors import pick, read_fields
from spiders.pages import Pages
from spiders.sites import site_of
from tests.spiders.helpers import SHARED, needs_saved_pages, saved
from tests.support.site import Answer

SHOP = """<title>Shop</title><style>p {}</style><h1>Tidal <b>clock</b></h1><!-- x -->
<p class="price" data-sku="7">£4<br>each</p><script>x()</script>
<ul><li>brass</li><li>oak</li></ul><table><tr><td>a</td><td>b</td></tr></table>"""


def test_a_pages_text_is_what_a_reader_sees():
    assert lines_of(parse_html(SHOP)) == ["Tidal clock", "£4", "each", "brass", "oak", "a b"]
    assert lines_of(parse_html("<div>" * 1000 + "deep")) == ["deep"]


@pytest.mark.parametrize(
    "html",
    [
        "<title>Shop</title><main><h1>a</h1><p>b</main>",
        "<title>Shop</title><header>a</header>b",
        "<html><body><p>a</p></body></html><p>b",
        "<html><body>a</html><html><head><title>Ad</title></head><body>b</body></html>",
        "<p>a<iframe>Your browser has no frames.</iframe><p>b",
    ],
)
def test_the_body_is_where_a_browser_has_it(html):
    root = parse_html(html)
    assert lines_of(root) == lines_of(root.find("body")) == ["a", "b"]


@pytest.mark.parametrize(
    ("selector", "value"),
    [
        ("h1", "Tidal clock"),
        (".price::text", "£4"),
        ("css:.price::attr(data-sku)", "7"),
        ("//p/@data-sku", "7"),
        ("xpath:body/h1/b", "clock"),
        ("count(//li)", 2),
        ("li:nth-child(2)", "oak"),
        (["li"], ["brass", "oak"]),
        ("h2", None),
        (["h2"], []),
    ],
)
def test_a_field_is_picked_with_css_or_xpath(selector, value):
    assert pick(parse_html(SHOP), read_fields({"it": selector})) == {"it": value}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"fields": "price=.price"}, "not JSON"),
        ({"fields": '["h1"]'}, "map names"),
        *(
            ({"fields": json.dumps({"a": bad})}, "field 'a'")
            for bad in ("p[", "//p[", "no()", "", 3)
        ),
        ({"fields": '{"caf\udce9": "h1"}'}, "UTF-8 locale"),
        ({"url": "file:///notes.txt"}, "Give an address"),
        ({"url": "two words"}, "Give an address"),
        ({"follow": "maybe"}, "true or false"),
        ({"urls": "example.org"}, "Did you mean -a url="),
    ],
)
def test_a_bad_argument_is_named(given, message):
    with pytest.raises(ConfigError, match=message):
        Pages().run_arguments(given)


def test_addresses_are_split_only_between_addresses():
    assert parse_urls("a.invalid,b.invalid:81, http://c.invalid/x,y,http://[::1]:8/", "url") == [
        "https://a.invalid",
        "https://b.invalid:81",
        "http://c.invalid/x,y",
        "http://[::1]:8/",
    ]
    assert site_of("https://WWW.bücher.invalid:443/") == site_of("http://xn--bcher-kva.invalid")


def test_following_stays_on_the_site_and_fetches_each_page_once(project, site):
    site.build(pages=12, links=4)
    links = ["/page/0", "/", "/home#top", "/away", "/a.pdf", "/blob", site.url("/x", 1), "http://["]
    site.script("/", Answer(302, headers={"Location": "/home"}))
    site.script("/home", Answer(body="".join(f'<a href="{link}">x</a>' for link in links)))
    site.script("/away", Answer(302, headers={"Location": site.url("/y", 1)}))
    site.script("/blob", Answer(body=b"\0\1", headers={"Content-Type": "image/png"}))
    project.crawl("pages", url=site.url(), follow=1, fields='{"path": "p"}')

    records = {record["url"]: record for record in project.records("pages")}
    assert records.keys() == site.urls | {site.url("/home")}
    expected = {"status": 200, "title": "Page 3", "fields": {"path": "/page/3"}}
    assert records[site.page_url(3)].items() >= expected.items()
    fetched = [hit.url for hit in site.hits()]
    assert len(fetched) == len(set(fetched))
    assert not site.hits("/a.pdf")
    assert {hit.host for hit in site.requests} == {site.host(0)}


def test_a_seed_brings_its_own_site_and_selectors(project, site, redis_server):
    site.build(pages=8, hosts=2, links=8, branches=8)
    site.script("/shop", Answer(body=SHOP.encode("cp1252")))
    seeds = [
        {"url": site.start_url, "meta": {"follow": True, "fields": {"path": "//p"}}},
        {"url": site.url("/shop", 1), "meta": {"fields": {"price": ".price::text"}}},
        {"url": site.page_url(1), "meta": {"fields": {"price": "p["}}},
    ]
    redis_server.client().lpush("pages:start_urls", *map(json.dumps, seeds))
    project.crawl("pages")

    fields = {record["url"]: record["fields"] for record in project.records("pages")}
    followed = {site.page_url(n): {"path": f"/page/{n}"} for n in (0, 2, 4, 6)}
    assert fields == followed | {site.url("/shop", 1): {"price": "£4"}}
    assert len(site.hits("/page/0")) == 1
    [dead] = project.json_lines("dead", "list", "pages", "--json")
    assert (dead["url"], dead["failure"]) == (site.page_url(1), "bad_seed")


URL = "https://a.invalid/dir/page?q=1"


@pytest.mark.parametrize(
    "html",
    [
        SHOP,
        "",
        "<div>" * 1000 + "deep",
        "<head><noscript>Turn it on<img src=x></noscript><title> a\n b </title></head><p>c",
        "<svg><title>icon</title><a href=/in-svg>x</a></svg><title>b</title>",
        "<base href=/other/><base href=/no/><a href=a>a</a><area href=b><a>c</a><a href>d</a>",
        "<p>a<noscript><A href=/more>more</a></noscript><a href=/last>b</a>",
        "<template><a href=/later>a</a></template><p>b",
        "<html><body>a</html><p>b\0c\x01<br>d&nbsp;e<select><option>f<option>g</select>",
        '<meta name=robots content="none"><pre>a\n  b</pre><textarea>c</textarea>',
    ],
    ids=range(10),
)
def test_the_native_parser_gives_what_lxml_stored(html):
    assert read_html(html, URL, True) == read_page(html, URL, True, [], True)


@needs_saved_pages
def test_the_native_parser_makes_no_new_revision_of_a_saved_page():
    for file in (SHARED / "news").glob("*.html.gz"):
        html = saved(f"news/{file.name}").decode()
        native, stored = read_html(html, URL, True), read_page(html, URL, True, [], True)
        assert (native.title, native.text) == (stored.title, stored.text)
        assert set(native.links) == set(stored.links)


@pytest.mark.parametrize("base", [URL, "http://u:p@B.invalid:81", "http://[::1]/a/", "file:///x"])
def test_a_link_that_is_not_joined_is_the_same_as_one_that_is(base):
    chance = random.Random(1)
    starts = ["", "/", "/", "//", "http://a.invalid", "https://a.invalid", "HTTP://A.invalid:"]
    pieces = [*"//..?#;:@%=& \t\\[é0", "a", "bc", "/d", "/..", "99999"]
    for _ in range(5000):
        href = chance.choice(starts) + "".join(chance.choices(pieces, k=chance.randrange(6)))
        joined = web_url(base, href)
        assert web_urls(base, None, [href]) == ([joined] if joined else []), href
