"""The manual's links lead somewhere, and its first commands run as written."""

import re
import subprocess
import sys

import pytest

from crawler.policy.failures import FIXED_OUTCOMES, OUTCOMES
from tests.spiders.stand_in import StandIn
from tests.support.fleet import clean_environment
from tests.support.servers import CHECKOUT

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_failure_class_is_in_the_table():
    rows = re.findall(r"^\| (`.+?) \|", (CHECKOUT / "docs/failures.md").read_text(), re.MULTILINE)
    assert set(OUTCOMES | FIXED_OUTCOMES) <= set(re.findall(r"`(\w+)`", " ".join(rows)))


def test_the_commands_of_the_readme_and_the_quick_start_run(tmp_path):
    text = (CHECKOUT / "docs/quickstart.md").read_text() + (CHECKOUT / "README.md").read_text()
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
    # The demo has a test of its own, and this is scripts/test.
    commands = [line for line in lines if not re.match(r"scripts/(test|run demo)", line)]
    # The real script would synchronise the environment that these tests are running in.
    run = tmp_path / "scripts/run"
    run.parent.mkdir()
    run.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m crawler.cli "$@"\n')
    run.chmod(0o755)
    with StandIn() as proxy:
        proxy.pages["https://example.com/"] = "<title>Example</title><p>For examples.</p>"
        proxies = dict.fromkeys(("http_proxy", "https_proxy"), proxy.url)
        environment = clean_environment(FLEET_EMBEDDED_IDLE_SECONDS="10", **proxies)
        result = subprocess.run(
            ["sh", "-ec", "\n".join(commands)],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stderr[-3000:]
    assert '"title": "Example"' in (tmp_path / "pages.jsonl").read_text().replace('":"', '": "')
    assert "https://example.com/ is done." in result.stdout
