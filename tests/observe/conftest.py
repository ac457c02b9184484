import pytest

from crawler.demo.show import demo_site
from tests.support.fleet import Fleet


@pytest.fixture
def newsroom():
    """The demo site, without its faults and its latency."""
    with demo_site() as site:
        site.faults, site.latency = {}, 0
        yield site


@pytest.fixture
def news_fleet(tmp_path, redis_server, newsroom, site):
    """This project's own settings and spiders. ``arguments`` aim ``bbc_news`` at the demo site."""
    with Fleet(tmp_path / "fleet", REDIS_URL=redis_server.url) as fleet:
        fleet.name = "bbc_news"
        fleet.environment |= {
            "SCRAPY_SETTINGS_MODULE": "crawler.settings",
            "REDIS_URL": redis_server.url,
            "DOWNLOAD_DELAY": "0",
            "FLEET_FETCH_MODE": "http",
            "FLEET_BACKOFF": "0.05",
            # Should a test forget the arguments, its requests end at the scripted site.
            "https_proxy": site.url(""),
        }
        days = [story.published_at.date() for story in newsroom.content.stories.values()]
        given = {"site": newsroom.url, "start": min(days), "end": max(days)}
        fleet.arguments = [f"-a{name}={value}" for name, value in given.items()]
        yield fleet
    for worker in fleet.workers:
        print(f"--- {worker.log_file}\n{worker.log[-3000:]}")
