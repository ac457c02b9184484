"""Redis users whose rights an ACL limits."""

import re

import pytest

from tests.support.servers import CHECKOUT

LINE = re.search(r"ACL SETUSER fleet [^`]+", (CHECKOUT / "docs/redis.md").read_text())


def log_in(fleet, server, *rules):
    """As the user of the docs, with ``rules`` on top."""
    least = LINE[0].split()[3:]
    for node in server.primaries:
        node.ask("ACL", "SETUSER", "fleet", "reset", *least, *rules)
    fleet.settings["REDIS_URL"] = re.sub(r"://(.*@)?", "://fleet:PASSWORD@", server.url)


def test_the_rights_in_the_docs_are_enough(fleet, site, any_redis):
    site.build(pages=12, hosts=2)
    site.script("/page/7", 403)
    log_in(fleet, any_redis)
    assert fleet.run("seed", fleet.name, "-", input=site.page_url(3)).returncode == 0
    fleet.crawl(FLEET_SEEN="bloom", ROBOTSTXT_OBEY=True)
    assert fleet.status()["dead"] == 1
    for command in (("dead", "replay", fleet.name), ("reset", fleet.name, "-y")):
        result = fleet.run(*command)
        assert result.returncode == 0, result.stderr
    assert site.page_url(3) in fleet.stored_urls()


def test_a_user_without_dangerous_commands_crawls_and_hears_what_is_not_checked(
    fleet, site, redis_server
):
    log_in(fleet, redis_server, "~*", "+@all", "-@dangerous")
    fleet.crawl()
    assert fleet.stored_urls() == site.urls
    doctor = fleet.run("doctor")
    assert doctor.returncode == 0 and re.search(r"warning +redis .* INFO", doctor.stdout)


@pytest.mark.parametrize(
    ("rules", "missing"),
    [
        (("-zmscore", "-lpop"), "LPOP, ZMSCORE"),
        (("-evalsha",), "'evalsha'"),
        (("resetkeys", "~fleet:*"), "walk:start_urls"),
        (("resetkeys", "~other:*"), "fleet:*"),
    ],
)
def test_a_missing_right_is_named_before_any_request(fleet, site, redis_server, rules, missing):
    log_in(fleet, redis_server, *rules)
    worker = fleet.start_worker()
    assert worker.wait() != 0
    assert missing in worker.log and "ACL" in worker.log
    assert not re.search("Cannot reach|Traceback", worker.log) and not site.requests
