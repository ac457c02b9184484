"""The limits of docs/limits.md, at their real sizes. Those of a response are in tests/spiders."""

import gzip
import io
import json
import resource
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from scrapy import Request, Spider

from crawler.cli.seed_files import read_seeds
from crawler.errors import ConfigError
from crawler.scheduling.codec import Codec, CodecError
from crawler.stores.base import refuse_size
from spiders.extract.listing import UnreadableListing, read_listing
from tests.spiders.test_endless_web import MIB, gzip_of_blanks
from tests.support import crawls
from tests.support.databases import loose
from tests.support.fleet import clean_environment
from tests.support.servers import free_port

URL = "https://example.com/a"


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def problems(content):
    return [entry.problem for entry in read_seeds(io.BytesIO(content), "auto", set())]


def seed_files():
    fits, too_long = (f"{URL}{'x' * size}\n".encode() for size in (MIB - 100, MIB))
    for header in (b"", b"url,note\n"):
        first, second, third = problems(header + fits + too_long + fits)
        assert not first and "limit" in second and not third
    assert "not valid JSON" in problems(b'{"url": "x", "meta": ' + b"[" * 900_000)[0]
    for content, words in [
        (gzip_of_blanks(4096), "over 64 MiB"),
        (gzip.compress(b"[\n" + (b'"' + b"x" * MIB + b'",\n') * 65, 1), "JSON Lines"),
        (b"[" * 900_000, "not valid JSON"),
        (b'url,note\n"x' + b"\n" * 2 * MIB, "never closed"),
    ]:
        with pytest.raises(ConfigError, match=words):
            problems(content)
    # Each would take hours if its cost grew with the square of its length.
    for filler in ' ,"#':
        assert len(problems(f"{URL}{filler * 900_000}x\n".encode())) == 1


def jobs():
    codec = Codec(Spider("limits"))
    fits = Request(URL, method="POST", body=b"x" * 15 * MIB, meta={"deep": nested(200)})
    back, _ = codec.decode(codec.encode(fits))
    assert (back.body, back.meta) == (fits.body, fits.meta)
    with pytest.raises(CodecError, match="16,777,216"):
        codec.encode(fits.replace(body=b"x" * 16 * MIB))
    with pytest.raises(CodecError, match=r"meta\['deep'\]"):
        codec.encode(Request(URL, meta={"deep": nested(100_000)}))


def sitemaps():
    for body, words in [
        (gzip_of_blanks(4096), "larger than 64 MB"),
        (f"{URL}\n".encode() * 500_001, "500,000 entries"),
        (b"<urlset><url>" + b"x" * 4_000_000 + b"</url></urlset>", "4,000,000 characters"),
    ]:
        with pytest.raises(UnreadableListing, match=words):
            read_listing(body, URL)
    for filler in ("<url ", "<a>", "<!--", "&", " "):
        body = f"<urlset><url><loc>{URL}</loc></url><url>{filler * 500_000}</url>"
        assert [entry.url for entry in read_listing(body.encode(), URL).pages] == [URL]


def records():
    assert refuse_size(loose({"text": "x" * (15 * MIB - 1000), "deep": nested(64)})) is None
    assert "15,728,640" in refuse_size(loose({"text": "é" * 8 * MIB})).reason
    for depth in (65, 100_000):
        assert "more than 64 deep" in loose({"deep": nested(depth)}).reason


def test_what_is_past_a_limit_is_refused_within_a_gigabyte_and_two_minutes_of_cpu():
    command = [sys.executable, "-m", "tests.release.test_limits"]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.split() == ["seed_files", "jobs", "sitemaps", "records"]


def test_a_pushed_seed_past_a_limit_is_a_dead_letter_and_the_worker_goes_on(
    fleet, site, redis_server
):
    site.build(3, branches=0)
    # The shallowest is still a job. Its dead letter must be fit to show.
    site.script("/deep", 403)
    deep = [
        f'{{"url": "{site.url("/deep")}", "meta": {{"a": {"[" * depth}{"]" * depth}}}}}'
        for depth in (500, 1100, 100_000)
    ]
    fits = json.dumps({"url": site.page_url(1), "meta": {"a": nested(200), "b": "x" * 1_000_000}})
    seeds = [fits, site.url("/" + "x" * MIB), *deep, site.page_url(2)]
    redis_server.client().rpush("walk:start_urls", *seeds)
    fleet.crawl()
    assert fleet.stored_urls() == site.urls
    failures = sorted(letter["failure"] for letter in crawls.letters(fleet))
    assert failures == ["bad_seed", "bad_seed", "bad_seed", "forbidden"]


def test_the_dashboard_refuses_a_request_past_a_limit_and_goes_on(fleet):
    port = free_port()
    fleet.start("serve", "--port", port).wait_for_log("The dashboard is at")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def status(path, body=None):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, headers)
        try:
            with direct.open(request, timeout=60) as response:
                return response.status
        except urllib.error.HTTPError as refusal:
            return refusal.code

    assert status("/api/pause", b'{"crawl": "%s"}' % (b"x" * 60_000)) == 404
    assert status("/api/pause", b'{"crawl": "%s"}' % (b"x" * 66_000)) == 413
    assert status("/api/pause", b"[" * 60_000) == 400
    assert status("/api/why?url=" + "x" * 9000) == 400
    assert status("/readyz") == 200


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    for check in (seed_files, jobs, sitemaps, records):
        check()
        print(check.__name__)
