"""The saved pages, the benchmark's score, and a way to run this project's own spiders."""

import asyncio
import gzip
import json
import re
import sys
from collections import Counter
from functools import cache

import pytest
from scrapy.settings import Settings

from crawler.stores import RecordFilter, open_store
from tests.support.fleet import Worker, clean_environment, run_to_end, setting_arguments
from tests.support.servers import CHECKOUT

SHARED = CHECKOUT.parent / "shared"
needs_saved_pages = pytest.mark.skipif(
    not (SHARED / "bbc").is_dir() or not (SHARED / "news").is_dir(),
    reason="the saved pages are not beside this checkout",
)


def saved(path):
    data = (SHARED / path).read_bytes()
    return gzip.decompress(data) if path.endswith(".gz") else data


def manifest():
    file = SHARED / "bbc/manifest.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def precision_and_recall(found, truth):
    def runs(text):
        words = re.findall(r"\w+", text)
        return Counter(tuple(words[at : at + 4]) for at in range(max(1, len(words) - 3)))

    common = (runs(found) & runs(truth)).total()
    return common / runs(found).total(), common / runs(truth).total()


def f1(precision, recall):
    return 2 * precision * recall / (precision + recall) if precision else 0


@cache
def saved_crossheads():
    """The subheadings of the saved pages of 2020, which their labels lack."""
    pages = (saved("bbc/" + entry["file"]) for entry in manifest() if "expected" in entry)
    texts = (re.findall(rb'"type":"crosshead","text":("[^"]*")', page) for page in pages)
    return {" ".join(json.loads(text).split()) for found in texts for text in found}


def assert_as_labelled(record, expected):
    truth = expected.get("body") or "\n\n".join(expected["paragraphs"])
    body = "\n".join(p for p in record["body"].split("\n\n") if p not in saved_crossheads())
    assert f1(*precision_and_recall(body, truth)) >= 0.98
    for name in expected.keys() & {"title", "authors", "published_at", "updated_at"}:
        assert record[name] == expected[name]


class Project:
    """Runs ``fleet`` on this project's settings. Only loopback is reachable without ``proxy``."""

    def __init__(self, directory, redis_url, proxy):
        self.directory = directory
        self.workers = []
        self.environment = clean_environment(
            REDIS_URL=redis_url,
            FLEET_DIR=str(directory / "data"),
            FLEET_FETCH_MODE="http",
            FLEET_LEASE_SECONDS="3",
            DOWNLOAD_DELAY="0",
            RETRY_TIMES="0",
            https_proxy=proxy,
            http_proxy=proxy,
            no_proxy="127.0.0.1,127.0.0.2",
        )

    def _command(self, args, settings):
        return [sys.executable, "-m", "crawler.cli", *map(str, args), *setting_arguments(settings)]

    def start(self, spider, settings=None, **arguments):
        args = [part for pair in arguments.items() for part in ("-a", "{}={}".format(*pair))]
        command = self._command(["crawl", spider, *args], settings or {})
        log = self.directory / f"worker-{len(self.workers)}.log"
        self.workers.append(Worker(command, self.directory, self.environment, log))
        return self.workers[-1]

    def crawl(self, spider, settings=None, **arguments):
        worker = self.start(spider, settings, **arguments)
        assert worker.wait() == 0, worker.log[-3000:]
        assert "Traceback" not in worker.log
        return worker

    def run(self, *args):
        return run_to_end(self._command(args, {}), self.directory, self.environment)

    def json_lines(self, *args):
        result = self.run(*args)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def records(self, spider):
        async def read(store):
            return [
                r.as_dict() async for page in store.records(spider, RecordFilter()) for r in page
            ]

        return self.ask_store(read)

    def ask_store(self, question):
        """In this process, since starting a command takes longer than most of these crawls."""

        async def ask():
            async with open_store(Settings({"FLEET_DIR": self.environment["FLEET_DIR"]})) as store:
                return await question(store)

        return asyncio.run(ask())
