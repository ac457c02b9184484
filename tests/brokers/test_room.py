import asyncio
from collections import Counter
from itertools import chain
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from scrapy.settings import Settings

from crawler.brokers.backlog import BacklogMonitor
from crawler.brokers.config import BrokerConfig
from crawler.brokers.factory import make_broker
from crawler.brokers.spill import Spiller
from crawler.frontier.runs import Run
from crawler.frontier.writer import JobWriter
from crawler.policy.capacity import Capacity
from tests.brokers.helpers import publish, queue_views, queued
from tests.frontier.helpers import LONG, crawl_on, job, terms
from tests.projects import project_file
from tests.support import crawls
from tests.support.relay import Relay
from tests.support.wait import wait_for

pytestmark = pytest.mark.xdist_group("brokers")


def test_many_stuck_hosts_leave_room_for_another():
    room = Capacity(20_000)
    for _ in range(50):
        own = 0
        while room.takes(own):
            own, room.waiting = own + 1, room.waiting + 1
    assert room.takes(0)
    assert not Capacity(20_000, waiting=20_000).takes(0, urgent=True)


def watch_until(done, redis_server, crawl):
    """The most jobs that waited in Redis meanwhile."""
    levels = [0]
    wait_for(lambda: levels.append(queued(redis_server, crawl)) or done(), 120)
    return max(levels)


def excused(worker):
    """Leased jobs that a stalled worker gave back. The mark never refuses those."""
    return worker.stat("fleet/jobs/back")


def test_a_paused_hosts_backlog_stays_on_the_broker_and_stalls_nobody(
    seeded, site, broker, name, redis_server
):
    site.build(pages=500)
    stuck = [site.url(f"/page/{number}", 0) for number in range(300)]
    others = {site.url(f"/page/{number}", 1 + number % 3) for number in range(60)}
    seeded.settings |= {"FLEET_SEEDS": broker.url(), "FLEET_HIGH_WATER": 200}
    release = site.hold("*", host=0)
    publish(broker.url(), name, [*stuck, *others])
    worker = seeded.start_worker(CONCURRENT_REQUESTS=32, CONCURRENT_REQUESTS_PER_DOMAIN=4)

    while_stuck = watch_until(lambda: others <= seeded.stored_urls(), redis_server, name)
    assert seeded.stored_urls() == others
    wait_for(lambda: queued(redis_server, name) > 100)

    def spilled():
        views = (crawls.why(seeded, url) for url in reversed(stuck))
        return next((view for view in views if view.get("spilled")), None)

    assert wait_for(spilled)["state"] == "queued"
    release.set()
    later = watch_until(lambda: not worker.running, redis_server, name)
    assert worker.wait() == 0
    assert max(while_stuck, later) <= 200 + excused(worker)
    assert Counter(hit.url for hit in site.hits()) == Counter([*stuck, *others])


def test_a_paused_crawl_leaves_its_seeds_alone_but_for_urgent_ones(
    seeded, site, rabbit, name, redis_server
):
    site.build(pages=400)
    seeded.settings |= {"FLEET_SEEDS": rabbit.url(), "FLEET_HIGH_WATER": 100}
    worker = seeded.start_worker(FLEET_ROLE="work")
    worker.wait_for_log("Waiting for seeds")
    assert seeded.run("pause", "seeded").returncode == 0
    publish(rabbit.url(), name, site.urls)

    def view():
        return queue_views(redis_server.url, name, FLEET_SEEDS=rabbit.url())[name]

    wait_for(lambda: queued(redis_server, name) >= 70 and not view()["consumers"])
    wait_for(lambda: view()["ready"] + queued(redis_server, name) == 400)
    assert queued(redis_server, name) <= 80
    wait_for(lambda: view()["unacknowledged"] == 0)
    before = queued(redis_server, name)
    rabbit.put("127.0.0.1.high", site.url("/page/0?urgent"), exchange=name)
    wait_for(lambda: queued(redis_server, name) > before)
    assert seeded.run("resume", "seeded").returncode == 0
    site.wait_for_requests(20)
    assert "/page/0?urgent" in [hit.path for hit in site.hits()[:20]]


@pytest.mark.parametrize("any_redis", ["cluster"], indirect=True)
def test_links_beyond_the_mark_go_to_the_broker_and_come_back(any_redis, fleet, site, rabbit, name):
    site.build(pages=300, hosts=4, links=5, branches=100)
    worker = fleet.start_worker(FLEET_CRAWL=name, FLEET_SPILL=rabbit.url(), FLEET_HIGH_WATER=60)
    most = watch_until(lambda: not worker.running, any_redis, name)
    assert worker.wait() == 0
    assert most <= 60 + excused(worker)
    assert Counter(hit.url for hit in site.hits()) == Counter(site.urls)
    assert worker.stat("fleet/broker/spilled") > 0


