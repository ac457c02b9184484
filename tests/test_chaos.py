"""A short run of benchmarks/chaos."""

import pytest

from benchmarks.chaos.run import compare, run


@pytest.mark.cold
def test_every_page_is_stored_once_whatever_fails(tmp_path):
    result = run(tmp_path, seed=1, pages=800, faults=9, workers=2)
    assert result["problems"] == []
    assert result["records"] == 800
    assert len(result["faults"]) == 9


def test_the_comparison_finds_each_kind_of_difference():
    truth = {"a": "A", "b": "B", "c": "C", "d": "D"}
    stored = [("a", "A"), ("b", "B"), ("b", "B"), ("c", "Status 503"), ("e", None)]
    records = [{"url": url, "title": title} for url, title in stored]
    assert compare(truth, records) == {"lost": ["d"], "twice": ["b"], "wrong": ["c", "e"]}
