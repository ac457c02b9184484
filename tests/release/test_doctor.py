import json

import pytest
from scrapy.settings import Settings

from crawler.addon import Fleet
from crawler.cli.checkup import examine, judge_redis
from tests.support.servers import RedisServer, free_port

HEALTHY = {"redis_version": "7.0.0", "aof_enabled": 1, "used_memory": 95}


async def troubles(**settings):
    findings = await examine(Settings({"ADDONS": {"crawler.Fleet": 0}} | settings))
    return [finding for finding in findings if finding.state != "ok"]


async def test_a_sound_redis_of_any_topology_passes(any_redis, tmp_path):
    store = tmp_path / "new" / "records.db"
    assert await troubles(REDIS_URL=any_redis.url, FLEET_STORE=f"sqlite:///{store}") == []
    assert not store.parent.exists()


class OwnAddon(Fleet):
    pass


@pytest.mark.parametrize(
    ("addons", "expected"),
    [
        ({OwnAddon: 0}, []),
        ({"crawler.Fleet": None}, [("warning", "do not run as a fleet")]),
        ({"crawlr.Fleet": 0}, [("broken", "crawlr")]),
    ],
)
async def test_the_addon_counts_only_if_scrapy_would_run_it(redis_server, addons, expected):
    every = await troubles(ADDONS=addons, REDIS_URL=redis_server.url)
    found = [one for one in every if one.part == "settings"]
    assert [one.state for one in found] == [state for state, _ in expected], found
    assert all(words in one.message for one, (_, words) in zip(found, expected, strict=True))


def test_the_command_names_each_fault_and_its_cure_and_exits_1(fleet, tmp_path):
    (tmp_path / "notes.db").write_text("Not a database. " * 100)
    refusing = f"127.0.0.1:{free_port()}"
    with RedisServer(tmp_path / "cache", maxmemory="1gb", maxmemory_policy="allkeys-lru") as cache:
        result = fleet.run(
            "doctor",
            "--json",
            REDIS_URL=cache.url,
            FLEET_STORE=f"sqlite:///{tmp_path}/notes.db,postgresql://me:hush@{refusing}/x",
            FLEET_SEEDS=f"amqp://me:hush@{refusing}/",
            FLEET_PROXIES=f"http://me:hush@{refusing}",
            FLEET_EVIDENCE_STORE="s3://pages",
            AWS_ENDPOINT_URL=f"http://{refusing}",
            AWS_ACCESS_KEY_ID="me",
            AWS_SECRET_ACCESS_KEY="hush",
            FLEET_LEASE_SECOND=5,
            FLEET_ROLE="boss",
        )
    report = json.loads(result.stdout)
    assert (result.returncode, report["ok"]) == (1, False)
    assert "hush" not in result.stdout + result.stderr
    lines = ["{part} {state} {message}".format(**finding) for finding in report["findings"]]
    for start, cure in [
        ("settings warning", "Did you mean FLEET_LEASE_SECONDS?"),
        ("settings broken", "all, plan, work"),
        ("redis warning", "appendonly yes"),
        ("redis broken", "maxmemory-policy noeviction"),
        ("store broken", "notes.db"),
        ("store broken", refusing),
        ("evidence broken", "AWS_*"),
        ("broker broken", refusing),
        ("fetching broken", "FLEET_PROXIES"),
    ]:
        assert any(line.startswith(start) and cure in line for line in lines), (start, lines)


async def test_a_redis_that_is_away_or_forbids_scripts_is_broken(tmp_path):
    with RedisServer(tmp_path, appendonly=True) as server:
        server.ask("ACL", "SETUSER", "default", "-@scripting")
        [(part, state, message)] = await troubles(REDIS_URL=server.url)
        assert (part, state) == ("redis", "broken") and "evalsha" in message.lower()
    [(part, state, message)] = await troubles(REDIS_URL=server.url)
    assert (part, state) == ("redis", "broken") and "Check REDIS_URL" in message


@pytest.mark.parametrize(
    ("info", "state", "words"),
    [
        ({}, "ok", "evicts nothing"),
        ({"role": "slave"}, "broken", "primary"),
        ({"aof_last_write_status": "err"}, "broken", "disk"),
        ({"maxmemory_policy": "volatile-lru"}, "warning", "noeviction"),
        ({"maxmemory": 100}, "warning", "95%"),
        ({"maxmemory": 90}, "broken", "maxmemory"),
    ],
)
def test_what_redis_says_of_itself_is_judged(info, state, words):
    found, message = judge_redis("at cache:6379", HEALTHY | info)[-1]
    assert found == state and words in message
