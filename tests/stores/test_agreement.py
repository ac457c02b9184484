"""The three stores answer alike after the same writes, which come late, twice and out of order."""

import asyncio
import json
import os
from contextlib import AsyncExitStack
from dataclasses import asdict, is_dataclass, replace
from datetime import UTC, date, datetime
from random import Random

import psycopg
import pytest

from crawler.stores import Record, RecordFilter, gone, runs
from crawler.stores.changes import changes, page_of_revisions, seen_by
from crawler.stores.export import row_of
from crawler.stores.history import Place, Sighting
from crawler.stores.items import Capture, refuse, to_record
from crawler.stores.merge import MergeRule
from crawler.stores.record import END
from crawler.stores.search import named, search
from crawler.stores.visits import Page, merged, pack_links, url_hash
from tests.support.databases import SCHEMAS, article, everything, moment, opened

SEEDS = range(int(os.environ.get("STORE_SEEDS", "3")))
MARCH = int(datetime(2025, 3, 1, tzinfo=UTC).timestamp())
ODD = ["a", "A", "a ", "1", "01", "$a", "a.b", "%_", "?", "'\"\\", "é", "\uffff", "😀", "x" * 500]
VALUES = [
    *(*ODD, "", None, True, 1, 1.0, 1e-7, 2**63 - 1, [], {}, [1, None], "\0", "\u212aelvin", "İz"),
    *({"bb": 1, "c": {"": 2, "a.b": 3}}, {"$ref": "a", "$id": 1}, {"$date": 0}),
]
PAGES = ["00", "01", "1e3", "ab"]
URLS = {page: f"https://a.test/{'long/' * 90}{page}" for page in PAGES}
DAYS = [None, "2025-02-28T23:59:59Z", "2025-03-01T00:00:00Z", "2025-03-02T00:00:00Z"]


def capture(random, at):
    page = random.choice(PAGES)
    return page, Capture(moment(at), URLS[page], job_id=random.choice([None, "1", "$a"]))


def record(random, run, at):
    page, source = capture(random, at)
    item = {random.choice(["a", "bb", "$c", "d.e", "_id"]): random.choice(VALUES) for _ in "12"}
    if random.random() < 0.8:
        item = {
            "schema_version": "article-v1",
            "id": random.choice(ODD),
            "url": URLS[page],
            "body": "The sea is late.",
            "title": random.choice(["Tide", "Ebb"]),
            "published_at": random.choice(DAYS),
            "section": random.choice([None, "a", "A", "$a"]),
        }
    made = to_record(item, source, SCHEMAS)
    made.sighting = Sighting(run, Place(page, random.choice(["", *PAGES]), random.randrange(3)))
    if made.kind and random.random() < 0.3:
        made.data = json.dumps(json.loads(made.data) | {"views": random.choice(VALUES[:9])})
        made.has_volatile = True
    return made


def visits(random, run, at):
    name, parent = random.sample(PAGES, 2)
    page = Page(name, random.choice(["", parent]), random.choice(["", "", parent]), visited=run.id)
    page.answered_at, page.url_hash = moment(at), url_hash(name)
    marks = ["records_unsure", "links_unsure", "not_found", "unchanged", "kept"]
    for mark in random.sample(marks, random.choice([0, 0, 1, 2])):
        setattr(page, mark, run.id)
    if random.random() < 0.6:
        page.read_at, page.links = moment(at), pack_links(random.sample(PAGES, random.randrange(3)))
    return [page, Page(parent, next_failed=run.id)][: random.choice([1, 1, 2])]


