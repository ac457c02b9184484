import copy
import json
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import jsonschema
import pytest
import scrapy
from scrapy.settings import Settings

from crawler.errors import ConfigError
from crawler.stores import Quarantined, Record
from crawler.stores.items import Capture, to_record
from crawler.stores.schema import Schema, load_schemas
from examples.product_spider import PRODUCT
from tests.support.databases import article, loose, moment

TEA = {"sku": "T1", "name": "Tea", "price": Decimal("3.10"), "currency": "GBP", "unit": "kg"}
LATER_DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def record_of(item, schema=PRODUCT, name="product-v1"):
    schemas = load_schemas(Settings({"FLEET_SCHEMAS": {name: schema}}))
    return to_record(item, Capture(moment(0), schema_version=name), schemas)


@pytest.mark.parametrize("draft", [{}, LATER_DRAFT])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"price": 3.1}, "price: 3.1 is not of type 'string'"),
        ({"price": "3,10"}, "price: '3,10' is not an exact decimal"),
        ({"price": Decimal("NaN")}, "price: 'NaN' is not an exact decimal"),
        ({"currency": "£"}, "currency: '£' is not an ISO 4217 code"),
        ({"unit": "kilos"}, "unit: 'kilos' is not a known unit"),
        ({"name": "Just a moment..."}, "name: 'Just a moment...' is not real text"),
        ({"sku": None, "in_stock": -1}, "sku: None is not of type 'string'; in_stock: -1 is less"),
        ({"schema_version": "product-v9"}, "'product-v9' is not registered"),
        ({"name": object()}, "name: type object cannot be stored"),
    ],
)
def test_an_invalid_item_is_refused_with_its_reason(change, reason, draft):
    entry = record_of(TEA | change, PRODUCT | draft)
    assert reason in entry.reason
    assert "currency" in entry.as_dict()["item"]


@pytest.mark.parametrize(
    ("fields", "valid"),
    [
        ({"title": "Access denied to flood victims"}, True),
        ({"title": "None of the above"}, True),
        ({"body": "The banner said: please enable JavaScript to continue. Nobody did."}, True),
        ({"published_at": "2025-01-02T03:04:05+00:00"}, True),
        ({"published_at": datetime(2025, 1, 2, tzinfo=timezone(timedelta(hours=2)))}, True),
        ({"title": " \n"}, False),
        ({"title": "Attention Required! | Cloudflare"}, False),
        ({"title": "{{ article.title }}"}, False),
        ({"body": "Enable JavaScript and cookies to continue"}, False),
        ({"published_at": "2025-01-02T03:04:05+02:00"}, False),
        ({"published_at": datetime(2025, 1, 2)}, False),
        ({"published_at": "2025-02-30T00:00:00Z"}, False),
        ({"url": "/news/1"}, False),
    ],
)
def test_an_article_is_checked_for_meaning(fields, valid):
    assert isinstance(article(1, **fields), Record if valid else Quarantined)


def test_every_kind_of_item_gives_the_same_record_and_is_left_as_it_was():
    @dataclass
    class Plain:
        b: tuple
        a: dict

    class Classic(scrapy.Item):
        a = scrapy.Field()
        b = scrapy.Field()

    inner = {1: date(2025, 1, 2), "s": {"y", "x"}, "raw": b"\xff", "n": float("nan")}
    items = [{"a": inner, "b": [Decimal("1.50")]}]
    items += [Plain((Decimal("1.50"),), inner), Classic(items[0])]
    before = copy.deepcopy(items)
    records = [loose(item) for item in items]
    assert items == before
    assert len({record.key for record in records}) == 1
    assert json.loads(records[0].data) == {
        "a": {"1": "2025-01-02", "s": ["x", "y"], "raw": "data:;base64,/w==", "n": None},
        "b": ["1.50"],
    }


def test_the_content_hash_is_the_sha256_of_sorted_compact_json():
    # printf '{"a":"é","b":1}' | sha256sum
    assert (
        loose({"b": 1, "a": "é"}).content_hash
        == "aa58fba8483623bed37c1b02edfccbdd9a53123837c20bfa4cb4049993a2872e"
    )


def test_an_item_that_contains_itself_is_quarantined():
    item = {"name": "loop"}
    item["self"] = item
    assert "contains itself" in loose(item).reason


def test_volatile_fields_are_stored_but_not_hashed():
    few, many = record_of(TEA | {"in_stock": 1}), record_of(TEA | {"in_stock": 9})
    assert few.content_hash == many.content_hash != record_of(TEA | {"unit": "g"}).content_hash
    assert (few.as_dict()["in_stock"], few.as_dict()["price"]) == (1, "3.10")


def test_versions_of_a_schema_share_records_and_other_schemas_do_not():
    first, second, other = (record_of(TEA, name=n) for n in ("tea-v1", "tea-v2", "review-v1"))
    assert first.identity == second.identity != other.identity


