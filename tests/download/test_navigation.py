"""Navigations that a page's script begins, and what a scrapy-playwright spider expects."""

import pytest

from tests.projects import project_file
from tests.support.servers import LOOPBACK, free_port
from tests.support.site import Answer
from tests.support.wait import wait_for

WORDS = f"<div>{'word ' * 100}</div>"
#: When the script runs. While the page is parsed, a navigation cuts the page short.
MOMENTS = {"parsing": "{}", "loaded": "onload = () => {{ {} }}"}


def crawl(fleet, requests, **settings):
    fleet.write("project/requests.txt", repr(requests))
    fleet.write_spider(project_file("download/driving"), RETRY_TIMES=0, HTTPERROR_ALLOW_ALL=True)
    worker = fleet.start_worker(FLEET_FETCH_MODE="browser", **settings)
    worker.wait()
    return worker, {item.pop("case"): item for item in fleet.items()}


def page(script, **options):
    return Answer(body=f"<p>before</p><script>{script}</script><p>after</p>{WORDS}", **options)


@pytest.mark.parametrize("is_spiders", [False, True], ids=["fleet's", "spider's"])
def test_a_scripts_navigation_gives_one_whole_document(fleet, site, chromium, is_spiders):
    site.script("/empty", Answer(204))
    site.script("/file", Answer(body="a,b", headers={"Content-Disposition": "attachment"}))
    site.script("/hop", Answer(302, headers={"Location": "/200"}))
    for status in (200, 404):
        site.script(f"/{status}", Answer(status, f"<p>new</p>{WORDS}", headers={"X-Name": "new"}))
    never = site.hold("/never")
    stays, go = (200, "before after", "old"), "location.href = '{}'".format
    scripts = {
        "no content": (go("/empty"), stays),
        "download": (go("/file"), stays),
        "mail": (go("mailto:a@b.test"), stays),
        "dead port": (go(f"http://{LOOPBACK}:{free_port()}/"), stays),
        "no answer": (go(site.url("/never", 1)), stays),
        "blank": (go("about:blank"), stays),
        "reload": ("location.reload()", stays),
        "stop": ("stop()", stays),
        "history": ("history.pushState(0, '', '?a'); location.hash = 'b'", stays),
        "page": (go("/hop"), (200, "new", "new")),
        "missing": (go("/404"), (404, "new", "new")),
    }
    requests, expected = [], {}
    for name, (script, outcome) in scripts.items():
        for moment, form in MOMENTS.items():
            case = f"{name}-{moment}".replace(" ", "-")
            site.script(f"/{case}", page(form.format(script), headers={"X-Name": "old"}))
            # The patience with a page that never comes is a quarter of it.
            meta = {"case": case, "download_timeout": 20 if name == "no answer" else 120}
            meta |= {"playwright": True} if is_spiders else {}
            requests.append({"url": site.url(f"/{case}"), "meta": meta})
            expected[case] = outcome
    requests[0] |= {"method": "POST", "body": "a=1"}

    worker, items = crawl(fleet, requests)
    never.set()

    got = {
        case: item.get("error") or (item["status"], item["text"], item["name"])
        for case, item in items.items()
    }
    assert got == expected
    assert worker.stat("playwright/page_count") == len(requests)
    assert [hit.method for hit in site.hits("/no-content-parsing")] == ["POST"]
    assert len(site.hits("/dead-port-parsing")) == 1


def test_a_spider_gets_playwrights_errors_and_the_status_of_what_it_clicked(fleet, site, chromium):
    dead = f"http://{LOOPBACK}:{free_port()}/"
    site.script("/links", Answer(body=f"<a id=gone href=/gone>a</a><a id=dead href={dead}>b</a>"))
    site.script("/gone", Answer(410, "<p>gone</p>"))
    site.script("/on", Answer(body=f"<p>Redirecting...</p><script>location = '{dead}'</script>"))
    slow = site.hold("/slow")
    metas = {
        "selector": {"steps": [("wait_for_selector", {"selector": ".price", "timeout": 300})]},
        "slow": {"playwright_page_goto_kwargs": {"timeout": 100}},
        "refused": {},
        "dead end": {},
        "gone": {"steps": [("click", {"selector": "#gone"})]},
        "dead link": {"steps": [("click", {"selector": "#dead"})]},
    }
    urls = {"slow": site.url("/slow", 1), "refused": dead, "dead end": site.url("/on")}
    requests = [
        {
            "url": urls.get(case, site.url("/links")),
            "meta": {"case": case, "playwright": True} | meta,
        }
        for case, meta in metas.items()
    ]

    _, items = crawl(fleet, requests)
    slow.set()

    assert {case: item.get("playwrights") for case, item in items.items()} == {
        "selector": "TimeoutError",
        "slow": "TimeoutError",
        "refused": "Error",
        "dead end": "Error",
        "gone": None,
        "dead link": "Error",
    }
    assert (items["gone"]["status"], items["gone"]["text"]) == (410, "gone")
    assert "net::ERR_" in items["refused"]["error"]
    letters = {letter["url"]: letter for letter in fleet.dead_letters()}
    assert letters[dead]["failure"] == "connect"
    assert letters[urls["dead end"]]["failure"] == "browser_error"
    assert letters[urls["slow"]]["failure"] == "timeout"
    assert "Timeout 100ms" in items["slow"]["error"] and "100ms" in str(letters[urls["slow"]])


def test_a_context_keeps_to_its_pages_and_a_request_shows_what_was_sent(fleet, site, chromium):
    site.script("*", page(""))
    first = site.hold("/a/0")
    requests = [
        {
            "url": site.url(case),
            "meta": {"case": case, "playwright": True, "playwright_context": name},
        }
        for case, name in (("/a/0", "a"), ("/a/1", "a"), ("/b/0", "b"), ("/b/1", "b"))
    ]
    fleet.write("project/requests.txt", repr(requests))
    fleet.write_spider(project_file("download/driving"))
    worker = fleet.start_worker(
        PLAYWRIGHT_MAX_PAGES_PER_CONTEXT=1,
        PLAYWRIGHT_PROCESS_REQUEST_HEADERS="project.spider.add_header",
    )
    wait_for(lambda: len(fleet.items()) == 2, 120, lambda: worker.log)
    assert not site.hits("/a/1")
    first.set()

    assert worker.wait() == 0
    assert len(fleet.items()) == 4
    for item in fleet.items():
        (hit,) = site.hits(item["case"])
        assert item["sent"]["X-Added"] == hit.headers["X-Added"] == "by the project"
        assert item["sent"]["Accept"] == hit.headers["Accept"]
