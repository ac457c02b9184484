from datetime import UTC, date, datetime, timedelta

import pytest
from scrapy.settings import Settings

from crawler.errors import ConfigError, FleetError
from crawler.stores.urls import build_stores
from spiders.bbc import plan
from spiders.bbc.ledger import Ledger
from spiders.bbc.plan import Gap
from spiders.bbc.scope import Scope, Threshold, read_scope, with_settings
from spiders.bbc.sections import holds
from spiders.extract.listing import Entry


def march(day):
    return date(2024, 3, day)


TODAY = march(20)


@pytest.mark.parametrize(
    ("given", "start", "end"),
    [
        ({}, 19, 20),
        ({"start": "-7d"}, 13, 20),
        ({"start": "-2w", "end": "Yesterday"}, 6, 19),
        ({"end": "2024-03-05"}, 4, 5),
        ({"start": " 2024/3/1 ", "end": "20240302"}, 1, 2),
        ({"start": "1 March 2024", "end": "2024-03-02T23:30:00-02:00"}, 1, 3),
        ({"start": "13/03/2024"}, 13, 20),
    ],
)
def test_dates_are_read_as_people_write_them(given, start, end):
    scope = read_scope(given, TODAY)
    assert (scope.start, scope.end) == (march(start), march(end))
    assert read_scope(scope.as_arguments(), march(30)) == scope


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(({"start": bad}, "START_DATE") for bad in ("2024-13-01", "2024-02-30", "2024-03", "7d")),
        *(({"end": bad}, "END_DATE") for bad in ("01/02/2024", "soon", "-99999999999d", "2024")),
        ({"start": "2024-03-09", "end": "2024-03-08"}, "after END_DATE"),
        ({"start": "2024-03-21", "end": "2024-03-22"}, "to today"),
        ({"start": "1990-01-01"}, "when the site began"),
        ({"sections": "news,helth"}, "Did you mean news/health"),
        ({"threshold": "-3"}, "such as 120"),
        ({"site": "ftp://example.org"}, "Give an address"),
    ],
)
def test_a_bad_argument_is_named(given, message):
    with pytest.raises(ConfigError, match=message):
        read_scope(given, TODAY)


def test_an_argument_wins_over_its_setting():
    settings = Settings({"START_DATE": "-9d", "CURRENT_DATE": march(19)})
    assert with_settings({"start": "-2d"}, settings) == {"start": "-2d", "end": "2024-03-19"}


def test_sections_are_paths_on_the_site():
    chosen = read_scope({"sections": "Sport, US & Canada,/news/uk/"}, TODAY).sections
    assert chosen == ("news/uk", "news/world/us_and_canada", "sport")
    assert holds("news/world", "news/world/europe", "Europe")
    assert holds("news/health", "news", "Health")
    assert holds("news/world", "news", "Europe")
    assert not holds("news/wales", "sport/wales", "Wales")


def test_a_day_is_work_when_it_is_empty_unfinished_or_thin_for_its_weekday():
    counts = {(march(day), "news"): n for day, n in {12: 90, 13: 49, 14: 50, 16: 9}.items()}
    for weeks, usual in ((1, 100), (2, 100), (3, 900)):
        counts |= {(march(day) - timedelta(weeks=weeks), "news"): usual for day in (13, 14)}
    finished = {(march(day), "news") for day in (11, 13, 14, 16)}

    def reasons(**scope):
        rows = plan.assess(Scope(march(11), march(16), **scope), counts, finished, TODAY)
        return [row.reason for row in rows]

    empty = "no_records"
    assert reasons() == [empty, "unfinished", "below_threshold", None, empty, None]
    assert reasons(threshold=Threshold(10, relative=False))[2::3] == [None, "below_threshold"]
    assert reasons(sections=("news", "sport"))[6:8] == [None, empty]


