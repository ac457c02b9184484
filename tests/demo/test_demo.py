import http.client
import subprocess
import sys
from datetime import date
from urllib.parse import urlsplit

import pytest

from crawler.demo.content import Content
from crawler.demo.newsroom import invent_stories
from crawler.demo.server import DemoSite, Fault
from crawler.demo.show import Show, differences
from crawler.errors import FleetError
from tests.support.fleet import clean_environment
from tests.support.servers import free_port

DAY = date(2024, 3, 5)
STORIES = invent_stories([DAY], 6)


def test_the_demo_loses_nothing_and_ignores_the_users_own_set_up(tmp_path):
    nowhere = f"127.0.0.1:{free_port()}"
    result = subprocess.run(
        [sys.executable, "-m", "crawler.cli", "demo"],
        cwd=tmp_path,
        env=clean_environment(
            REDIS_URL=f"redis://{nowhere}",
            FLEET_STORE=f"mongodb://{nowhere}",
            http_proxy=f"http://{nowhere}",
            TMPDIR=str(tmp_path),
        ),
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Killed worker-" in result.stdout
    assert "180 of 180 articles" in result.stdout
    assert not list(tmp_path.glob("fleet-demo-*")) + list(tmp_path.glob("data"))


async def test_the_demo_fails_when_the_store_differs_from_the_site(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", clean_environment()["PYTHONPATH"])
    site = DemoSite(Content(STORIES, DAY))
    site.faults[STORIES[0].path] = Fault(status=404, times=None)
    with pytest.raises(FleetError, match=f"{STORIES[0].id} is missing"):
        await Show(site, tmp_path).run()


def test_every_kind_of_difference_is_found():
    first, second, third = (story.fields() for story in STORIES[:3])
    records = [first, first, second | {"body": "cut"}, {"id": "stray"}]
    assert differences(STORIES[:3], records) == [
        f"{first['id']} is stored twice",
        f"{second['id']} differs in body",
        "stray is stored, but is no story of the site",
        f"{third['id']} is missing",
    ]


def test_the_site_fails_and_changes_on_demand():
    path = STORIES[0].path

    def get():
        connection = http.client.HTTPConnection(urlsplit(site.url).netloc, timeout=60)
        try:
            connection.request("GET", path)
            answer = connection.getresponse()
            return answer.status, answer.getheader("Retry-After"), b"<h1>" in answer.read()
        finally:
            connection.close()

    with DemoSite(Content(STORIES, DAY)) as site:
        site.faults[path] = Fault(status=429, retry_after=7)
        assert [get(), get()] == [(429, "7", False), (200, None, True)]
        site.faults[path] = Fault(drop=True)
        with pytest.raises(ConnectionError):
            get()
        site.redesign()
        assert get() == (200, None, False)
