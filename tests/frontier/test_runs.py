import pytest

from crawler.errors import FleetError
from crawler.frontier import keys
from crawler.frontier.crawl import Crawl
from crawler.frontier.runs import Runs
from crawler.frontier.views import status_view
from tests.frontier.helpers import HOST, LONG, Owner, crawl_on, job, jobs, names

ARGUMENTS = ({"start": "-1d"}, {"start": "2026-01-01"})


def worker(crawl, name):
    runs = Runs(crawl, name, LONG)
    runs.info = {"spider": "news"}
    return runs


@pytest.fixture
def first(crawl):
    return worker(crawl, "first")


@pytest.fixture
def second(crawl):
    return worker(crawl, "second")


async def test_workers_share_a_run_and_the_first_planners_arguments(first, second):
    waiting = await second.join(passive=True)
    assert waiting.start == "unplanned"
    await first.join(ARGUMENTS)
    run = await second.join(({"start": "other"}, {"start": "other"}))
    assert (run.id, run.start, run.workers) == (waiting.id, "pending", 2)
    assert (run.given, run.resolved) == ARGUMENTS


async def test_status_shows_a_command_in_the_run_as_a_planner(crawl):
    await Runs(crawl, "import").join(persist=True)
    assert (await status_view(crawl))["workers"] == [{"name": "import", "role": "plan"}]


async def test_status_leaves_out_a_worker_that_leaves_while_it_is_read(crawl, first):
    await first.join()
    await crawl.redis.client.hdel(crawl.home["worker_info"], "first")
    assert (await status_view(crawl))["workers"] == []


async def test_one_worker_holds_start_until_it_leaves(first, second):
    run = await first.join(ARGUMENTS)
    taken = [(await one.beat(run, "take")).accepted for one in (first, second, first)]
    assert taken == [True, False, True]
    await second.beat(run, "release")
    assert not (await second.beat(run, "take")).accepted
    await first.leave(run)
    assert (await second.beat(run, "take")).accepted


async def test_a_worker_that_lost_start_cannot_complete_it(crawl, first, second):
    run = await first.join(ARGUMENTS)
    await first.beat(run, "take")
    await crawl.redis.client.hset(crawl.home["run"], "start_until", 1)
    assert (await second.beat(run, "take")).accepted
    assert (await first.complete_start(run, "tenure", 0)).start == "pending"
    assert (await second.complete_start(run, "tenure", 0)).start == "done"


async def test_start_is_not_complete_if_redis_lacks_calls_of_its_tenure(crawl, owner, first):
    run = await first.join(ARGUMENTS)
    await first.beat(run, "take")
    await owner.exchange(crawl.home)
    assert not (await first.complete_start(run, owner.name, 2)).accepted
    for _ in range(2):
        assert (await first.complete_start(run, owner.name, 1)).accepted


async def test_a_run_is_finished_after_start_and_by_one_worker(first, second):
    run = await first.join(ARGUMENTS)
    assert (await first.finish(run)).state == "running"
    await first.beat(run, "take")
    await first.complete_start(run, "tenure", 0)
    closed = [(await one.finish(run)).accepted for one in (second, first, second)]
    assert closed == [True, False, True]


@pytest.mark.parametrize("persist", [False, True])
async def test_the_next_run_keeps_the_seen_set_only_if_asked(first, second, persist):
    run = await first.join()
    await first.finish(run)
    assert (await second.join(passive=True)).id == run.id
    later = await second.join(persist=persist)
    assert (later.previous, later.state) == (run.id, "running")
    assert (later.generation == run.generation) == persist
    assert (await first.finish(run)).state == "running"


async def test_a_busy_worker_reopens_a_run_that_was_closed_too_early(first, second):
    run = await first.join()
    await first.finish(run)
    assert (await second.beat(run)).state == "finished"
    assert (await second.beat(run, busy=True)).state == "running"


async def test_a_worker_of_an_earlier_run_is_refused_and_its_jobs_go_on(crawl, owner):
    await owner.enqueue(jobs(1))
    (lease,) = await owner.lease()
    later = Owner(crawl, run=2)
    await later.on(HOST)
    reply = await owner.exchange(crawl.shard_of(HOST), answers=[[lease.token, "done"]])
    assert reply[b"status"] == b"stale"
    assert [one.job.id for one in await later.lease()] == [lease.job.id]


async def test_a_worker_gets_no_jobs_of_a_planned_run_until_it_has_the_arguments(crawl, owner):
    await owner.on(HOST, new=[job("seed")], planned=False)
    assert names(await owner.lease(planned=False)) == ["seed"]
    await Owner(crawl).on(HOST, new=[job("start")], planned=True)
    assert await owner.lease(planned=False) == []
    assert names(await owner.lease(planned=True)) == ["start"]
    later = Owner(crawl, run=2)
    await later.on(HOST, new=[job("later seed")], planned=False)
    assert names(await later.lease(planned=False)) == ["later seed"]


async def test_reset_waits_for_workers_and_keeps_dead_letters_and_other_crawls(crawl, first):
    starred = Crawl(crawl.redis, "new*")
    member, operator = worker(starred, "member"), worker(starred, "operator")
    run = await member.join()
    for one in (crawl, starred):
        await Owner(one).enqueue([*jobs(2), job("bad", extras={"dead": "bad_seed"})])
    assert not await operator.reset()
    await member.leave(run)
    assert await operator.reset()
    assert +(await starred.figures()).level == {"dead": 1}
    assert await Owner(starred).enqueue(jobs(2)) == 0
    assert (await crawl.figures()).open == 2


async def test_a_reset_that_was_cut_off_is_completed_by_the_next_worker(crawl, owner, first):
    await owner.enqueue(jobs(2))
    await crawl.redis.client.hset(crawl.home["run"], mapping={"reset_by": "gone", "reset_until": 1})
    assert (await first.join()).state == "running"
    assert await crawl.is_drained()


async def test_a_newer_format_is_refused_untouched(redis_server, crawl, owner, reader):
    await owner.enqueue(jobs(2))
    await crawl.redis.client.hset(keys.META, "format", keys.FORMAT + 1)
    before = reader.read()
    with pytest.raises(FleetError, match=f"format {keys.FORMAT + 1}.*Upgrade"):
        async with crawl_on(redis_server.url):
            pass
    assert reader.read() == before
