import enum
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgpack
import pytest
import scrapy
from scrapy.http import FormRequest, JsonRequest
from scrapy.link import Link

from crawler.frontier.jobs import Field
from crawler.scheduling.codec import Codec, CodecError

Point = namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = 1


class Product(scrapy.Item):
    name = scrapy.Field()


@dataclass(frozen=True)
class Price:
    amount: Decimal


@attrs.define
class Shop:
    name: str


class Spider(scrapy.Spider):
    name = "codec"

    def page(self, response):
        pass

    def _hidden(self, response):
        pass

    alias = _hidden


SPIDER = Spider()
LEAVES = [
    *(None, True, -1, 2**70, 1.5, "é\0", b"\xff", Decimal("1.10"), UUID(int=7), Path("a/b")),
    *(date(2024, 2, 29), time(1, 2), timedelta(-1, 2, 3), range(3), Colour.RED, Point(1, 2)),
    *(datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC), Price(Decimal(3)), SPIDER.page),
    datetime(2024, 7, 1, tzinfo=ZoneInfo("Europe/London")),
]
UNHASHABLE = [Product(name=("a",)), Shop("x"), Link("http://a/"), Counter("aab"), deque([1], 4)]


def random_value(chance, depth=0):
    kind = chance.randrange(9 if depth < 3 else 2)
    if kind < 2:
        return chance.choice(LEAVES + UNHASHABLE)
    size = range(chance.randrange(4))
    if kind < 4:
        return (set, frozenset)[kind - 2](chance.choice(LEAVES) for _ in size)
    if kind < 6:
        return (list, tuple)[kind - 4](random_value(chance, depth + 1) for _ in size)
    pairs = {chance.choice(LEAVES): random_value(chance, depth + 1) for _ in size}
    return (pairs, OrderedDict(pairs), defaultdict(list, pairs))[kind - 6]


def round_trip(request):
    return Codec(SPIDER).decode(Codec(SPIDER).encode(request), request.priority)[0]


@pytest.mark.parametrize("seed", range(3))
def test_any_request_comes_back_as_it_went(seed):
    chance = random.Random(seed)
    for _ in range(300):
        value = random_value(chance)
        request = chance.choice([scrapy.Request, FormRequest, JsonRequest])(
            f"https://example.com/{chance.choice(['', 'é', 'a?b=1#c'])}",
            callback=chance.choice([None, SPIDER.page, SPIDER.alias]),
            errback=chance.choice([None, SPIDER.page]),
            method=chance.choice(["GET", "POST"]),
            headers=chance.choice([{}, {"Referer": "https://example.org/é", "X": ["1", "2"]}]),
            body=chance.choice([None, b"\0\xff"]),
            cookies=chance.choice([None, {"a": "1"}, [{"name": "a", "value": "1"}]]),
            meta={"depth": 3, "value": value},
            cb_kwargs={"value": value},
            encoding=chance.choice(["utf-8", "cp1252"]),
            priority=chance.randint(-5, 5),
            dont_filter=chance.random() < 0.5,
            flags=chance.choice([None, ["flag"]]),
        )
        back = round_trip(request)
        assert type(back) is type(request)
        assert type(back.meta["value"]) is type(value)
        for name in request.attributes:
            assert getattr(back, name) == getattr(request, name), name


def test_a_plain_request_costs_little_more_than_its_url():
    url = "https://example.com/news/articles/abc"
    assert len(Codec(SPIDER).encode(scrapy.Request(url))) <= len(url) + 4


def looped():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("options", "culprit"),
    [
        ({"callback": lambda response: None}, "callback holds"),
        ({"errback": Spider().page}, "errback holds"),
        ({"meta": {"ok": 1, "file": sys.stdout}}, r"meta\['file'\]"),
        ({"cb_kwargs": {"loop": looped()}}, r"cb_kwargs\['loop'\]"),
    ],
)
def test_what_cannot_be_stored_is_named(options, culprit):
    with pytest.raises(CodecError, match=culprit):
        Codec(SPIDER).encode(scrapy.Request("https://example.com/", **options))


@pytest.mark.parametrize(
    "fields",
    [
        {Field.CLASS: "this:Request", Field.EXTRA: {}},
        {Field.CLASS: "pathlib:Path", Field.EXTRA: {}},
        {Field.CALLBACK: "__init__"},
        {Field.META: {"x": msgpack.ExtType(32, msgpack.packb(["pathlib:Path", {}]))}},
        {Field.META: {"x": msgpack.ExtType(99, msgpack.packb(1))}},
    ],
)
def test_reading_imports_nothing_and_builds_only_data(fields):
    with pytest.raises(CodecError):
        Codec(SPIDER).decode(msgpack.packb({Field.URL: "https://example.com/", **fields}))
    assert "this" not in sys.modules


def test_damaged_bytes_are_a_codec_error_or_a_request():
    chance, codec = random.Random(1), Codec(SPIDER)
    whole = codec.encode(scrapy.Request("https://example.com/", meta={"v": LEAVES}))
    refused = 0
    for _ in range(1000):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        try:
            assert isinstance(codec.decode(bytes(damaged))[0], scrapy.Request)
        except CodecError:
            refused += 1
    assert refused > 100
