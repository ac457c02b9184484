"""A user's own project that is named ``crawler`` too."""

import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from crawler.compat.name_clash import hidden_project, warn_of_hidden_code
from tests.projects import project_file
from tests.support.fleet import clean_environment
from tests.support.servers import CHECKOUT

SETTINGS = """
BOT_NAME = "their bot"
SPIDER_MODULES = ["crawler.spiders"]
TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "crawler/spiders").mkdir(parents=True)
    for name, text in {
        "scrapy.cfg": "[settings]\ndefault = crawler.settings\n",
        "crawler/__init__.py": "",
        "crawler/settings.py": SETTINGS,
        "crawler/spiders/__init__.py": "",
        "crawler/spiders/theirs.py": project_file("release/theirs"),
    }.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def run(folder, program, *args, **environment):
    """The installed script: ``python -m`` would put the project first on the path."""
    command = [Path(sys.executable).with_name(program), *args]
    options = {"cwd": folder, "env": clean_environment(**environment), "timeout": 120}
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_it_runs_under_scrapy_as_if_the_fleet_were_not_installed(project):
    assert run(project / "crawler/spiders", "scrapy", "list").stdout == "theirs\n"
    crawl = run(project, "scrapy", "crawl", "theirs", "-o", "-:jsonl")
    assert json.loads(crawl.stdout) == {"bot": "their bot"}


def test_the_fleet_command_names_the_clash(project):
    for environment in ({}, {"SCRAPY_SETTINGS_MODULE": "crawler.settings"}):
        doctor = run(project, "fleet", "doctor", **environment)
        assert doctor.returncode == 2
        assert f"{project}/crawler is named `crawler`" in doctor.stderr
        assert "Rename its folder" in doctor.stderr


def test_the_add_on_names_the_clash(project):
    (project / "crawler/settings.py").write_text(SETTINGS + 'ADDONS = {"crawler.Fleet": 0}')
    crawl = run(project, "scrapy", "crawl", "theirs")
    assert crawl.returncode != 0
    assert "Rename its folder" in crawl.stderr


@pytest.mark.parametrize("program", ["scrapy", "fleet"])
def test_a_package_whose_settings_are_elsewhere_is_named(project, program):
    (project / "scrapy.cfg").write_text("[settings]\ndefault = shop\n")
    (project / "shop.py").write_text(SETTINGS)
    assert run(project, program, "list").stderr.count(f"{project}/crawler cannot be imported") == 1


def test_only_the_users_own_code_is_warned_of(tmp_path):
    (tmp_path / "crawler").mkdir()
    (tmp_path / "crawler/notes.txt").write_text("")
    with warnings.catch_warnings(action="error"):
        warn_of_hidden_code([str(CHECKOUT), str(tmp_path)])
    (tmp_path / "own").mkdir()
    (tmp_path / "own/crawler.py").write_text("")
    with pytest.warns(UserWarning, match=r"own/crawler\.py cannot be imported"):
        warn_of_hidden_code([str(tmp_path / "own")])


def test_only_a_package_that_holds_the_settings_is_a_project(project, monkeypatch):
    egg = shutil.make_archive(project / "egg", "zip", project, "crawler")
    (project / "other/crawler").mkdir(parents=True)
    monkeypatch.setenv("SCRAPY_SETTINGS_MODULE", "crawler.settings")
    assert hidden_project([str(project)]) and hidden_project([egg])
    assert not hidden_project([str(CHECKOUT), str(project / "other")])
    monkeypatch.setenv("SCRAPY_SETTINGS_MODULE", "shop.settings")
    assert not hidden_project([str(project)])
