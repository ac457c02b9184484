"""Evidence from a response to a file and back, without a crawl."""

import gzip
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import pytest
from scrapy import Request, Spider
from scrapy.http import HtmlResponse, Response
from scrapy.settings import Settings
from warcio.archiveiterator import ArchiveIterator

from crawler.errors import ConfigError, FleetError
from crawler.evidence.redact import EvidenceRedactor
from crawler.evidence.responses import to_archived, to_response
from crawler.evidence.storage import warc_storage
from crawler.evidence.warc import DamagedWarc, read_warc, write_warc
from crawler.scheduling.values import Values
from crawler.stores.capture import captured_at


class Shop(Spider):
    name = "shop"

    def parse_item(self, response, **kwargs):
        pass


SPIDER = Shop()


def exchange_of(response, request=None):
    return to_archived(
        request or Request(response.url), response, Values(SPIDER), EvidenceRedactor(), {}
    )


def test_a_response_comes_back_as_its_callback_saw_it_and_warcio_accepts_the_file(tmp_path):
    request = Request(
        "http://shop.test/thé?q=1",
        SPIDER.parse_item,
        method="POST",
        body=b"page=2",
        cb_kwargs={"span": (date(2025, 1, 2), None)},
        meta={"depth": 2, "live": object(), "fleet_screenshot": b"\x89PNG"},
    )
    headers = {"Transfer-Encoding": "chunked", "Link": ["a", "b\r\n\r\nc"], "X-Odd": b"\xff"}
    page = HtmlResponse(
        request.url, status=299, headers=headers, body="5\r\nthé", encoding="cp1252"
    )
    packed = Response("http://shop.test/a.gz", headers={"Content-Encoding": "gzip"}, body=b"\x1f\0")
    empty = Response("http://shop.test", status=503)
    content, offsets = write_warc([exchange_of(page, request), *map(exchange_of, (packed, empty))])

    first, second, third = read_warc(content, "file")
    back = to_response(first, SPIDER, first.url)
    assert (type(back), back.url, back.status, back.text) == (
        HtmlResponse,
        page.url,
        299,
        page.text,
    )
    assert (back.request.method, back.request.body) == ("POST", b"page=2")
    assert (back.request.callback, back.cb_kwargs) == (SPIDER.parse_item, request.cb_kwargs)
    assert (back.meta, first.screenshot) == ({"depth": 2}, b"\x89PNG")
    assert back.headers["X-Odd"].decode() == "ÿ"
    assert captured_at(back) == captured_at(page)
    assert (second.body, third.body, third.status) == (packed.body, b"", 503)

    (file := tmp_path / "e.warc.gz").write_bytes(content)
    warcio = [sys.executable, "-m", "warcio.cli"]
    checked = subprocess.run([*warcio, "check", "-v", file], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout.count("digest pass")) == (0, 11), checked.stdout
    assert gzip.decompress(content[offsets[2] :]).split(b"\r\n\r\n")[1].startswith(b"HTTP/1.1 503")


@pytest.mark.parametrize(
    "url", ["ftp://shop.test/a", "file:///a.html", "data:,a", "s3://shop/a", "http://shop.test/thé"]
)
def test_a_response_of_any_url_comes_back_and_spoils_no_other(url, tmp_path):
    responses = [Response(each, body=b"tea") for each in (url, "http://shop.test/")]
    content, _ = write_warc([*map(exchange_of, responses)])
    back = [(each.url, each.status, each.body) for each in read_warc(content, "file")]
    assert back == [(each.url, 200, b"tea") for each in responses]
    (file := tmp_path / "e.warc.gz").write_bytes(content)
    with file.open("rb") as stream:
        for record in ArchiveIterator(stream, check_digests="raise"):
            record.raw_stream.read()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (b"Content-Disposition", 'attachment; filename="thé.csv"'.encode()),
        (b"Location", "/voilà".encode()),
        (b"X-Odd", "é; a=b".encode()),
        ("X-é".encode(), b"1"),
    ],
)
def test_a_header_in_utf_8_comes_back_as_it_was(name, value):
    response = Response("http://shop.test/", headers={name: value})
    [exchange] = read_warc(write_warc([exchange_of(response)])[0], "file")
    assert to_response(exchange, SPIDER, exchange.url).headers[name] == value


