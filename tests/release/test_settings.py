import re
from contextlib import suppress
from datetime import date

import pytest
from scrapy.settings import Settings

from crawler.config.table import DECLARED, NAMES, SHARED_NAMES, FleetSettings
from crawler.config.unused import misspelt
from crawler.dates import parse_day
from crawler.errors import ConfigError
from tests.support.servers import CHECKOUT


def test_the_known_names_are_those_that_the_source_reads():
    read = {
        name
        for package in ("crawler", "pipelines", "spiders")
        for file in (CHECKOUT / package).rglob("*.py")
        for name in re.findall(r'(?<=\.)FLEET_\w+|(?<=")FLEET_\w+(?=")', file.read_text())
    }
    assert read == NAMES, "Bring crawler/config/table.py up to date."


def test_every_setting_has_a_row_in_the_docs():
    pages = "\n".join(page.read_text() for page in (CHECKOUT / "docs").rglob("*.md"))
    first_cells = " ".join(re.findall(r"(?m)^\|([^|\n]*)", pages))
    assert sorted((NAMES | SHARED_NAMES) - set(re.findall(r"`(\w+)`", first_cells))) == []


def documented_defaults():
    """The name and the default's cell, of each row for one of our settings."""
    for page in (CHECKOUT / "docs").rglob("*.md"):
        for table in re.findall(r"(?m)(?:^\|.*\n)+", page.read_text()):
            head, *rows = ([cell.strip() for cell in row.split("|")] for row in table.splitlines())
            head = [title.lower() for title in head]
            for row in rows if "default" in head else ():
                if (name := row[1].strip("`")) in NAMES:
                    yield name, row[head.index("default")]


def readings(name, cell):
    """The values of the setting that a cell names, as its whole text or as code."""
    for text in (re.sub(r"(?<=\d),(?=\d)", "", cell.strip("`")), *re.findall("`(.+?)`", cell)):
        with suppress(ConfigError):
            yield DECLARED[name].read(text, name)


def test_the_docs_give_each_settings_default():
    documented = list(documented_defaults())
    assert NAMES - {name for name, _ in documented} == set()
    for name, cell in documented:
        default, named = DECLARED[name].default, list(readings(name, cell))
        if name == "FLEET_DIR":
            assert f"`{default}`" in cell
        elif default:
            assert default in named, f"{name} is {default!r} by default, and not {cell}."
        elif isinstance(default, int | float):
            # Words may stand for it, but no other value.
            assert not any(named), f"{name} is {default!r} by default, and not {cell}."


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"FLEET_ROUTE_WAIT": "soon"}, "FLEET_ROUTE_WAIT is 'soon'. Give seconds"),
        ({"FLEET_METRICS_PORT": 70000}, "FLEET_METRICS_PORT is 70000. Set it to a port"),
        ({"FLEET_BROWSER_PAGES": 0}, "FLEET_BROWSER_PAGES is 0"),
        ({"FLEET_METRICS_PORT": 9410, "FLEET_METRICS_MAX_HOSTS": 1.5}, "1.5. Set it to a whole"),
        ({"FLEET_SEEN": "bloom", "FLEET_BLOOM_ERROR": 5}, "is 5. It is a share"),
        ({"FLEET_STORE": "sqlite:///", "FLEET_EVIDENCE": "yes"}, "one of: failures, all, off"),
    ],
)
def test_every_setting_in_use_is_checked_at_start(given, words):
    with pytest.raises(ConfigError, match=words):
        FleetSettings(Settings(given)).check()


def test_a_setting_of_something_that_is_off_is_not_checked():
    unused = Settings({"FLEET_BLOOM_ERROR": 5, "FLEET_EVIDENCE": "yes", "FLEET_SCHEMAS": "?"})
    assert FleetSettings(unused).check() is None


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("FLEET_STORES", "FLEET_STORE?"),
        ("FLEET_PROXY", "FLEET_PROXIES?"),
        ("fleet_dir", "FLEET_DIR?"),
        ("FLET_ROLE", "FLEET_ROLE?"),
        ("FLEET-LEASE-SECS", "FLEET_LEASE_SECONDS?"),
        ("FLEET_REVISIT", "FLEET_REVISIT_AFTER?"),
        ("FLEET_REDIS_URL", "mean REDIS_URL?"),
        ("FLEET_COLOUR", "Remove it"),
    ],
)
def test_a_misspelt_setting_gets_a_suggestion(typed, advice):
    [warning] = misspelt(Settings({typed: "1"}))
    assert warning.startswith(typed) and advice in warning


def test_real_settings_and_kubernetes_variables_get_no_warning():
    links = {
        "FLEET_SERVE_PORT": "tcp://192.0.2.1:80",
        "FLEET_SERVE_PORT_80_TCP_PROTO": "tcp",
        "FLEET_SERVE_SERVICE_HOST": "192.0.2.1",
    }
    assert misspelt(Settings(dict.fromkeys(NAMES, "1") | links)) == []


@pytest.mark.parametrize(
    "typed",
    [
        *("2024-03-13", "2024-3-13", "2024/03/13", "20240313", "'2024-03-13' ", "13.03.2024"),
        *("3/13/2024", "13 March 2024", "Mar 13, 2024", "13th March 2024", "2024-03-13T10:00Z"),
        *("-7d", "-1 week", "7 days ago", "\u22127D"),
    ],
)
def test_a_day_is_read_as_people_type_it(typed):
    assert parse_day(typed, "--start", date(2024, 3, 20)) == date(2024, 3, 13)


@pytest.mark.parametrize("typed", ["03/04/2024", "2024-13-03", "2024-02-30", "March 2024", "7", ""])
def test_a_day_that_could_be_two_or_none_is_refused(typed):
    with pytest.raises(ConfigError, match=r"--start .* YYYY-MM-DD"):
        parse_day(typed, "--start", date(2024, 3, 20))
