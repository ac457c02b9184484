"""What a shell gives for a variable that is not set must not pass for a choice."""

import pytest

from tests.support.databases import default_store


@pytest.mark.parametrize("empty", ["", " "])
def test_no_command_takes_an_empty_value_for_none(fleet, site, empty):
    fleet.settings["FLEET_STORE"] = default_store(fleet)
    fleet.crawl()
    commands = """
        status ? | pause ? | reset ? -y | dead replay ? | seed ? -
        export ? | export walk -o ? | diff walk -o ? | feed walk ? -O f.json | crawl walk -O ?
    """
    taken = {}
    for command in commands.strip().replace("\n", "|").split("|"):
        words = [word.replace("?", empty) for word in command.split()]
        if (code := fleet.run(*words, input=site.url()).returncode) != 2:
            taken[command.strip()] = code
    assert not taken, str(taken)
    assert not fleet.status()["seeds"]


def test_a_released_option_whose_empty_value_does_no_harm_still_takes_it(fleet, site):
    fleet.settings["FLEET_STORE"] = default_store(fleet)
    fleet.crawl()
    records = fleet.json_lines("export", "walk", FLEET_CRAWL="")
    assert len(records) == len(site.urls)
    assert fleet.run("seed", "walk", "-", "--to", "", input=site.url()).returncode == 0
    assert fleet.status()["seeds"] == 1


def test_a_blank_variable_leaves_the_projects_setting(fleet, site):
    fleet.settings["FLEET_STORE"] = store = f"sqlite:///{fleet.directory}/own.db"
    fleet.environment |= {"FLEET_STORE": " ", "FLEET_CRAWL": " ", "REDIS_URL": ""}
    fleet.crawl()
    assert len(fleet.json_lines("export", "walk", FLEET_STORE=store)) == len(site.urls)
    assert fleet.status()["crawl"] == "walk"


@pytest.mark.parametrize("name", ["FLEET_STORE", "FLEET_DIR"])
def test_a_worker_refuses_a_blank_setting(fleet, name):
    worker = fleet.start_worker(**{name: " "})
    assert worker.wait() == 2 and f"{name} is blank" in worker.log
