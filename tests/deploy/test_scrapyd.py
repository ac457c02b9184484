import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path
from urllib.parse import urlencode

from tests.support.crawls import status, wait_for_status
from tests.support.fleet import clean_environment
from tests.support.prometheus import fetch
from tests.support.servers import CHECKOUT, Server
from tests.support.wait import wait_for

PACKAGES = ("crawler", "pipelines", "spiders")


class Scrapyd(Server):
    """With our configuration, in an environment that has the dependencies but not the project."""

    def __init__(self, directory, **environment):
        super().__init__(directory)
        self.environment = environment
        home = self.directory / "venv"
        venv.create(home, symlinks=True)
        self.python = home / "bin/python"
        (packages,) = home.glob("lib/*/site-packages")
        # The editable install is a .pth file there, which a folder named this way never runs.
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        config = (CHECKOUT / "scrapyd/scrapyd.conf").read_text().replace("6800", str(self.port))
        (self.directory / "scrapyd.conf").write_text(f"{config}max_proc = 2\n")

    def command(self):
        environment = clean_environment(**self.environment, PYTHONPATH="")
        assignments = [f"{name}={value}" for name, value in environment.items()]
        return ["env", "-i", *assignments, self.python, "-m", "scrapyd"]

    def ask(self, action, **fields):
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        body = urlencode({"project": "fleet", **fields}, doseq=True)
        reply = json.loads(fetch(self.port, f"/{action}.json", body, form).text)
        assert reply["status"] == "ok", reply
        return reply

    def wait_until_finished(self, count):
        def finished():
            return len(json.loads(fetch(self.port, "/listjobs.json").text)["finished"]) == count

        wait_for(finished, 120, lambda: self.log)


def deploy(folder, scrapyd):
    """From a copy, since the build writes beside setup.py. Returns the egg."""
    for name in PACKAGES:
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("setup.py", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, folder)
    config = (CHECKOUT / "scrapy.cfg").read_text().replace("6800", str(scrapyd.port))
    (folder / "scrapy.cfg").write_text(config)
    command = [Path(sys.executable).with_name("scrapyd-deploy")]
    done = subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True)
    assert b'"status": "ok"' in done.stdout, done
    shutil.rmtree(folder)
    (egg,) = scrapyd.directory.glob("eggs/fleet/*.egg")
    return egg


def test_scrapyd_crawls_cancels_and_resumes_from_the_egg_alone(tmp_path, fleet, site, redis_server):
    site.build(pages=80)
    site.delay = 0.05
    gate = site.hold("/page/1")
    fleet.name = "pages"
    store = f"sqlite:///{tmp_path}/records.db"
    with Scrapyd(tmp_path / "scrapyd", REDIS_URL=redis_server.url, FLEET_STORE=store) as scrapyd:
        alone = subprocess.run([scrapyd.python, "-I", "-c", "import crawler"], capture_output=True)
        assert b"No module named 'crawler'" in alone.stderr
        egg = deploy(tmp_path / "source", scrapyd)
        files = {
            str(file.relative_to(CHECKOUT))
            for name in PACKAGES
            for file in (CHECKOUT / name).rglob("*.*")
            if file.suffix != ".pyc"
        }
        assert files - set(zipfile.ZipFile(egg).namelist()) == set()

        def schedule(delay, **arguments):
            # A lease that were not handed back would outlast the test.
            settings = [f"DOWNLOAD_DELAY={delay}", "FLEET_LEASE_SECONDS=900"]
            return scrapyd.ask("schedule", spider="pages", setting=settings, **arguments)["jobid"]

        arguments = {"url": site.start_url, "follow": "true"}
        jobs = [schedule(0.5, **arguments), schedule(0.5, **arguments)]
        wait_for_status(fleet, lambda now: len(now["workers"]) == 2 and now["done"] >= 4)
        assert status(fleet)["leased"] >= 1
        for job in jobs:
            assert scrapyd.ask("cancel", job=job)["prevstate"] == "running"
        gate.set()
        scrapyd.wait_until_finished(2)
        stopped = status(fleet)
        assert (stopped["run"], stopped["leased"], stopped["workers"]) == ("running", 0, [])
        assert stopped["queued"] > 0

        schedule(0)
        scrapyd.wait_until_finished(3)
        assert "Process died" not in scrapyd.log

    ended = status(fleet)
    assert (ended["run"], ended["done"], ended["lease_expirations"]) == ("finished", 80, 0)
    records = fleet.run("export", "pages", FLEET_STORE=store).stdout.splitlines()
    assert sorted(json.loads(line)["url"] for line in records) == sorted(site.urls)
    assert sorted(hit.url for hit in site.hits()) == sorted(site.urls)
