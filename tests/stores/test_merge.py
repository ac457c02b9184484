import itertools
from dataclasses import replace

import pytest

from crawler.stores.merge import MergeRule, merge, plan
from tests.support.databases import article, moment

URL = "https://news.test/1?a=1&b=2"
STORED = replace(article(1, 10, title="Old", job_id="j", source_url=URL), last_seen_at=moment(20))


@pytest.mark.parametrize(
    ("capture", "outcome", "title", "revision", "last_seen"),
    [
        (article(1, 30, title="Old"), "unchanged", "Old", 1, 30),
        (article(1, 5, title="Old"), "unchanged", "Old", 1, 20),
        (article(1, 30, title="New"), "changed", "New", 2, 30),
        (article(1, 15, title="New"), "outdated", "Old", 1, 20),
        (article(1, 30, title="New", job_id="j", source_url=URL), "changed", "New", 1, 30),
        (
            article(1, 30, title="New", job_id="j", source_url="https://news.test/1?b=2&a=1#top"),
            *("changed", "New", 1, 30),
        ),
        (article(1, 30, title="New", job_id="j"), "changed", "New", 2, 30),
        (article(1, 30, title="New", job_id="k", source_url=URL), "changed", "New", 2, 30),
        (article(1, 99, title="New", job_id="j", source_url=URL), "changed", "New", 2, 99),
        (replace(article(1, 30, title="Old"), schema_version="v2"), "changed", "Old", 2, 30),
    ],
)
def test_the_merge_rule(capture, outcome, title, revision, last_seen):
    got, merged = merge(STORED, capture, MergeRule(job_id_seconds=60))
    assert (got, merged.as_dict()["title"], merged.revision) == (outcome, title, revision)
    assert merged.last_seen_at == moment(last_seen)


@pytest.mark.parametrize(("at", "outcome"), [(9, "outdated"), (10, "changed"), (15, "changed")])
def test_a_reparse_repairs_a_record_unless_its_content_is_of_a_later_capture(at, outcome):
    capture = article(1, at, title="Fixed", job_id="j", source_url=URL)
    got, merged = merge(STORED, capture, MergeRule(reparsing=True))
    assert (got, merged.revision) == (outcome, 2 if outcome == "changed" else 1)
    assert merged.last_seen_at == moment(20)


def test_the_newest_capture_wins_in_any_order_of_delivery():
    captures = [article(1, at, title=title) for at, title in enumerate("ABACB")]
    for order in itertools.permutations(captures):
        [record] = plan([], order, MergeRule()).inserted
        assert (record.as_dict()["title"], record.last_seen_at) == ("B", moment(4))
