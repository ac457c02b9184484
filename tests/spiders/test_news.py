import gzip
import json
from datetime import date
from statistics import mean

from scrapy.http import Response

from crawler.demo.content import Content
from crawler.demo.newsroom import invent_stories
from crawler.demo.server import DemoSite
from spiders.extract.general import read_article
from spiders.extract.html import parse_html
from spiders.extract.listing import may_have_changed_since, read_listing
from spiders.extract.metadata import Metadata
from spiders.news import News, record_key
from tests.spiders.helpers import f1, needs_saved_pages, precision_and_recall, saved
from tests.support.site import Answer

STORIES = invent_stories([date(2024, 3, 4), date(2024, 3, 5)], 15)
PROSE = STORIES[0].paragraphs
BODY = "".join(f"<p>{text}</p>" for text in PROSE)


def article_of(html, url="https://news.invalid/a"):
    root = parse_html(html)
    return read_article(root, Metadata(root, url))


@needs_saved_pages
def test_bodies_from_many_sites_reach_an_f1_of_0_975():
    scores = []
    for name, truth in json.loads(saved("news/ground-truth.json")).items():
        article = article_of(saved(f"news/{name.split('.')[0]}.html.gz").decode(), truth["url"])
        scores.append(precision_and_recall("\n".join(article.paragraphs), truth["articleBody"]))
    assert f1(*map(mean, zip(*scores, strict=True))) >= 0.975


def test_the_body_has_no_headline_pointer_teaser_or_notice():
    article = article_of(
        f"""<title>Bells fall quiet | Gazette</title><h1>Gazette</h1><article>
        <h1>Bells fall quiet</h1>{BODY}<p>Read more: Rowers vote on a ferry</p>
        <ul><li><a href="/b">A tidal clock for Fernby</a></li></ul>
        <p>Copyright Gazette 2024</p></article>"""
    )
    assert (article.title, article.paragraphs) == ("Bells fall quiet", list(PROSE))


def test_metadata_comes_from_json_ld_and_then_from_meta_tags():
    story = {
        "@type": ["NewsArticle"],
        "headline": "Bells &amp; boats",
        "author": [{"@id": "#a"}, {"@type": "Organization", "name": "Gazette"}],
        "datePublished": "0001-01-01",
        "image": [{"url": "/a.png"}],
    }
    graph = json.dumps({"@graph": [story, {"@id": "#a", "@type": "Person", "name": "Night Desk"}]})
    item = article_of(
        f"""<html lang="en_gb"><script type="application/ld+json">{{broken</script>
        <script type="application/ld+json">//<![CDATA[\n{graph}\n//]]></script>
        <meta property="article:published_time" content="2024-03-05T09:30:00-05:00">{BODY}"""
    ).item("a", "https://news.invalid/a")
    assert (item["title"], item["authors"]) == ("Bells & boats", ["Night Desk"])
    assert (item["published_at"], item["language"]) == ("2024-03-05T14:30:00+00:00", "en-GB")
    assert item["image_url"] == "https://news.invalid/a.png"


def test_links_to_one_article_share_a_key():
    assert record_key("http://www.news.invalid/é/?utm_source=x&p=1#top") == record_key(
        "https://news.invalid/%C3%A9?p=1"
    )
    assert record_key("https://news.invalid/?p=1") != record_key("https://news.invalid/?p=2")


def test_a_sites_articles_are_found_and_fetched_once(project):
    with DemoSite(Content(STORIES, date(2024, 3, 5))) as site:
        site.content.template = "next"
        project.crawl("news", site=site.url, start="2024-03-05")
        project.crawl("news", site=site.url, start="2024-03-05")
    expected = {site.url + story.path: story for story in STORIES[15:]}
    records = project.records("news")
    assert sorted(record["url"] for record in records) == sorted(expected)
    for record in records:
        assert record.items() >= (expected[record["url"]].fields() | {"id": record["id"]}).items()
    paths = [hit.path for hit in site.hits]
    assert {paths.count(story.path) for story in expected.values()} == {1}


def test_sitemaps_are_found_in_a_robots_txt_from_any_editor():
    body = "\ufeffSitemap: /a.xml\rUser-agent: *\rsitemap : /b.xml # the archive\r".encode()
    response = Response("https://news.invalid/robots.txt", body=body)
    urls = [request.url for request in News().parse_robots(response, "news.invalid")]
    assert urls == ["https://news.invalid/a.xml", "https://news.invalid/b.xml"]


def test_a_date_without_a_time_may_last_into_the_next_day():
    dates = ("2024-03-03", "2024-03-04T23:00Z", "2024-03-04", "2024-03-05")
    rows = "".join(f"<url><loc>/{day}</loc><lastmod>{day}</lastmod></url>" for day in dates)
    pages = read_listing(f"<urlset>{rows}</urlset>".encode(), "https://news.invalid/").pages
    assert may_have_changed_since(pages, date(2024, 3, 5)) == pages[2:]


def test_an_atom_feeds_links_are_relative_to_its_base():
    feed = b"""<feed xml:base="/blog/"><entry><link href="a"/></entry>
        <entry xml:base="2024/"><link href="b"/></entry></feed>"""
    urls = [entry.url for entry in read_listing(feed, "https://news.invalid/feeds/all").pages]
    assert urls == ["https://news.invalid/blog/a", "https://news.invalid/blog/2024/b"]


def test_untidy_and_endless_sitemaps_have_an_end(project, site, redis_server):
    def index(*paths):
        rows = "".join(f"<sitemap><loc>{path}</loc></sitemap>" for path in paths)
        return Answer(body=f"<sitemapindex>{rows}</sitemapindex>")

    article = f'<meta property="og:type" content="article"><h1>Café</h1><article>{BODY}</article>'
    cut = "<urlset><url><loc>/b</loc></url><url><loc>/about</loc></url><url><loc>/cut"
    site.script("/", 500)
    site.script("/sitemap.xml", index("/sitemap.xml", "/a.txt.gz", "/cut.xml", "/junk", "/deep/1"))
    listed = f"{site.url('/a')}\n{site.url('/elsewhere', 1)}\n"
    site.script("/a.txt.gz", Answer(body=gzip.compress(listed.encode())))
    site.script("/cut.xml", Answer(body=cut))
    site.script("/junk", Answer(body=b"\x00\xff" * 50))
    site.script("/about", Answer(body="<h1>About</h1><p>Founded lately.</p>"))
    for level in range(1, 9):
        site.script(f"/deep/{level}", index(f"/deep/{level + 1}"))
    for path in ("/a", "/b", "/pushed"):
        site.script(path, Answer(body=article.encode("cp1252")))
    redis_server.client().lpush("news:start_urls", site.url("/pushed"))

    project.crawl("news", site=site.url())
    titles = {record["url"]: record["title"] for record in project.records("news")}
    assert titles == {site.url(path): "Café" for path in ("/a", "/b", "/pushed")}
    assert len(site.hits("/sitemap.xml")) == 1
    assert not site.hits("/deep/5") + site.hits("/cut") + site.hits(host=1)