def write(random, run):
    """One write of a run, as a function of a store."""
    times = [run.id // 1000 - MARCH + random.randrange(3) for _ in range(random.randint(1, 6))]
    keys = random.sample(ODD, 4)
    records = [record(random, run, at) for at in times]
    pages = merged(page for at in times for page in visits(random, run, at))
    refused = (refuse("{}", random.choice(ODD), capture(random, at)[1], keys[0]) for at in times)
    entries = list({entry.id: entry for entry in refused}.values())
    notes = {key: random.choice(VALUES) for key in keys}
    rule = MergeRule(reparsing=random.random() < 0.1)
    return random.choice(
        [
            *[lambda store: store.write("s", records, rule)] * 5,
            *[lambda store: store.put_pages("s", run.series, pages)] * 4,
            *[lambda store: store.quarantine("s", entries)] * 2,
            lambda store: gone.note_answers(store, "s", run, URLS),
            lambda store: store.release("s", [entries[0].id]),
            lambda store: store.put_notes("s", "kind", notes),
            lambda store: store.delete_notes("s", "kind", keys),
        ]
    )


def plain(value):
    if isinstance(value, Record):
        # As text, since to Python 1, 1.0 and True are equal.
        fields = json.dumps(json.loads(value.data), sort_keys=True)
        return asdict(replace(value, data=fields))
    if is_dataclass(value):
        return [plain(getattr(value, name)) for name in value.__slots__]
    if isinstance(value, dict):
        return {key: plain(value[key]) for key in sorted(value, key=repr)}
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


def unordered(values):
    return sorted(map(plain, values), key=repr)


async def reads(store):
    """Every answer that the store has, by the name of its question."""
    records = await store.latest("s", END, 500)
    entries = await store.latest_quarantined("s", END, 500)
    names = [(*one.identity, number) for one in records for number in range(1, one.revision)]
    day, middle = date(2025, 3, 1), records[len(records) // 2]
    found = {
        "latest": [records, await store.latest("s", middle.position, 3), await store.count("s")],
        "export": unordered(row_of(one, SCHEMAS) for one in records),
        "known": sorted(await store.known("s", ODD)),
        "days": await store.daily_counts("s", date.min, day),
        "revisions": unordered(await store.revisions("s", records)),
        "versions": [
            unordered(await store.versions("s", names)),
            await store.fields_of("s", names),
        ],
        "one record": await page_of_revisions(store, "s", middle.identity),
        "after": await everything(store.records("s", RecordFilter(after=middle.identity))),
        "entries": [entries, unordered(await everything(store.quarantined("s")))],
        "older entries": [await store.latest_quarantined("s", e.position, 2) for e in entries[:3]],
        "entries from": unordered(await store.quarantined_from("s", URLS["00"])),
        "reasons": [await store.quarantine_reasons("s", limit) for limit in (1, 2, 3, 5)],
        "notes": [await store.get_notes("s", "kind", ODD), await store.list_notes("s", "kind")],
        "some notes": list(await store.list_notes("s", "kind", "A", "\uffff")),
        "next notes": list(await store.notes_after("s", "kind", "a", 3)),
        "runs": await runs.list_runs(store, "s"),
    }
    for wanted in (RecordFilter(day, day), RecordFilter(last=day, sections=("a", "$a"))):
        found[wanted] = unordered(await everything(store.records("s", wanted)))
    for text in (*ODD, URLS["01"], "kelvin", "İz", "1e-07", "true", "1.0"):
        steps = [step async for step, _ in search(store, "s", text)]
        found["search", text] = [one.key for step in steps for one in step]
        found["named", text] = unordered(await named(store, "s", text))
    for run in found["runs"]:
        about = "s", run.series, run.id
        found["changes", run.id] = unordered(await everything(changes(store, "s", run)))
        found["seen", run.id] = unordered(
            await everything(seen_by(store, "s", run, RecordFilter()))
        )
        found["pages", run.id] = unordered(await store.get_pages("s", run.series, PAGES))
        found["unread", run.id] = [
            unordered(await everything(store.unread_pages(*about))),
            sorted(await store.cut_listings(*about)),
            await store.count_failed(*about, PAGES),
            await store.count_unread(*about),
        ]
    return {name: plain(answer) for name, answer in found.items()}


async def live(store, seed):
    """What the store answered to each write, and to each read after each run."""
    random, past, answers = Random(seed), [], {}
    for number in range(1, 5):
        shop = {"shop": random.choice("aaab")}
        run = await runs.begin_run(store, "s", (MARCH + 10 * number) * 1000, "", shop)
        own = [write(random, run) for _ in range(20)]
        past += own
        arrivals = random.sample(own, 15) + random.sample(past, 10)
        random.shuffle(arrivals)
        answers["writes", number] = [await arrive(store) for arrive in arrivals]
        answers["end", number] = await runs.end_run(store, "s", run, random.random() < 0.8)
        if random.random() < 0.2:
            await store.forget_pages("s", run.series, run.previous)
        if number % 2 == 0:
            answers |= {(name, number): answer for name, answer in (await reads(store)).items()}
    return answers


def assert_same(expected, found, path):
    """Names the innermost part that differs."""
    if expected != found and type(expected) is type(found) is list:
        assert_same(dict(enumerate(expected)), dict(enumerate(found)), path)
    if expected != found and type(expected) is type(found) is dict:
        for name in filter(found.__contains__, expected):
            assert_same(expected[name], found[name], [*path, name])
    assert expected == found, path


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_stores_agree(seed, mongodb, postgresql, tmp_path, monkeypatch):
    monkeypatch.setattr(gone, "timestamp", lambda: moment(35))
    urls = f"sqlite:///{tmp_path}/records.db", mongodb.new_database(), postgresql.new_database()
    async with AsyncExitStack() as stack:
        stores = [await stack.enter_async_context(opened(url)) for url in urls]
        expected, *others = await asyncio.gather(*(live(store, seed) for store in stores))
    for kind, answers in zip(("mongodb", "postgresql"), others, strict=True):
        assert_same(expected, answers, [kind])


@pytest.mark.parametrize("store_url", ["mongodb"], indirect=True)
async def test_a_writer_that_stalled_leaves_a_later_writers_revision_alone(store, store_url):
    """Only MongoDB can be overtaken between its read and its write: the others hold a lock."""

    async def overtaken(*keys):
        del store.get
        found = await store.get(*keys)
        async with opened(store_url) as other:
            for later in (article(1, 2, job_id="j", title="Mended"), article(1, 3, title="Next")):
                await other.write("s", [later], MergeRule())
        return found

    await store.write("s", [article(1, 0, job_id="j", title="First")], MergeRule())
    store.get = overtaken
    await store.write("s", [article(1, 1, title="Stalled")], MergeRule())
    revisions = await page_of_revisions(store, "s", ("1", "article"))
    assert [one.as_dict()["title"] for one in revisions] == ["Next", "Mended"]


async def test_a_postgresql_of_another_language_searches_and_ranks_alike(postgresql):
    with psycopg.connect(postgresql.url(), autocommit=True) as db:
        db.execute("CREATE DATABASE turkish TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE tr")
    async with opened(postgresql.url("turkish")) as store:
        await store.write("s", [article(1, title="IRIS")], MergeRule())
        assert [len(step) async for step, _ in search(store, "s", "iris")] == [1]
        await store.quarantine("s", [refuse(why, why, Capture(moment(0)), None) for why in "aB"])
        assert await store.quarantine_reasons("s", 1) == (2, {"B": 1})