@pytest.mark.parametrize("any_redis", ["single", "cluster"], indirect=True)
def test_the_mark_holds_while_the_broker_is_slow_to_confirm(any_redis, fleet, rabbit, name):
    fleet.write_spider(
        project_file("brokers/bursts"),
        FLEET_CRAWL=name,
        FLEET_ROLE="plan",
        FLEET_HIGH_WATER=60,
    )
    with Relay(rabbit.port) as relay:
        relay.delay_after(b"127.0.0.8", 0.5)
        fleet.crawl(FLEET_SPILL=relay.through(rabbit.url()))
    waiting = queued(any_redis, name)
    assert 48 <= waiting <= 60
    lanes = [f"{name}.spill", *(f"{name}.spill.{lane}" for lane in range(1, 8))]
    wait_for(lambda: sum(map(rabbit.depth, lanes)) == 130 - waiting)


async def test_batches_that_are_not_in_redis_yet_do_not_share_room(redis_server, rabbit, name):
    settings = Settings({"FLEET_SPILL": rabbit.url()})
    broker = make_broker(BrokerConfig.read(settings).spill_queue.named(name), LONG, {})
    async with crawl_on(redis_server.url, name) as crawl:
        run = Run(id=1, generation=1)
        frontier = JobWriter(crawl, run, terms(), "worker").frontier
        backlog = BacklogMonitor(frontier, "worker", 100)
        spiller = Spiller(broker, backlog, frontier, SimpleNamespace(run=run), Mock(), LONG)
        # A host for each job, so that only the mark itself turns any away.
        batches = [[job(f"{b}.{n}", f"{b}.{n}.test") for n in range(90)] for b in range(3)]
        kept = await asyncio.gather(*map(spiller.divert, batches[:2]))
        kept.append(await spiller.divert(batches[2]))
        for one in chain(*kept):
            frontier.enqueue(one)
        await frontier.exchange()
        await backlog.read()
        assert backlog.capacity.waiting == queued(redis_server, name) == 100
    await broker.close()


def test_spilled_jobs_outlive_the_worker_that_spilled_them(fleet, site, rabbit, name):
    site.build(pages=200, hosts=4, branches=200)
    fleet.settings |= {"FLEET_SPILL": rabbit.url(name), "FLEET_HIGH_WATER": 40}
    release = site.hold("*")
    site.script("/page/0", 200)
    first = fleet.start_worker(FLEET_LEASE_SECONDS=3)
    wait_for(lambda: sum(rabbit.depth(name + lane) for lane in ("", ".1", ".2", ".3", ".4")) > 50)
    first.kill()
    release.set()
    fleet.crawl()
    assert fleet.stored_urls() == site.urls


def test_a_link_that_is_found_again_is_spilled_once(fleet, site, rabbit, name, redis_server):
    site.build(pages=300)
    fleet.write_spider(
        project_file("brokers/twice"),
        FLEET_CRAWL=name,
        FLEET_SPILL=rabbit.url(),
        FLEET_HIGH_WATER=100,
    )

    def spilled():
        views = queue_views(redis_server.url, name, FLEET_SPILL=rabbit.url())
        return views[f"{name}.spill"]["ready"]

    for _ in range(2):
        fleet.crawl(FLEET_ROLE="plan")
        wait_for(lambda: spilled() == 300 - queued(redis_server, name) >= 200)
    [view] = fleet.json_lines("why", "twice", f"{site.start_url}?299")
    assert (view["state"], view["spilled"]) == ("queued", True)
    assert "spill queue" in fleet.run("why", "twice", f"{site.start_url}?299").stdout
    assert fleet.run("reset", "twice", "--yes").returncode == 0
    wait_for(lambda: not spilled())


def test_jobs_stay_in_redis_while_the_spill_queue_is_away(fleet, site, rabbit, name):
    site.build(pages=200, branches=200)
    release = site.hold("/page/0")
    with Relay(rabbit.port) as relay:
        url = relay.through(rabbit.url())
        worker = fleet.start_worker(FLEET_CRAWL=name, FLEET_SPILL=url, FLEET_HIGH_WATER=20)
        site.wait_for_requests(1)
        relay.refusing = True
        relay.cut()
        release.set()
        wait_for(lambda: fleet.stored_urls() == site.urls)
        assert "Jobs stay in Redis" in worker.log
        assert worker.running
        relay.refusing = False
        assert worker.wait() == 0
