"""Runs docs/every-day.md, with the test site in place of its shops and its receiver."""

import csv
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import yaml

from tests.deploy.test_scrapyd import Scrapyd
from tests.support.servers import CHECKOUT
from tests.support.site import Answer

PAGE = (CHECKOUT / "docs/every-day.md").read_text()
SETTINGS, CRONTAB, SCRAPYD, CRONJOB, MORNING = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
SHOPS = {"north": 1, "south": 2, "west": 3}


def stock(site, shop, prices):
    links = "".join(f'<a class="product" href="/p/{sku}">{sku}</a>' for sku in prices)
    site.script("/catalogue", Answer(body=f"<p>All that we sell</p>{links}"), host=SHOPS[shop])
    for sku, price in prices.items():
        page = f'<b itemprop="sku">{sku}</b><i itemprop="price" content="{price}">{price}</i>'
        site.script(f"/p/{sku}", Answer(body=page), host=SHOPS[shop])


def shell(fleet, script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": fleet.directory, "env": fleet.environment | {"PATH": path}, "text": True}
    return subprocess.Popen(["sh", "-ec", script], stderr=subprocess.PIPE, **options)


def schedule_on_scrapyd(fleet, folder):
    egg = folder / "eggs/shops/1.egg"
    egg.parent.mkdir(parents=True)
    with zipfile.ZipFile(egg, "w") as archive:
        archive.writestr("EGG-INFO/PKG-INFO", "Metadata-Version: 1.0\nName: project\nVersion: 1\n")
        archive.writestr("EGG-INFO/entry_points.txt", "[scrapy]\nsettings = project.settings\n")
        for file in fleet.directory.glob("project/*.py"):
            archive.write(file, f"project/{file.name}")
    scrapyd = Scrapyd(folder, FLEET_STORE=f"sqlite:///{fleet.directory}/data/records.db")
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "fleet.pth").write_text(str(CHECKOUT))
    with scrapyd:
        assert (
            shell(fleet, SCRAPYD.replace("localhost:6800", f"127.0.0.1:{scrapyd.port}")).wait() == 0
        )
        scrapyd.wait_until_finished(3)


def test_three_shops_on_a_schedule_give_notices_and_their_changes(fleet, site, tmp_path):
    settings = SETTINGS.replace("https://ops.example", site.url(""))
    for shop, host in SHOPS.items():
        settings = settings.replace(f"https://{shop}.example", site.url("", host))
    assert ".example" not in settings
    fleet.write("project/spider.py", (CHECKOUT / "examples/shop_spider.py").read_text())
    own = {"SPIDER_MODULES": ["project.spider"], "REDIS_URL": fleet.settings["REDIS_URL"]}
    own |= {"TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False}
    fleet.write("project/settings.py", settings + "".join(f"{n} = {v!r}\n" for n, v in own.items()))
    site.script("/hooks/crawls", 200)

    def told():
        runs = [json.loads(hit.body) for hit in site.hits("/hooks/crawls")]
        site.requests.clear()
        return sorted((r["arguments"]["shop"], r["verdict"], r["records"]["seen"]) for r in runs)

    prices = {f"A-{number}": "5.00" for number in range(12)}
    for shop in SHOPS:
        stock(site, shop, prices)
    schedule_on_scrapyd(fleet, tmp_path / "scrapyd")
    assert told() == [(shop, "ok", 12) for shop in SHOPS]

    del prices["A-0"]
    stock(site, "north", prices | {"A-1": "4.50", "B-1": "9.00"})
    site.script("/catalogue", 403, host=SHOPS["west"])
    lines = [line.split(maxsplit=5)[5].replace("/srv/shops", ".") for line in CRONTAB.splitlines()]
    pod = yaml.safe_load(CRONJOB)["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    jobs = [shell(fleet, line) for line in (" ".join(pod["containers"][0]["command"]), *lines[1:])]
    mails = [job.communicate()[1] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0, 1], mails
    assert mails[1] == "" and "min_records is 10" in mails[2]
    assert told() == [("north", "ok", 12), ("south", "ok", 12), ("west", "failed", 0)]

    morning = shell(fleet, MORNING)
    said = morning.communicate()[1]
    assert morning.returncode == 0, said

    def changes(shop):
        with (fleet.directory / f"changes-{shop}.csv").open(encoding="utf-8-sig") as file:
            return sorted((row["change"], row["sku"], row["price"]) for row in csv.DictReader(file))

    expected = [("changed", "A-1", "4.50"), ("gone", "A-0", "5.00"), ("new", "B-1", "9.00")]
    assert [changes(shop) for shop in SHOPS] == [expected, [], []]
