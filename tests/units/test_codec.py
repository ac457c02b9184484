import enum
import random
import sys
from collections import ChainMap, Counter, OrderedDict, UserDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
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
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from crawler.frontier.jobs import Field
from crawler.scheduling.codec import Codec, CodecError, NeedsOtherCode, Unstorable
from tests.projects.local.ruled import Ruled

Point = namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = 1


class Want(enum.Flag):
    PRICE = 1
    STOCK = 2


class Text(str):
    pass


class Row(dict):
    pass


class Tally(defaultdict):
    pass


class Doubling(scrapy.Item):
    price = scrapy.Field()

    def __setitem__(self, name, value):
        super().__setitem__(name, value * 2)


class Waiting(scrapy.Request):
    def __init__(self, *args, wait=0, **options):
        super().__init__(*args, **options)
        self.wait = wait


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


LEAVES += ["cut \ud83d", Want.PRICE | Want.STOCK, Want(0)]
UNHASHABLE += [ChainMap({"a": 1}, {"a": 2}), defaultdict(None, a=1), bytearray(b"a"), Row(a=1)]


def with_note(value):
    object.__setattr__(value, "note", "beside its fields")
    return value


#: What the queue cannot give back as it is.
MISFITS = [
    *(with_note(one) for one in (Price(Decimal(1)), Row(), OrderedDict(), Counter(), Product())),
    *(Text("a"), Tally(list), UserDict(), defaultdict(lambda: 1), memoryview(b"a"), 1j),
    *(Doubling(price=1), namedtuple("Unnamed", "x")(1), msgpack.ExtType(1, b"\x90")),
    *(scrapy.Selector(text="a").css("b"), datetime(2024, 1, 1, fold=1)),
    time(1, tzinfo=ZoneInfo("Europe/London")),
    datetime(2024, 3, 31, 1, 30, tzinfo=ZoneInfo("Europe/London")),
    datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=1), "CET")),
]


def portrait(value):
    """All that a callback could tell two values apart by, other than identity."""
    if isinstance(value, set | frozenset):
        inside = sorted(repr(portrait(one)) for one in value)
    elif isinstance(value, dict):
        inside = [getattr(value, "default_factory", None), *map(portrait, value.items())]
    elif isinstance(value, list | tuple):
        inside = [portrait(one) for one in value]
    else:
        inside = repr(value)
    is_shared = isinstance(value, enum.Enum) or callable(value)
    return type(value), inside, None if is_shared else repr(getattr(value, "__dict__", None))


def random_value(chance, depth=0, misfits=()):
    kind = chance.randrange(9 if depth < 3 else 2)
    if kind < 2:
        return chance.choice([*LEAVES, *UNHASHABLE, *misfits])
    size = range(chance.randrange(4))
    if kind < 4:
        return (set, frozenset)[kind - 2](chance.choice(LEAVES) for _ in size)
    if kind < 6:
        return (list, tuple)[kind - 4](random_value(chance, depth + 1, misfits) for _ in size)
    pairs = {chance.choice(LEAVES): random_value(chance, depth + 1, misfits) for _ in size}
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
        assert portrait(back.meta["value"]) == portrait(value)
        for name in request.attributes:
            assert getattr(back, name) == getattr(request, name), name


def test_a_value_comes_back_the_same_or_is_refused():
    chance, refused = random.Random(0), 0
    for value in [*MISFITS, *(random_value(chance, misfits=MISFITS) for _ in range(2000))]:
        try:
            back = round_trip(scrapy.Request("https://example.com/", cb_kwargs={"value": value}))
        except Unstorable as why:
            refused += 1
            assert why.part == "cb_kwargs['value']"
        else:
            assert portrait(back.cb_kwargs["value"]) == portrait(value)
    assert 300 < refused < 1500


def test_a_subclass_is_stored_only_if_it_comes_back_whole():
    assert type(round_trip(Waiting("https://example.com/"))) is Waiting
    with pytest.raises(Unstorable, match="whose wait would not"):
        round_trip(Waiting("https://example.com/", wait=3))


def test_a_value_too_deep_to_read_is_not_written():
    value = ()
    for _ in range(150):
        value = (value,)
    with pytest.raises(Unstorable, match="too deeply"):
        round_trip(scrapy.Request("https://example.com/", meta={"value": value}))


def rule(pattern, callback="read", **options):
    return Rule(LinkExtractor(pattern), callback, **options)


def codec_with(*rules):
    methods = {name: lambda self, response: None for name in ("read", "other")}
    for name, method in methods.items():
        method.__name__ = name
    spider = type("Deployed", (CrawlSpider,), {"name": "ruled", "rules": rules, **methods})()
    return Codec(spider), spider


@pytest.mark.parametrize(
    ("deployed", "position"),
    [
        ([rule("/new/"), rule("/list/", None), rule("/item/")], 2),
        ([rule("/item/"), rule("/list/", None)], 0),
        ([rule("/new/", "other"), rule("/list/", None), rule("/items?/", follow=True)], 2),
        ([rule("/new/", None), rule("/list/", None), rule("/item/", "other")], 2),
        ([rule("/list/", None), rule("/new/", "other")], None),
    ],
    ids=["added", "swapped", "pattern edited", "callback renamed", "removed"],
)
def test_a_job_finds_its_rule_after_a_deploy(deployed, position):
    codec, spider = codec_with(rule("/list/", None), rule("/item/"))
    page = scrapy.http.HtmlResponse("http://a.test/", body=b'<a href="/item/1">on</a>')
    packed = codec.encode(*spider._requests_to_follow(page))
    if position is None:
        with pytest.raises(NeedsOtherCode, match="Put that Rule back"):
            codec_with(*deployed)[0].decode(packed)
    else:
        assert codec_with(*deployed)[0].decode(packed)[0].meta["rule"] == position


def test_a_crawl_spiders_job_of_release_0_1_finds_its_rule():
    packed = (
        b"\x84\x00\xb6http://a.test/review/1\x01\xa9_callback\x02\xa8_errback"
        b"\x07\x82\xa4rule\x01\xa9link_text\xa1r"
    )
    assert Codec(Ruled()).decode(packed)[0].meta == {"rule": 1, "link_text": "r"}
    assert codec_with(rule("/offer/"), *Ruled.rules)[0].decode(packed)[0].meta["rule"] == 2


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
