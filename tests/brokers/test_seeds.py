import json
from collections import Counter, defaultdict

import pytest

from crawler.brokers import operations
from crawler.brokers.address import Purpose, parse
from crawler.brokers.base import MAIN
from crawler.brokers.factory import connected_broker
from tests.brokers.helpers import dead_letters, publish, queue_views, replay
from tests.projects import project_file
from tests.support.relay import Relay
from tests.support.servers import free_port
from tests.support.wait import wait_for

pytestmark = pytest.mark.xdist_group("brokers")


def test_seeds_become_jobs_and_unreadable_ones_dead_letters(
    seeded, site, broker, name, redis_server
):
    url = broker.url()
    publish(url, name, [*site.urls, site.start_url, b"\xff\x00", "{not json", "ftp://a.test/"])
    worker = seeded.crawl(FLEET_SEEDS=url)

    fetched = Counter(hit.url for hit in site.hits())
    assert fetched == Counter([*site.urls, site.start_url])
    assert "Traceback" not in worker.log

    def counts():
        view = queue_views(redis_server.url, name, FLEET_SEEDS=url)[name]
        return view["lag" if url.startswith("kafka") else "ready"], view["dead"]

    wait_for(lambda: counts() == (0, 3), message=lambda: str(counts()))
    letters = {letter["url"]: letter for letter in dead_letters(url, name)}
    assert {letter["failure"] for letter in letters.values()} == {"bad_seed"}
    assert "not valid JSON" in letters["{not json"]["detail"]
    before = broker.bodies(name).count(b"{not json")
    assert wait_for(lambda: replay(url, name, url="{not json")) == 1
    assert broker.bodies(name).count(b"{not json") == before + 1
    wait_for(lambda: len(dead_letters(url, name)) == 2)
    purged = seeded.json_lines("dead", "purge", "seeded", "--from", url, "--yes")
    assert purged == [{"purged": 2}]
    assert dead_letters(url, name) == []


def test_rabbitmq_routes_by_domain_and_priority_and_expires_seeds(rabbit, name):
    url = rabbit.url(domains="a.test", **{"group.pair": "b.test,c.test"})
    urgent = json.dumps({"url": "https://a.test/now", "priority": 5})
    plain = [f"https://{host}/" for host in ("a.test", "www.a.test", "b.test", "c.test", "aa.test")]
    publish(url, name, [*plain, urgent])
    depths = [len(rabbit.peek(name + lane)) for lane in (".a.test", ".pair", "", ".high")]
    assert depths == [2, 2, 1, 1]
    assert rabbit.peek(name)[0][0].delivery_mode == 2

    brief = rabbit.url(f"{name}-brief", ttl="1ms")
    publish(brief, name, ["https://a.test/late"])
    [letter] = wait_for(lambda: dead_letters(brief, name))
    assert (letter["url"], letter["failure"]) == ("https://a.test/late", "expired")


def test_a_message_that_kills_its_consumers_ends_as_a_dead_letter(rabbit, name):
    url = rabbit.url(delivery_limit=2)
    publish(url, name, ["https://a.test/deadly"])
    wait_for(lambda: not rabbit.peek(name) and rabbit.depth(f"{name}.dead"))
    # More often than RabbitMQ's default limit, which would drop it.
    for _ in range(22):
        [letter] = wait_for(lambda: dead_letters(url, name))
    assert letter["failure"] == "delivery_limit"


def test_a_topology_that_exists_is_used_as_it_is(seeded, site, rabbit, name):
    with rabbit.channel() as channel:
        channel.queue_declare(f"{name}-theirs", durable=True)
    rabbit.put(f"{name}-theirs", site.page_url(1), site.page_url(1), "no url")
    rabbit.put(f"{name}-theirs", site.page_url(2), site.page_url(2), message_id="the-same")
    seeded.crawl(FLEET_SEEDS=rabbit.url(f"{name}-theirs", declare="false"))

    assert Counter(hit.path for hit in site.hits()) == {"/page/1": 2, "/page/2": 1}
    # That queue has no dead-letter exchange, so the frontier keeps what it rejects.
    assert [(one["url"], one["failure"]) for one in seeded.dead_letters()] == [
        ("no url", "bad_seed")
    ]


def test_a_seed_is_acknowledged_only_when_redis_has_its_job(
    seeded, site, rabbit, name, redis_server
):
    url = rabbit.url()
    publish(url, name, [site.start_url])
    worker = seeded.start_worker(FLEET_SEEDS=url, FLEET_ROLE="work", FLEET_LEASE_SECONDS=3)
    wait_for(seeded.items)
    redis_server.kill()
    worker.wait_for_log("is away")
    publish(url, name, site.urls - {site.start_url})
    wait_for(lambda: rabbit.depth(name) == 0)
    worker.kill()
    wait_for(lambda: rabbit.depth(name) == len(site.urls) - 1)


