"""What a new user does with an installed scrapy-fleet, far from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

from tests.projects import project_file
from tests.support.fleet import clean_environment
from tests.support.servers import CHECKOUT
from tests.support.site import Site

OWN_PROJECT = {
    "scrapy.cfg": "[settings]\ndefault = settings\n",
    "settings.py": """
ADDONS = {"crawler.Fleet": 0}
SPIDER_MODULES = ["spiders"]
ITEM_PIPELINES = {"pipelines.Stamp": 1}
FLEET_STORE = "sqlite:///"
TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False
""",
    "pipelines.py": project_file("release/stamp"),
    "spiders/__init__.py": "",
    # The name of one of our own modules.
    "spiders/pages.py": project_file("release/shop"),
}


def build_wheel(folder: Path) -> Path:
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(command, cwd=CHECKOUT, check=True, capture_output=True)
    [wheel] = folder.glob("*.whl")
    return wheel


class Stranger:
    """Has only the programs of one virtual environment on PATH, and so no Redis."""

    def __init__(self, venv: Path, home: Path):
        home.mkdir()
        self.home = home
        self.environment = clean_environment(
            PATH=str(venv / "bin"), DOWNLOAD_DELAY="0", FLEET_EMBEDDED_IDLE_SECONDS="3"
        )
        del self.environment["PYTHONPATH"]

    def run(self, *command: str, folder: str = "", code: int = 0) -> subprocess.CompletedProcess:
        done = subprocess.run(
            command,
            cwd=self.home / folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == code, f"{command}:\n{done.stdout}{done.stderr[-4000:]}"
        return done

    def exported(self, spider: str, folder: str = "") -> list[dict]:
        lines = self.run("fleet", "export", spider, folder=folder).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def seeds_crawls_and_exports(self) -> None:
        with Site(pages=3) as site:
            (self.home / "urls.txt").write_text("\n".join(site.urls))
            self.run("fleet", "seed", "pages", "urls.txt")
            self.run("fleet", "crawl", "pages")
        assert {record["url"] for record in self.exported("pages")} == site.urls

    def runs_own_spiders_and_pipelines(self) -> None:
        (self.home / "own/spiders").mkdir(parents=True)
        for name, text in OWN_PROJECT.items():
            (self.home / "own" / name).write_text(text)
        with Site(pages=1) as site:
            self.run("fleet", "crawl", "shop", "-a", f"url={site.start_url}", folder="own")
        [record] = self.exported("shop", "own")
        assert (record["url"], record["stamp"]) == (site.start_url, "mine")

    def adds_one_line_to_a_new_project(self) -> None:
        self.run("scrapy", "startproject", "fresh")
        package = self.home / "fresh/fresh"
        (package / "spiders/shop.py").write_text(project_file("release/shop"))
        with (package / "settings.py").open("a") as settings:
            settings.write('ADDONS = {"crawler.Fleet": 0}\n')
        with Site(pages=1) as site:
            crawl = ("scrapy", "crawl", "shop", "-a", f"url={site.start_url}", "-o", "-:jsonl")
            assert json.loads(self.run(*crawl, folder="fresh").stdout) == {"url": site.start_url}
        run = json.loads(self.run("fleet", "runs", "shop", "--json", folder="fresh").stdout)
        assert (run["verdict"], run["jobs"]["done"]) == ("ok", 1)