def test_a_key_may_have_several_fields_but_not_be_empty():
    schema = {"x-key": ["shop", "sku"]}
    assert record_of({"shop": "a", "sku": 1}, schema).key == '["a",1]'
    assert record_of({"name": "x"}, schema).reason == "shop, sku: the key is empty"


def test_a_field_named_like_provenance_is_not_lost():
    row = loose({"revision": "r7", "source_url": "https://shop.test/"}).as_dict()
    assert (row["revision"], row["item_revision"]) == (1, "r7")
    assert "item_source_url" not in row


def test_keywords_of_a_later_draft_are_enforced():
    schema = LATER_DRAFT | {"dependentRequired": {"price": ["tax"]}}
    assert "'tax' is a dependency" in record_of(TEA, schema).reason


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_can_be_a_file(tmp_path, encoding):
    (tmp_path / "product.json").write_text(json.dumps(PRODUCT), encoding)
    assert record_of(TEA, str(tmp_path / "product.json")).key == "T1"


def test_a_schema_file_that_is_not_json_is_refused_with_its_line(tmp_path):
    (tmp_path / "product.json").write_text('{\n// Teas\n"type": "object"}')
    with pytest.raises(ConfigError, match="line 2, column 1 is not JSON"):
        record_of(TEA, str(tmp_path / "product.json"))


@pytest.mark.parametrize(("name", "warns"), [("th\u00e9", False), ("the\u0301", True)])
def test_a_schema_with_split_accents_gets_a_warning(name, warns, caplog):
    record_of(TEA, {"properties": {"name": {"enum": [name]}}})
    assert ("'the\\u0301', whose accents" in caplog.text) is warns


def test_split_accents_are_named_where_they_break_a_schema(caplog):
    with pytest.raises(ConfigError, match="not under properties"):
        record_of(TEA, {"x-key": "the\u0301", "properties": {"th\u00e9": {}}})
    assert "whose accents" in caplog.text


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        ("missing.json", "No such file"),
        ([1], "a JSON object"),
        ({"type": "objekt"}, "objekt"),
        ({"$schema": "draft-7"}, "no known draft"),
        (PRODUCT | {"x-key": "id"}, "'id', which is not under properties"),
        (PRODUCT | {"x-volatile": "sku"}, "in both"),
        (PRODUCT | {"x-keys": "sku"}, "x-keys"),
        ({"properties": {"price": {"format": "decimel"}}}, "'decimel' is unknown"),
        ({"properties": {"price": {"$ref": "money.json"}}}, "leaves the schema"),
        ({"properties": {"price": {"$id": "money.json"}}}, "inside the schema"),
        ({"properties": {"price": {"$ref": "#/definitions/money"}}}, "points to nothing"),
        (LATER_DRAFT | {"properties": {"sku": {"pattern": "("}}}, "regex"),
        ({"dependentRequired": {"price": ["tax"]}}, r"dependentRequired.*\$schema"),
    ],
)
def test_a_mistake_in_a_schema_is_found_before_any_item(schema, complaint):
    with pytest.raises(ConfigError, match=f"'product-v1'.*{complaint}"):
        record_of(TEA, schema)


def test_the_formats_that_are_checked_do_not_depend_on_other_packages(monkeypatch):
    # As jsonschema does on import, for each of its optional packages that it finds.
    for name in ("hostname", "color"):
        monkeypatch.setitem(jsonschema.FormatChecker.checkers, name, (lambda value: False, ()))
    fields = {"host": {"format": "hostname"}, "day": {"format": "date"}}
    schema = Schema("a-v1", LATER_DRAFT | {"properties": fields})
    assert schema.problem({"host": "shop.example", "day": "2025-01-31"}) is None
    assert schema.problem({"day": "Friday"}).startswith("day: ")
    with pytest.raises(ValueError, match="'color' is unknown"):
        Schema("a-v1", {"properties": {"paint": {"format": "color"}}}).check()


def test_a_schema_with_a_no_break_space_gets_a_warning(caplog):
    load_schemas(Settings({"FLEET_SCHEMAS": {"shop": {"enum": ["north\xa0end"]}}}))
    assert "'north\\xa0end', with a no-break space" in caplog.text


@pytest.mark.parametrize("limit", ["NaN", "Infinity"])
def test_a_limit_that_is_no_number_is_refused_at_the_start(limit, tmp_path):
    (tmp_path / "shop.json").write_text(f'{{"properties": {{"stock": {{"maximum": {limit}}}}}}}')
    with pytest.raises(ConfigError, match=r"maximum is (nan|inf); for no limit"):
        load_schemas(Settings({"FLEET_SCHEMAS": {"shop": tmp_path / "shop.json"}}))
