import re
import subprocess
import sys

from scrapy.settings import Settings
from scrapy.spiderloader import SpiderLoader

from tests.support.fleet import clean_environment
from tests.support.servers import CHECKOUT


def test_every_spider_has_contracts_that_pass_without_network_or_state(stand_in, tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "scrapy", "check", "-v"],
        cwd=CHECKOUT,
        env=clean_environment(
            http_proxy=stand_in.url, https_proxy=stand_in.url, FLEET_DIR=str(tmp_path / "data")
        ),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    checked = re.findall(r"^\[(\w+)\] parse \(@scrapes post-hook\) \.\.\. ok", result.stderr, re.M)
    assert sorted(checked) == sorted(SpiderLoader(Settings({"SPIDER_MODULES": ["spiders"]})).list())
    assert not stand_in.requested
    assert not (tmp_path / "data").exists()
