"""The guard, against the test's own site: 127.0.0.2 is allowed, and stands for the internet."""

import json

import pytest

from crawler.download.guard import AddressGuard, GuardedResolver
from crawler.outcomes import JobFailed
from tests.download.helpers import ask_for
from tests.projects import project_file
from tests.support.site import Answer

SPIDER = project_file("download/follow")


def test_only_http_and_https_are_fetched(fleet, site, tmp_path):
    file = tmp_path / "notes.txt"
    file.write_text("not for a page to ask for")
    site.script("/page/0", Answer(body=f'<a href="{file.as_uri()}">notes</a>'))
    fleet.write_spider(SPIDER)
    fleet.crawl()
    (letter,) = fleet.dead_letters()
    assert (letter["url"], letter["failure"]) == (file.as_uri(), "unsafe_target")
    assert fleet.stored_urls() == {site.start_url}


@pytest.mark.parametrize("mode", ["http", "browser"])
def test_private_addresses_are_refused_by_name_number_and_redirect(
    fleet, site, redis_server, chromium, mode
):
    private = [site.url("/a", 0), site.url("/b", "localhost"), site.url("/c", "2130706433")]
    links = "".join(f'<a href="{url}">on</a>' for url in [*private, site.url("/hop", 1)])
    parts = f'<script src="{site.url("/hop", 1)}"></script><iframe src="{private[0]}"></iframe>'
    site.script("/start", Answer(body=f"<p>start</p>{links}{parts}"))
    site.script("/hop", Answer(302, headers={"Location": site.url("/d", 0)}))
    by_own_proxy = {"url": site.url("/e", 1), "meta": {"proxy": site.url("", 0)}}
    redis_server.client().lpush("follow:start_urls", json.dumps(by_own_proxy))
    fleet.write_spider(SPIDER, START_URL=site.url("/start", 1), FLEET_FETCH_MODE=mode)

    fleet.crawl(FLEET_PUBLIC_ONLY=True, FLEET_ALLOW_NETWORKS="127.0.0.2/32")

    assert {hit.host for hit in site.requests} == {"127.0.0.2"}
    assert [letter["failure"] for letter in fleet.dead_letters()] == ["unsafe_target"] * 5
    assert fleet.stored_urls() == {site.url("/start", 1)}


async def test_the_answer_that_a_connection_uses_is_checked_too():
    resolver = GuardedResolver(AddressGuard(()))
    with pytest.raises(JobFailed, match=r"localhost is at 127\.0\.0\.1"):
        await resolver.resolve("localhost")
    await resolver.close()


def test_the_operators_proxy_may_have_a_private_name(fleet, site):
    """The site stands in for the proxy: it answers a request for any URL."""
    ask_for(fleet, {"url": site.url("/a", 1)})
    site.script("*", Answer(body="<p>by proxy</p>"))
    fleet.crawl(
        FLEET_PUBLIC_ONLY=True,
        FLEET_ALLOW_NETWORKS="127.0.0.2/32",
        FLEET_PROXIES=site.url("", "localhost"),
    )
    assert fleet.stored_urls() == {site.url("/a", 1)}
