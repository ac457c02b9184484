import json

import msgpack
import pytest

from crawler.brokers import envelopes
from crawler.brokers.envelopes import BadRecord
from crawler.errors import FleetError
from crawler.frontier.jobs import NewJob, pack_payload
from crawler.policy.seeds import BadSeed
from tests.support.databases import SCHEMAS, article, loose


@pytest.mark.parametrize("record", [article(1, job_id="j"), loose({"name": "Zoë \u2028"})])
def test_a_record_comes_out_of_its_envelope_as_it_went_in(record):
    body = envelopes.record_message("news", record).body
    assert envelopes.read_record(body, SCHEMAS) == ("news", record)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"fleet_record": 2}, "Upgrade scrapy-fleet"),
        ({"fleet_record": True}, "fleet_record"),
        ({"spider": ""}, '"spider" must be text'),
        ({"source_url": ["a"]}, '"source_url" must be text'),
        ({"captured_at": "2025-03-01"}, "with a zone"),
        ({"captured_at": "0001-01-01T00:00:00+14:00"}, "with a zone"),
        ({"item": None}, '"item" must be an object'),
    ],
)
def test_a_wrong_envelope_says_what_is_wrong(change, reason):
    fields = json.loads(envelopes.record_message("news", article(1)).body) | change
    with pytest.raises(BadRecord, match=reason):
        envelopes.read_record(json.dumps(fields).encode(), SCHEMAS)


def test_a_spilled_job_keeps_everything_and_a_newer_one_stops_the_reader():
    job = NewJob(b"12345678", "a.test", b"\x80", "browser", -3, False, {"mark": "7"})
    assert envelopes.read_spilled(envelopes.spill_message(job, 2).body) == job
    with pytest.raises(FleetError, match="It was left there"):
        envelopes.read_spilled(msgpack.packb([2, "anything"]))
    with pytest.raises(BadSeed):
        envelopes.read_spilled(b"https://a.test/")


def test_only_the_same_spider_finds_the_job_in_a_seed():
    payload = pack_payload({0: "https://a.test/", 1: "parse_story"})
    seed = envelopes.job_as_seed("news", payload, url="https://a.test/")
    assert envelopes.job_in_seed(seed, "news").payload == payload
    assert envelopes.job_in_seed(seed, "pages") is None
    assert envelopes.job_in_seed(seed.replace(b"a.test/", b"b.test/"), "news") is None
    with pytest.raises(BadSeed, match="Upgrade"):
        envelopes.job_in_seed(seed.replace(b'"version": 1', b'"version": 2'), "news")
