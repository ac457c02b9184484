"""Runs Scrapy's own crawl and HTTP handler tests with and without the add-on, and compares.

A test counts if it passes without the add-on. With it, the test must pass too, or be listed in
differences.toml with the reason. A listed test that passes is also an error. Everything runs in a
network namespace that has only loopback. The outcomes without the add-on are kept for next time.
"""

import argparse
import json
import signal
import sys
import tempfile
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

from scripts.scrapy_tests import suite
from tests.support.servers import RedisServer

HANDLER = "downloader_handler_twisted_http11"
#: Every module of Scrapy's that runs crawls in its own process. Of these, the tests that open a
#: spider count.
CRAWLS = """
    addons closespider contracts core_downloader core_scraper crawl crawler crawler_runners
    downloadermiddleware_robotstxt downloaderslotssettings engine engine_close_spider
    engine_download engine_loop engine_stop_download_bytes engine_stop_download_headers
    extension_debug extension_memdebug extension_memusage extension_periodic_log extension_telnet
    feedexport feedexport_batch feedexport_postprocess feedexport_uri_params
    logformatter pipeline_crawl pipelines request_attribute_binding request_cb_kwargs request_left
    scheduler scheduler_base signals spider spider_crawl spider_sitemap spider_start
    spidermiddleware_httperror spidermiddleware_output_chain spidermiddleware_process_start stats
""".split()  # noqa: SIM905
#: None of them asserts a speed.
QUICK = (
    "tests/test_crawl.py::TestCrawlSpider",
    "tests/test_engine.py::TestEngine::test_crawler_dupefilter",
    "tests/test_pipeline_crawl.py::TestFileDownloadCrawl",
    "tests/test_request_cb_kwargs.py",
    "tests/test_spider_sitemap.py",
    "tests/test_spider_start.py",
    "tests/test_spidermiddleware_httperror.py",
    "tests/test_spidermiddleware_output_chain.py",
    f"tests/test_{HANDLER}.py::TestHttp",
)


def reason_for(test: str, differences: list[dict]) -> str | None:
    name = test.removeprefix("tests/test_")
    for difference in differences:
        # Only * is special, since the names of tests have brackets.
        if any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in difference["tests"]):
            return difference["reason"]
    return None


def surprises(outcomes: dict[str, dict], differences: list[dict]) -> list[str]:
    """A line for each test whose outcome with the add-on is not what the list says."""
    lines = []
    for test, row in outcomes.items():
        is_listed = reason_for(test, differences) is not None
        if row["outcome"] == "passed" and is_listed:
            lines.append(f"PASSES, so take it off the list: {test}")
        elif row["outcome"] != "passed" and not is_listed:
            lines.append(f"{row['outcome'].upper()} {test}\n    {row['error'].splitlines()[:1]}")
    return lines


def without_add_on(home: Path, tests: list[str]) -> list[str]:
    """The tests that count."""
    kept = home / f"without-{suite.digest(*tests)}.jsonl"
    if not kept.exists():
        draft = home / "without.jsonl"
        draft.unlink(missing_ok=True)
        suite.run_tests(home, tests, draft)
        draft.rename(kept)
    rows = [row for row in suite.read_results(kept).values() if row["crawls"] or is_handlers(row)]
    if broken := [row["test"] for row in rows if row["outcome"] in {"failed", "hung"}]:
        print("Left out, as they fail without the add-on:", *broken, sep="\n    ")
    if len(broken) > len(rows) / 10:
        kept.unlink()
        sys.exit(f"That is too many for a comparison. See {home / 'without.log'}")
    return [row["test"] for row in rows if row["outcome"] == "passed"]


def with_add_on(home: Path, tests: list[str], counted: list[str]) -> dict[str, dict]:
    results = home / "with.jsonl"
    results.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis:
        (only := Path(folder, "only.json")).write_text(json.dumps(counted))
        suite.run_tests(
            home, tests, results, CONFORMANCE_REDIS_URL=redis.url, CONFORMANCE_ONLY=str(only)
        )
    found = suite.read_results(results)
    missing = {"outcome": "did not run", "error": ""}
    return {test: found.get(test, missing | {"test": test}) for test in counted}


def is_handlers(row: dict) -> bool:
    # The module's one test outside a class is about Twisted's need for a reactor.
    return f"{HANDLER}.py::Test" in row["test"]


def main() -> int:
    parser = argparse.ArgumentParser("scripts/conformance", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the part that CI runs")
    parser.add_argument("tests", nargs="*", help="such as tests/test_crawl.py::TestCrawl")
    options = parser.parse_args()
    everything = [f"tests/test_{name}.py" for name in (*CRAWLS, HANDLER)]
    tests = options.tests or list(QUICK if options.quick else everything)
    home = suite.fetch()
    suite.leave_the_network()
    # So that the servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not (counted := without_add_on(home, tests)):
        sys.exit("None of these is a crawl or handler test that passes without the add-on.")
    outcomes = with_add_on(home, tests, counted)
    listed = tomllib.loads(Path(__file__).with_name("differences.toml").read_text())["difference"]
    for kind, of_handler in (("crawl", False), ("handler", True)):
        rows = [row for row in outcomes.values() if is_handlers(row) == of_handler]
        passed = sum(row["outcome"] == "passed" for row in rows)
        print(f"{passed} of Scrapy's {len(rows)} {kind} tests pass with the add-on.")
    if lines := surprises(outcomes, listed):
        print(*lines, f"The details are in {home / 'with.log'}", sep="\n")
    return bool(lines)


if __name__ == "__main__":
    sys.exit(main())
