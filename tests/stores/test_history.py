"""Runs as each store keeps them, without a crawl: the tests say what every page answered."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from crawler.stores import RecordFilter, runs
from crawler.stores.changes import changes, page_of_revisions, seen_by
from crawler.stores.gone import Sweep, note_answers
from crawler.stores.history import RUNS_KEPT, Place, Sighting, StoredRun
from crawler.stores.merge import MergeRule
from crawler.stores.visits import Page, merged
from tests.support.databases import article, everything, moment

MARCH = int(datetime(2025, 3, 1, tzinfo=UTC).timestamp())
on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


async def begin(store, second, **arguments):
    resolved = arguments.pop("resolved", None)
    return await runs.begin_run(store, "news", (MARCH + second) * 1000, "", arguments, resolved)


async def read(store, run, page, keys, parent="", **fields):
    """The run reads ``page``, which has these records."""
    at = run.id // 1000 - MARCH
    records = [article(key, at, source_url=f"https://news.test/{page}", **fields) for key in keys]
    for position, record in enumerate(records):
        record.sighting = Sighting(run, Place(page, parent, position))
    await store.write("news", records, MergeRule())
    visit = Page(page, parent, read_at=moment(at), answered_at=moment(at), visited=run.id)
    await store.put_pages("news", run.series, [visit])


async def fail(store, run, page, parent):
    visit = Page(page, parent, visited=run.id, records_unsure=run.id, links_unsure=run.id)
    await store.put_pages("news", run.series, merged([visit, Page(parent, next_failed=run.id)]))


async def end(store, run, complete=True):
    await runs.end_run(store, "news", run, complete)
    return {one.record.key: one.change for one in await everything(changes(store, "news", run))}


async def test_an_entry_that_new_ones_pushed_onto_a_failed_page_is_not_gone(store):
    first = await begin(store, 10)
    await read(store, first, "one", "abc")
    await read(store, first, "two", "def", "one")
    await read(store, first, "three", "ghi", "two")
    await end(store, first)
    # b went. x and y came, which pushed f onto the third page.
    for second, expected in ((20, {"x": "new", "y": "new", "b": "gone"}), (30, {})):
        run = await begin(store, second)
        await read(store, run, "one", "xya")
        await read(store, run, "two", "cde", "one")
        await fail(store, run, "three", "two")
        assert await end(store, run) == expected
    last = await begin(store, 40)
    await read(store, last, "one", "xya")
    await read(store, last, "two", "cde", "one")
    assert await end(store, last) == dict.fromkeys("fghi", "gone")


async def test_what_went_while_a_listing_failed_is_unsure_until_a_run_reads_every_page(store):
    async def night(second, tools, toys):
        run = await begin(store, second)
        await read(store, run, "tools", tools)
        await (fail(store, run, "toys", "") if toys is None else read(store, run, "toys", toys))
        await runs.end_run(store, "news", run, True)
        found = await everything(changes(store, "news", run))
        sure = await everything(changes(store, "news", run, only_sure=True))
        unsure = {one.record.key for one in found if one.is_unsure}
        return unsure, {one.record.key: one.change for one in sure}

    await night(10, "abcd", "e")
    assert await night(20, "ad", None) == ({"b", "c"}, {})
    assert await night(30, "ad", None) == (set(), {})
    assert await night(40, "a", "eb") == (set(), {"c": "gone", "d": "gone"})
    assert await night(50, "a", "eb") == (set(), {})


async def not_found(store, run, page):
    answer = Page(page, answered_at=moment(run.id // 1000 - MARCH), visited=run.id)
    await store.put_pages("news", run.series, [replace(answer, not_found=run.id)])
    await note_answers(store, "news", run, {page: f"https://news.test/{page}"})


async def sure_end(store, run):
    await runs.end_run(store, "news", run, True)
    found = await everything(changes(store, "news", run, only_sure=True))
    return {one.record.key: one.change for one in found}


async def test_what_was_surely_gone_is_new_when_it_turns_up_on_another_page(store):
    await read(store, await begin(store, 10), "old", "a")
    run = await begin(store, 20)
    await not_found(store, run, "old")
    await fail(store, run, "toys", "")
    assert await sure_end(store, run) == {"a": "gone"}
    run = await begin(store, 30)
    await read(store, run, "toys", "a")
    assert await sure_end(store, run) == {"a": "new"}


async def doubt(store, **arguments):
    """Two runs, of which the second misses b while a listing fails."""
    await read(store, await begin(store, 10, **arguments), "tools", "ab")
    run = await begin(store, 20, **arguments)
    await read(store, run, "tools", "a")
    await fail(store, run, "toys", "")
    assert await sure_end(store, run) == {}


@on_sqlite
async def test_what_was_unsure_is_confirmed_though_its_page_has_gone_since(store):
    await doubt(store)
    run = await begin(store, 30)
    await not_found(store, run, "tools")
    assert await sure_end(store, run) == {"a": "gone", "b": "gone"}


@on_sqlite
async def test_a_failed_run_confirms_nothing(store):
    await doubt(store)
    run = replace(await begin(store, 30), has_failed=True)
    await not_found(store, run, "home")
    assert await sure_end(store, run) == {}
    run = await begin(store, 40)
    await read(store, run, "tools", "a")
    assert await sure_end(store, run) == {"b": "gone"}


@on_sqlite
async def test_a_run_over_other_days_confirms_nothing(store):
    await doubt(store, start="-1d", resolved={"start": "monday"})
    run = await begin(store, 30, start="-1d", resolved={"start": "tuesday"})
    assert await sure_end(store, run) == {}


@on_sqlite
async def test_what_a_run_found_absent_is_unsure_until_that_run_has_ended(store):
    await read(store, await begin(store, 10), "tools", "ab")
    run = await begin(store, 20)
    await read(store, run, "tools", "a")
    await fail(store, run, "toys", "")
    await Sweep(store, "news", run).mark()
    [change] = await everything(changes(store, "news", run))
    assert (change.change, change.is_unsure) == ("gone", True)


@pytest.mark.parametrize(
    ("kinds", "baseline"),
    [
        ("good good", 1),
        ("good good replay replay", 1),
        ("good good replay good", 3),
        ("good failed unended good", 1),
        ("good failed good replay", 1),
        ("good other failed good", 1),
        ("failed good", 0),
    ],
)
def test_a_run_is_compared_with_the_last_good_one_before_its_night(kinds, baseline):
    known, latest = [], {}
    for number, kind in enumerate(kinds.split(), 1):
        series, counts = str(kind == "other"), None if kind == "unended" else {}
        facts = {"is_replay": kind == "replay", "has_failed": kind == "failed"}
        known.append(StoredRun(number, series, latest.get(series, 0), counts=counts, **facts))
        latest[series] = number
    assert runs.baseline_of(known, known[-1]) == baseline


async def test_a_small_run_is_read_from_a_large_store(store):
    await read(store, await begin(store, 10), "list", map(str, range(30)))
    run = await begin(store, 20)
    await read(store, run, "other", "1", title="Corrected", views=2**40)
    counts = {"new": 0, "changed": 1, "unchanged": 0, "gone": 0}
    assert await runs.end_run(store, "news", run, False) == counts
    [change] = await everything(changes(store, "news", run))
    assert change.fields["views"] == {"from": None, "to": 2**40}


async def test_ending_a_run_again_gives_the_same_even_after_the_next_began(store):
    await read(store, await begin(store, 10), "list", "abc")
    run = await begin(store, 20)
    await read(store, run, "list", "ad")
    await read(store, run, "other", "b", title="Corrected")
    counts = {"new": 1, "changed": 1, "unchanged": 1, "gone": 1}
    assert await runs.end_run(store, "news", run, True) == counts
    await read(store, await begin(store, 30), "list", "ce", title="Later")
    assert await runs.end_run(store, "news", run, True) == counts
    seen = await everything(seen_by(store, "news", run, RecordFilter()))
    assert {record.key for record in seen} == set("abd")


async def test_changes_and_revisions_come_a_page_at_a_time(store):
    for second in range(1, 6):
        run = await begin(store, second)
        await read(store, run, "list", "edcba", title=f"Title {second}")
    first = (await everything(changes(store, "news", run, after=("", ""))))[:3]
    rest = await everything(changes(store, "news", run, after=first[-1].record.identity))
    assert [[one.record.key for one in page] for page in (first, rest)] == [[*"abc"], [*"de"]]
    assert rest[0].fields == {"title": {"from": "Title 4", "to": "Title 5"}}
    for before, numbers in ((None, [5, 4]), (4, [3, 2]), (2, [1]), (1, [])):
        found = await page_of_revisions(store, "news", ("a", "article"), before, limit=2)
        assert [old.as_dict()["title"] for old in found] == [f"Title {n}" for n in numbers]


async def test_only_the_pages_of_forgotten_runs_are_forgotten(store):
    known = [Page("old", visited=1), Page("kept", visited=1, kept=1), Page("late", visited=2)]
    await store.put_pages("news", "s", known)
    await store.forget_pages("news", "s", 1)
    left = await store.get_pages("news", "s", ["old", "kept", "late"])
    assert {page.id for page in left} == {"kept", "late"}


@on_sqlite
async def test_the_runs_and_a_records_history_are_bounded(store):
    for second in range(1, RUNS_KEPT + 6):
        run = await begin(store, second)
        await read(store, run, "list", "a", title=f"Title {second}")
        await read(store, run, "list", "b")
        await runs.end_run(store, "news", run, True)
    kept = await runs.list_runs(store, "news")
    assert len(kept) == RUNS_KEPT
    [change] = await everything(changes(store, "news", run, kept[0].id))
    assert change.fields == {"title": {"from": "Title 6", "to": f"Title {RUNS_KEPT + 5}"}}
    assert change.record.history.count("],[") <= RUNS_KEPT + 1
    assert len((await store.get("news", ["b"]))[0].history) < 100


@on_sqlite
async def test_a_run_over_other_days_finds_nothing_gone(store):
    for second, day, keys in ((10, "monday", "ab"), (20, "tuesday", "bc"), (30, "tuesday", "b")):
        run = await begin(store, second, start="-1d", resolved={"start": day})
        await read(store, run, "list", keys)
        found = await end(store, run)
    assert found == {"c": "gone"}


@on_sqlite
async def test_two_shops_that_give_one_key_other_content_do_not_change_each_others(store):
    for second in (10, 20):
        north, south = (
            await begin(store, second, shop="n"),
            await begin(store, second + 1, shop="s"),
        )
        await read(store, north, "n", "a", title="North")
        await read(store, south, "s", "a", title="South")
    assert await end(store, north) == await end(store, south) == {}
    [seen] = await everything(seen_by(store, "news", north, RecordFilter()))
    assert seen.as_dict()["title"] == "North"


@on_sqlite
async def test_a_record_on_two_pages_is_not_gone_while_one_of_them_fails(store):
    first = await begin(store, 10)
    for page in ("one", "two"):
        await read(store, first, page, "a")
    run = await begin(store, 20)
    await fail(store, run, "one", "home")
    await read(store, run, "two", "")
    assert await end(store, run) == {}


@on_sqlite
async def test_a_record_that_a_reparse_recovered_is_new_to_the_next_run(store):
    await read(store, await begin(store, 10), "list", "a")
    await store.write("news", [article("b", 11)], MergeRule(reparsing=True))
    run = await begin(store, 20)
    await read(store, run, "list", "ab")
    assert await end(store, run) == {"b": "new"}


@on_sqlite
async def test_a_304_vouches_only_for_what_the_page_last_had(store):
    await read(store, await begin(store, 10), "list", "ab")
    await read(store, await begin(store, 20), "list", "a")
    run = await begin(store, 30)
    unchanged = Page("list", answered_at=moment(30), visited=run.id, unchanged=run.id)
    await store.put_pages("news", run.series, [replace(unchanged, records_unsure=run.id)])
    await note_answers(store, "news", run, {"list": "https://news.test/list"})
    seen = await everything(seen_by(store, "news", run, RecordFilter()))
    assert [(record.key, record.last_seen_at) for record in seen] == [("a", moment(30))]


@on_sqlite
async def test_a_secret_argument_parts_two_series_and_stays_out_of_the_store(store):
    one, two = await begin(store, 10, api_key="s3cret"), await begin(store, 20, api_key="other")
    assert one.series != two.series
    assert "s3cret" not in str(await store.list_notes("news", "fleet_run"))