@pytest.mark.parametrize(
    ("span", "newest", "archive"),
    [((19, 20), 20, None), ((10, 20), 20, (10, 18)), ((1, 2), 20, (1, 2)), ((19, 20), 5, (19, 20))],
)
def test_the_archive_is_for_days_that_the_recent_sitemaps_cannot_cover(span, newest, archive):
    expected = archive and tuple(map(march, archive))
    assert plan.archive_span(tuple(map(march, span)), march(newest)) == expected


def entry(key, day):
    return Entry(f"https://www.bbc.com/news/{key}", datetime(2024, 3, day, tzinfo=UTC))


def test_candidates_come_from_a_little_past_the_window():
    entries = [entry(55000000 + day, day) for day in (4, 5, 9, 10)]
    assert plan.split_by_date(entries, (march(5), march(6))) == (entries[1:3], entries[3:])


def test_among_many_late_entries_only_those_unlike_the_rest_are_worth_a_request():
    numbered = [entry(55000000 + n, 20) for n in range(100)]
    coded = [entry(f"articles/c{n}o", 20) for n in range(100)]
    assert plan.odd_ones_out(numbered[:5]) == numbered[:5]
    assert plan.odd_ones_out([*numbered, entry(32000000, 20)]) == [entry(32000000, 20)]
    assert plan.odd_ones_out([*coded, numbered[0]]) == numbered[:1]
    late = [entry(55000050, 20), entry(56000000, 20)]
    assert plan.numbered_among(late, numbered) == late[:1]


@pytest.mark.parametrize(
    ("gaps", "dead", "finished"),
    [
        ([], 0, [17, 18, 19]),
        ([], 1, []),
        ([Gap((march(18), march(18)), dead_letter=True)], 1, [17, 19]),
        ([Gap((march(18), march(19)), dead_letter=False)], 0, [17]),
        ([Gap((march(18), march(18)), dead_letter=False)], 1, []),
    ],
)
def test_a_day_is_finished_if_it_was_over_and_nothing_of_it_failed(gaps, dead, finished):
    slots = [(march(day), "news") for day in range(17, 21)]
    assert [day.day for day, _ in plan.finished_slots(slots, TODAY, gaps, dead)] == finished


@pytest.fixture
async def store(tmp_path):
    [store] = build_stores(Settings({"FLEET_DIR": str(tmp_path)}))
    await store.open()
    yield store
    await store.close()


async def test_the_plan_of_a_run_that_never_closed_is_not_credited_to_the_next(store):
    reset, next_run = (Ledger(store, "bbc_news", "bbc_news", run) for run in (1, 2))
    await reset.begin([(march(1), "news")])
    await reset.open_run([(march(1), "news")], TODAY)
    await next_run.close_run(dead=0)
    notes = await store.list_notes("bbc_news", "day")
    assert notes == {"2024-03-01 news": {"format": 1, "finished": False}}


async def test_a_remembered_candidate_is_due_only_in_its_own_window(store):
    ledger = Ledger(store, "bbc_news", "bbc_news")
    await ledger.note_excluded("old", march(1), "news/health", "Health")
    await ledger.note_skipped("index", "index_page")
    await ledger.note_missing("missing")
    long_ago = {"format": 1, "missing_at": "2024-03-01T00:00:00+00:00"}
    await store.put_notes("bbc_news", "candidate", {"back": long_ago})
    keys = ["old", "index", "missing", "back", "new"]
    assert await ledger.lacking(keys, Scope(march(2), march(3))) == ({"new", "back"}, set())
    assert await ledger.lacking(keys, Scope(march(1), march(3))) == ({"new", "back"}, {"old"})


async def test_notes_of_a_newer_format_are_refused(store):
    await store.put_notes("bbc_news", "day", {"2024-03-01 news": {"format": 2}})
    with pytest.raises(FleetError, match="Upgrade"):
        await Ledger(store, "bbc_news", "bbc_news").coverage(Scope(march(1), march(1)), TODAY)