@pytest.mark.parametrize("keep", [0, 0.1, 0.4, 0.7, 0.95])
def test_a_file_that_was_cut_short_is_called_damaged(keep):
    content, _ = write_warc([exchange_of(Response("http://shop.test/", body=b"x" * 500))])
    with pytest.raises(DamagedWarc):
        list(read_warc(content[: int(len(content) * keep)], "file"))


def test_evidence_of_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("crawler.evidence.warc.FORMAT", 99)
        content, _ = write_warc([exchange_of(Response("http://shop.test/"))])
    with pytest.raises(FleetError, match="has format 99"):
        list(read_warc(content, "file"))


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_only_this_spiders_expired_files_are_deleted(place, request, tmp_path):
    settings = {"FLEET_EVIDENCE_STORE": str(tmp_path), "FLEET_EVIDENCE_RETENTION": "2d"}
    if place == "s3":
        minio = request.getfixturevalue("minio")
        settings |= minio.settings | {"FLEET_EVIDENCE_STORE": "s3://evidence/expiry/"}

    def put(name):
        if place == "s3":
            minio.client().put_object(Bucket="evidence", Key=f"expiry/{name}", Body=b"kept")
        else:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(b"kept")

    def aged(days):
        return f"{datetime.now(UTC) - timedelta(days):%Y-%m-%d/%H%M%S.%f}-0badcafe.warc.gz"

    old, young = aged(2.1), aged(1.9)
    for name in (old, f"{old}.partial", young, "2001-01-01/mine.warc.gz"):
        put(f"shop/{name}")
    put(f"shop2/{old}")
    storage, other = (warc_storage(Settings(settings), name) for name in ("shop", "shop2"))
    fresh = storage.add(b"new").removeprefix(f"{storage.location}/")
    assert storage.names() == [young, fresh]
    assert storage.expire() == 2
    # Reparse passes over a file that expired after it was listed, and stops at other errors.
    with pytest.raises(FileNotFoundError):
        storage.read(old)
    assert (
        storage.read(young) == storage.read("2001-01-01/mine.warc.gz") == other.read(old) == b"kept"
    )


def test_evidence_expires_on_a_server_that_refuses_to_delete_in_bulk(minio):
    key = "single/shop/2001-01-01/000000.000000-0badcafe.warc.gz"
    minio.client().put_object(Bucket="evidence", Key=key, Body=b"old")
    settings = Settings(minio.settings | {"FLEET_EVIDENCE_STORE": "s3://evidence/single"})
    storage = warc_storage(settings, "shop")

    def without_checksum(request, **_):
        """How the request looks to a server that knows only the MD5 that boto3 once sent."""
        for name in ("Content-MD5", "x-amz-checksum-crc32", "x-amz-sdk-checksum-algorithm"):
            del request.headers[name]

    storage._client.meta.events.register("before-sign.s3.DeleteObjects", without_checksum)
    assert storage.expire() == 1
    assert minio.client().list_objects_v2(Bucket="evidence", Prefix="single/")["KeyCount"] == 0


@pytest.mark.parametrize("place", ["gs://bucket", "s3://", "s3://key:secret@bucket/x"])
def test_a_bad_evidence_store_is_explained(place):
    with pytest.raises(ConfigError, match="Set it to a folder or to s3://") as raised:
        warc_storage(Settings({"FLEET_EVIDENCE_STORE": place}), "shop")
    assert "secret@" not in str(raised.value)


def test_evidence_leaves_the_last_of_a_disk_to_the_records(tmp_path, monkeypatch):
    monkeypatch.setattr("crawler.evidence.storage._SPARE_BYTES", 2**62)
    storage = warc_storage(Settings({"FLEET_DIR": tmp_path}), "shop")
    with pytest.raises(OSError, match="of the disk is free"):
        storage.add(b"x")
    assert storage.names() == []
