import json
import logging
import re
import subprocess

import pytest

from crawler.observe.logs import JsonFormatter
from crawler.observe.redaction import LogRedactor
from tests.projects import project_file
from tests.support.fleet import Fleet
from tests.support.servers import CHECKOUT, RedisServer, program
from tests.support.site import Site

SPIDER = project_file("observe/chatty")


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Of a crawl with a retry, a refusal, a skip and a callback that fails."""
    folder = tmp_path_factory.mktemp("logs")
    with (
        RedisServer(folder / "redis", password="p@ss/of-redis") as redis,
        Site(pages=6, hosts=2) as site,
        Fleet(folder / "fleet", REDIS_URL=redis.url, START_URL=site.start_url) as fleet,
    ):
        site.script("/page/1", 503, 200)
        site.script("/page/2", 403)
        site.script("/page/4", 404)
        fleet.write_spider(SPIDER, PARTNER_TOKEN="of-the-partner", LOG_LEVEL="DEBUG")
        fleet.environment["FLEET_LOG_FORMAT"] = "json"
        return fleet.crawl(RETRY_TIMES=1, FLEET_BACKOFF=0.05).log


@pytest.fixture
def lines(log):
    return [json.loads(line) for line in log.splitlines()]


def test_every_line_is_json_from_the_first(lines):
    assert lines[0]["message"].startswith("Scrapy ")
    assert all(line.keys() >= {"time", "level", "logger", "message"} for line in lines)


def test_a_line_says_whose_it_is(lines):
    (retry,) = [line for line in lines if line.get("failure") == "server_error"]
    assert retry | {"spider": "chatty", "outcome": "retry", "host": "127.0.0.2"} == retry
    assert retry["worker"] in next(one for one in lines if "joined" in one["message"])["message"]
    assert int(retry["run"]) > 0
    same_job = [line for line in lines if line.get("job") == retry["job"]]
    assert [line["attempt"] for line in same_job if line["logger"] == "chatty"] == [2]
    assert same_job[-1]["outcome"] == "done"
    dead = {line["url"][-1]: line["failure"] for line in lines if line.get("outcome") == "dead"}
    assert dead == {"2": "forbidden", "3": "callback_error"}


def test_no_secret_is_logged(log, lines):
    assert not re.search("in-the-query|of-the-partner|of-redis", log)
    assert any("cannot use redis://:(hidden)@" in line.get("exception", "") for line in lines)


def test_the_documented_logql_finds_its_lines(log, lines):
    page = (CHECKOUT / "docs/monitoring.md").read_text()
    queries = re.findall(r'^\{app="fleet".*', page, re.M)
    job = next(line["job"] for line in lines if line.get("failure") == "server_error")

    def run(query):
        # Lines from standard input have no stream labels, so the selector is left out.
        pipeline = query.partition("}")[2].replace("JOB", job).replace("example.com", "127.0.0.2")
        command = [program("logcli"), "--stdin", "query", "--quiet", "-o", "raw", "--limit=1000"]
        subprocess.run([program("logcli"), "fmt"], input=query, text=True, check=True)
        found = subprocess.run([*command, pipeline], input=log, text=True, capture_output=True)
        assert found.returncode == 0, found.stderr
        return found.stdout.splitlines()

    dead, of_host, of_job, errors = map(run, queries)
    assert sorted(line.split()[0] for line in dead) == ["callback_error", "forbidden"]
    assert sorted(json.loads(line)["outcome"] for line in of_host) == ["dead", "retry", "retry"]
    assert len(of_job) == sum(line.get("job") == job for line in lines) > 2
    assert sum(line.startswith("ValueError") for line in errors) == 2


def test_alloy_reads_fields_that_the_lines_have(lines):
    config = (CHECKOUT / "deploy/alloy/config.alloy").read_text()
    fields = re.findall(r'"(\w+)"', re.search(r"expressions = (.*)", config)[1])
    assert fields
    assert set(fields) <= lines[-1].keys()


@pytest.mark.parametrize(
    "text",
    [
        "amqp://user:hunter2@broker/ and http://other/",
        "http://user:hunter2@with@at@proxy:3128",
        "https://hunter2@git.example/",
        "<GET https://a.example/?page=2&access_token=hunter2&x=1>",
        "https://a.example/?key=hunter2",
        "https://s3.example/?X-Amz-Signature=hunter2",
        "kafka://broker/t?sasl.password=hunter2",
        "{b'Proxy-Authorization': [b'Basic hunter2'], b'Accept': [b'*/*']}",
        "{b'Set-Cookie': [b'a=b', b'session=hunter2']}",
        "Received cookies from: <200 https://a.example/>\nSet-Cookie: id=hunter2; Path=/\n",
        '{"password": "it\'s \\"hunter2"}',
        "Client(password='two hunter2', db=0)",
    ],
)
def test_a_secret_is_known_by_its_form(text):
    assert "hunter2" not in LogRedactor().redact(text)


@pytest.mark.parametrize(
    "text",
    ["http://a.example:8080/@name?monkey=1&to=a@b.example", "Stored under the key 12", "pass"],
)
def test_other_text_is_left_alone(text):
    redactor = LogRedactor()
    redactor.learn({"DB_PASSWORD": "pass", "REDIS_START_URLS_KEY": "Stored under"})
    assert redactor.redact(text) == text


def test_a_huge_line_keeps_its_ends_and_fits_lokis_limit():
    text = "Dropped " + "\U0001f30a" * 100_000 + " at last"
    record = logging.makeLogRecord({"msg": text, "url": text, "levelname": "WARNING"})
    line = JsonFormatter().format(record)
    assert len(line) < 128_000
    assert re.fullmatch("Dropped .*characters left out.* at last", json.loads(line)["message"])
