import gzip
import json

import pytest
from scrapy.settings import Settings

from crawler.errors import ConfigError
from crawler.runs.planners import planner
from crawler.stores import RecordFilter
from spiders.arguments import refuse_misspelt
from spiders.bbc_news import BbcNews
from spiders.extract.robots_tags import robots_rules
from spiders.news import News
from spiders.page_options import PageOptions
from spiders.pages import Pages
from tests.support.site import Answer

BOTH = {"noindex", "nofollow"}


def links(*hrefs, head="", **headers):
    return Answer(body=head + "".join(f'<a href="{h}">x</a>' for h in hrefs), headers=headers)


def sitemap(*urls, index=False):
    root, tag = ("sitemapindex", "sitemap") if index else ("urlset", "url")
    entries = "".join(f"<{tag}><loc>{url}</loc></{tag}>" for url in urls)
    return f"<{root}>{entries}</{root}>".encode()


def stored(project):
    return {record["url"] for record in project.records("pages")}


@pytest.mark.parametrize(
    ("arguments", "meta", "path", "wanted"),
    [
        ({"allow": "/docs/"}, {}, "/docs/a", True),
        ({"allow": "/docs/"}, {}, "/blog/a", False),
        ({"allow": "/docs/", "deny": r"\?sort="}, {}, "/docs/a?sort=1", False),
        ({"allow": "^https://a"}, {}, "/", True),
        ({"allow": "a{1,2}$"}, {}, "/a", True),
        ({"allow": "/café"}, {}, "/caf%C3%A9", True),
        ({"deny": "/caf%C3%A9"}, {}, "/café", False),
        ({"allow": "/docs/"}, {"allow": ["/x", "/blog/"]}, "/blog/a", True),
        ({"deny": "/a"}, {"deny": ""}, "/a", True),
        ({"allow": "pdf"}, {}, "/a.pdf", False),
        ({}, {"format": "a seed's own", "documents": 7}, "/a", True),
    ],
)
def test_allow_and_deny_choose_among_links(arguments, meta, path, wanted):
    options = PageOptions.read(arguments, meta)
    assert options.wants(f"https://a.invalid{path}", "a.invalid") is wanted


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"allow": "*.html"}, "allow is .* regular expression"),
        ({"deny": "("}, "deny is"),
        ({"deny": [3]}, "deny is 3"),
        ({"format": "html"}, "text, markdown"),
        ({"sitemap": "https://a.invalid/sitemap.xml"}, "true or false"),
        ({"sitemaps": "1"}, "Did you mean -a sitemap="),
    ],
)
def test_a_bad_option_is_named(given, message):
    with pytest.raises(ConfigError, match=message):
        Pages().run_arguments(given)


@pytest.mark.parametrize("spider", [Pages, News, BbcNews])
def test_an_empty_argument_counts_as_left_out_with_a_warning(spider, caplog):
    for name in spider.argument_names:
        caplog.clear()
        planner(spider, Settings(), {name: ""})
        assert f"-a {name} is empty, and counts as left out." in caplog.messages


def test_an_empty_argument_stops_a_reparse(project, site):
    project.crawl("pages", {"FLEET_EVIDENCE": "all"}, url=site.start_url, fields='{"a": "a"}')
    records = project.records("pages")
    result = project.run("reparse", "pages", "-a", "fields=")
    assert project.records("pages") == records
    assert result.returncode == 2 and "-a fields is empty" in result.stderr


@pytest.mark.parametrize("spider", [Pages, News, BbcNews])
@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("max_pages", """FLEET_BUDGET='{"pages\""""),
        ("limit", "FLEET_BUDGET"),
        ("max_time", """FLEET_BUDGET='{"time\""""),
        ("max_depth", "DEPTH_LIMIT"),
        ("DOWNLOAD_TIMEOUT", "-s DOWNLOAD_TIMEOUT="),
        ("colour", "Its arguments are"),
    ],
)
def test_an_unknown_argument_gets_a_warning_with_advice(spider, name, advice, caplog):
    given = dict.fromkeys([name, "_job", "http_user", *spider.argument_names], "1")
    refuse_misspelt(given, spider.argument_names)
    [warning] = caplog.messages
    assert f"ignores -a {name}." in warning
    assert advice in warning


@pytest.mark.parametrize(
    ("headers", "tags", "rules"),
    [
        (["NoIndex,nofollow"], [], BOTH),
        (["none"], [], BOTH),
        (["max-image-preview: none, max-snippet:-1"], [], set()),
        (["unavailable_after: Fri, 25 Jun 2010 15:00:00 PST, noindex"], [], {"noindex"}),
        (["otherbot: noindex, nofollow", "nofollow"], [], {"nofollow"}),
        (["otherbot: nofollow, tidebot: noindex"], [], {"noindex"}),
        (["tidebot: max-image-preview: none"], [], set()),
        ([], [("ROBOTS", "noindex nofollow")], BOTH),
        ([], [("robots", "index, follow"), ("TideBot", "nofollow")], {"nofollow"}),
        ([], [("otherbot", "none"), ("description", "none"), ("", "noindex")], set()),
    ],
)
def test_robots_tags_count_when_they_are_for_this_crawler(headers, tags, rules):
    assert robots_rules(headers, tags, "TideBot/1.0 (+https://tide.invalid/bot)") == rules