def test_a_lost_acknowledgement_makes_no_second_job(seeded, site, rabbit, name, redis_server):
    with Relay(rabbit.port) as relay:
        url = relay.through(rabbit.url())
        worker = seeded.start_worker(FLEET_SEEDS=url, FLEET_ROLE="work")
        publish(rabbit.url(), name, [site.start_url])
        wait_for(seeded.items)
        redis_server.kill()
        worker.wait_for_log("is away")
        publish(rabbit.url(), name, site.urls - {site.start_url})
        wait_for(lambda: rabbit.depth(name) == 0)
        relay.refusing = True
        relay.cut()
        redis_server.start()
        worker.wait_for_log("Cannot use RabbitMQ")
        wait_for(lambda: rabbit.depth(name) == len(site.urls) - 1)
        relay.refusing = False
        wait_for(lambda: rabbit.depth(name) == 0)
        publish(rabbit.url(), name, [site.url("/page/0?last")])
        wait_for(lambda: site.url("/page/0?last") in seeded.stored_urls())
        wait_for(lambda: site.urls <= seeded.stored_urls())
        worker.terminate()
        assert worker.wait() == 0
    assert seeded.status()["done"] == len(site.urls) + 1
    assert rabbit.password not in worker.log


def test_the_run_waits_for_seeds_that_a_frozen_worker_holds(seeded, site, rabbit, name):
    seeded.settings |= {"FLEET_SEEDS": rabbit.url(), "FLEET_LEASE_SECONDS": 6}
    frozen = seeded.start_worker(FLEET_ROLE="work")
    frozen.wait_for_log("Waiting for seeds")
    frozen.freeze()
    publish(rabbit.url(), name, site.urls)
    seeded.crawl()
    assert seeded.stored_urls() == site.urls


async def test_kafka_skips_no_seed_through_a_rebalance_and_keeps_its_name(kafka, name):
    url = kafka.url(name)
    seeds = [b"https://host%d.test/%d" % (number % 16, number) for number in range(2000)]
    await operations.publish_seeds(url, name, seeds)
    assert len({(one.key(), one.partition()) for one in kafka.peek(name)}) == 16
    names, settled = defaultdict(set), set()

    async def take(consumer, most, settle=True):
        await consumer.listen([MAIN], most)
        messages = await consumer.receive(0.1)
        for message in messages:
            names[message.body].add(message.id)
        if settle:
            await consumer.settle()
            settled.update(message.body for message in messages)
        return messages

    address = parse(url, Purpose.SEEDS, "FLEET_SEEDS")
    async with connected_broker(address) as first, connected_broker(address) as second:
        while not await take(first, 10):
            pass
        while not await take(second, 10):
            await take(first, 1)
        while not (dropped := await take(first, 10, settle=False)):
            pass
        await first.close()
        while not await second.is_empty():
            await take(second, 500)
    assert settled == set(seeds)
    assert {len(names[message.body]) for message in dropped} == {1}


def test_a_job_that_dies_is_copied_to_the_broker_and_can_be_replayed(fleet, site, rabbit, name):
    fleet.write_spider(
        project_file("brokers/shop"),
        FLEET_CRAWL=name,
        FLEET_SEEDS=rabbit.url(),
        FLEET_PUBLISH_DEAD=True,
        RETRY_TIMES=0,
    )
    site.script("/page/0", 500, 200)
    assert fleet.start_worker().wait() == 1  # Its only job died.
    [letter] = dead_letters(rabbit.url(), name)
    [own] = fleet.dead_letters()
    assert [letter[key] for key in ("url", "failure", "attempts")] == [
        own["url"],
        own["failure"],
        1,
    ]

    assert wait_for(lambda: replay(rabbit.url(), name)) == 1
    fleet.crawl(START_URL="")
    assert fleet.items() == [{"url": site.start_url, "aisle": "(4, 'b')"}]


def test_status_counts_what_another_consumer_holds(rabbit, name, redis_server):
    url = rabbit.url(management=f"http://{rabbit.host}:{rabbit.management_port}")
    publish(url, name, [f"https://a.test/{number}" for number in range(5)])

    def counts():
        view = queue_views(redis_server.url, name, FLEET_SEEDS=url)[name]
        return view["ready"], view["unacknowledged"], view["dead"]

    with rabbit.channel() as channel:
        tags = [channel.basic_get(name)[0].delivery_tag for _ in range(3)]
        channel.basic_reject(tags[0], requeue=False)
        wait_for(lambda: counts() == (2, 2, 1), message=lambda: str(counts()))


def test_a_broker_that_is_away_at_the_start_ends_the_worker(seeded, name, redis_server):
    url = f"amqp://me:hunter2@127.0.0.1:{free_port()}"
    worker = seeded.start_worker(FLEET_SEEDS=url)
    assert worker.wait() == 1
    assert "Cannot use RabbitMQ at amqp://127.0.0.1" in worker.log
    assert "hunter2" not in worker.log
    assert "Traceback" not in worker.log
    assert (
        "Cannot use RabbitMQ" in queue_views(redis_server.url, name, FLEET_SEEDS=url)[name]["error"]
    )
