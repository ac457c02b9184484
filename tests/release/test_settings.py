import re
from datetime import date

import pytest
from scrapy.settings import Settings

from crawler.config.options import SHARED_NAMES
from crawler.config.table import NAMES, misspelt
from crawler.dates import parse_day
from crawler.errors import ConfigError
from tests.support.servers import CHECKOUT


def test_the_known_names_are_those_that_the_source_reads():
    read = {
        name
        for package in ("crawler", "pipelines", "spiders")
        for file in (CHECKOUT / package).rglob("*.py")
        if file.name != "known_settings.py"
        for name in re.findall(r'"(FLEET_[A-Z0-9_]+)"', file.read_text())
    }
    assert read == NAMES, "Bring crawler/config/table.py up to date."


def test_every_setting_has_a_row_in_the_docs():
    pages = "\n".join(page.read_text() for page in (CHECKOUT / "docs").rglob("*.md"))
    first_cells = " ".join(re.findall(r"(?m)^\|([^|\n]*)", pages))
    assert sorted((NAMES | SHARED_NAMES) - set(re.findall(r"`(\w+)`", first_cells))) == []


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