def test_a_crawl_keeps_to_its_scope_and_obeys_robots_tags(project, site, redis_server):
    noindex = '<meta name="robots" content="noindex">'
    site.script("/", links("/d/hidden", "/d/end", "/d/old/a", "/d/moved", "/blog"))
    site.script("/d/hidden", links("/d/behind", head=noindex))
    site.script("/d/end", links("/d/never", **{"X-Robots-Tag": "nofollow"}))
    site.script("/d/moved", Answer(302, headers={"Location": "/d/old/b"}))
    site.script("/seed", links("/s/a", "/d/seeds"))
    site.script("/s/a", links("/s/b", "/s/private"))
    for path in ("/d/behind", "/d/old/b", "/s/b"):
        site.script(path, links("/"))
    seeds = [
        {"url": site.url("/seed", 1), "meta": {"allow": ["/s/"], "deny": "private"}},
        {"url": site.url("/s/b"), "meta": {"deny": "("}},
    ]
    redis_server.client().lpush("pages:start_urls", *map(json.dumps, seeds))
    worker = project.crawl(
        "pages", url=site.url(), follow=1, allow="/d/", deny="/old/", robots_tags=1, max_pages=3
    )

    seeded = {site.url(path, 1) for path in ("/seed", "/s/a", "/s/b")}
    assert stored(project) == seeded | {site.url(path) for path in ("/", "/d/end", "/d/behind")}
    unwanted = {"/d/old/a", "/blog", "/d/never", "/d/seeds", "/s/private"}
    assert not unwanted & {hit.path for hit in site.requests}
    assert "noindex" in project.run("why", "pages", site.url("/d/hidden")).stdout
    [dead] = project.json_lines("dead", "list", "pages", "--json")
    assert dead["failure"] == "bad_seed"
    assert worker.log.count("ignores -a max_pages") == 1


def test_without_options_a_record_has_its_usual_fields_and_tags_are_ignored(project, site):
    site.script("/", links("/page/0", head='<meta name="robots" content="none">'))
    site.build(pages=1)
    project.crawl("pages", url=site.url(), follow=1)
    assert stored(project) == {site.url(), site.page_url(0)}
    records = project.ask_store(data_of_records)
    assert [set(data) - {"schema_version"} for data in records] == [
        {"url", "status", "title", "text"}
    ] * 2


async def data_of_records(store):
    pages = store.records("pages", RecordFilter())
    return [json.loads(record.data) async for page in pages for record in page]


def test_sitemaps_are_found_named_guessed_or_given(project, site):
    site.build(pages=0)
    robots = f"Sitemap: {site.url('/index.xml')}\nSitemap: /gone.xml"
    site.script("/robots.txt", Answer(body=robots), host=0)
    site.script("/index.xml", Answer(body=sitemap("/index.xml", "/a.xml.gz", index=True)))
    listed = sitemap("/", "/a", "/denied", "/a.png", site.url("/elsewhere", 5))
    gzipped = {"Content-Type": "application/gzip"}
    site.script("/a.xml.gz", Answer(body=gzip.compress(listed), headers=gzipped))
    site.script("/sitemap.xml", Answer(body=sitemap("/a")), host=1)
    site.script("/given.xml", Answer(body=sitemap("/b")), host=1)
    site.script("/b", links("/unlisted"))
    site.script("/", links("/unlisted"), host=0)
    site.script("/", 404, host=1)
    site.script("/a", links("/unlisted"))
    starts = [site.url(), site.url("/", 1), site.url("/given.xml", 1)]
    worker = project.crawl(
        "pages", {"DEPTH_LIMIT": 1}, url=",".join(starts), sitemap=1, deny="denied"
    )

    assert stored(project) == {site.url(), site.url("/a"), site.url("/a", 1), site.url("/b", 1)}
    assert not {"/unlisted", "/denied", "/a.png", "/elsewhere"} & {h.path for h in site.requests}
    assert len(site.hits("/index.xml")) == len(site.hits("/", 0)) == 1
    assert f"without the sitemap {site.url('/gone.xml')}" in worker.log


def test_leaving_out_an_argument_is_not_taken_for_a_broken_site(project, site):
    site.build(pages=50)
    given = {"url": site.start_url, "follow": 1}
    project.crawl("pages", **given, format="markdown", fields='{"path": "p"}')
    assert "Paused" not in project.crawl("pages", **given).log
    assert [record.keys() & {"markdown", "fields"} for record in project.records("pages")] == [
        set()
    ] * 50
