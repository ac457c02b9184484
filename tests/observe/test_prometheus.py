import json
import re
import subprocess

import yaml

from crawler.demo.server import Fault
from tests.support.prometheus import DEPLOY, TOKEN, Prometheus, Serve
from tests.support.servers import CHECKOUT, free_port, program
from tests.support.wait import wait_for

RULES = [
    rule
    for group in yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())["groups"]
    for rule in group["rules"]
]


def grafana_queries():
    for panel in json.loads((DEPLOY / "grafana/fleet.json").read_text())["panels"]:
        for target in panel["targets"]:
            yield target["expr"].replace("$crawl", ".*").replace("$__rate_interval", "5m")


def test_every_alert_passes_a_promtool_test():
    tests = DEPLOY / "prometheus/rules.test.yml"
    result = subprocess.run([program("promtool"), "test", "rules", tests], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    tested = set(re.findall(r"- alertname: (\w+)", tests.read_text()))
    assert tested == {rule["alert"] for rule in RULES if "alert" in rule}


def test_prometheus_agrees_with_the_site_and_the_store_and_sees_a_redesign(
    news_fleet, newsroom, tmp_path
):
    fleet, stories = news_fleet, list(newsroom.content.stories)
    newsroom.faults = {
        stories[5]: Fault(status=500, times=2),
        stories[50]: Fault(status=403, times=None),
    }
    serve = Serve(fleet, token=TOKEN)

    def start_workers(prometheus, crawl, count):
        """They take work once Prometheus has seen them at zero."""
        serve.fetch("/api/pause", {"crawl": crawl})
        metrics = {"FLEET_METRICS_PORT": free_port(), "FLEET_METRICS_LINGER": 30}
        workers = [fleet.start_worker(*fleet.arguments, **metrics) for _ in range(count)]
        prometheus.wait_for("count(fleet_worker_info)", count)
        serve.fetch("/api/resume", {"crawl": crawl})
        return workers

    with Prometheus(tmp_path / "prometheus", serve) as prometheus:
        fleet.crawl(*fleet.arguments, FLEET_ROLE="plan")
        prometheus.wait_for('fleet_pending_dates{crawl="bbc_news"}', 3)
        assert [worker.wait() for worker in start_workers(prometheus, "bbc_news", 2)] == [0, 0]

        def total(series):
            return f"sum(last_over_time(fleet_worker_{series}[10m]))"

        stored = fleet.run("export", "bbc_news").stdout.splitlines()
        assert len(stored) == len(stories) - 1
        for query, expected in {
            total("usable_records_total"): len(stored),
            total('stored_records_total{result="new"}'): len(stored),
            total("responses_total"): len(newsroom.hits),
            total('retries_total{failure="server_error"}'): 2,
            total('host_problems_total{problem="403"}'): 1,
            'fleet_records_total{crawl="bbc_news"}': len(stored),
            'fleet_pending_dates{crawl="bbc_news"}': 0,
            "sum(fleet_dead_letters)": 1,
            "sum(fleet_demand_jobs)": 0,
        }.items():
            prometheus.wait_for(query, expected)
        assert prometheus.firing() == set()

        newsroom.redesign()
        newsroom.faults = {path: Fault(status=403, times=None) for path in stories[::4]}
        fleet.environment |= {"FLEET_STORE": f"sqlite:///{tmp_path}/empty.db", "RETRY_TIMES": "0"}
        start_workers(prometheus, "bbc_news", 1)
        wait_for(lambda: "FleetDrift" in prometheus.firing())

        def has_answered(query):
            # The crawl has no broker; tests/deploy has one.
            return prometheus.series(f"({query})[10m:1s]") or "fleet_broker_" in query

        asked = [*grafana_queries(), *(rule["record"] for rule in RULES if "record" in rule)]
        for query in asked:
            wait_for(lambda query=query: has_answered(query), message=f"an answer to {query}")
        seen = {
            one["metric"]["__name__"] for one in prometheus.series('{__name__=~"fleet_.+"}[10m]')
        }

    used = set(re.findall(r"(?<![:\w])fleet_\w+", " ".join(rule["expr"] for rule in RULES)))
    assert used <= seen
    page = (CHECKOUT / "docs/monitoring.md").read_text()
    families = {re.sub("_(bucket|count|sum)$", "", name) for name in seen}
    assert {name for name in families if f"`{name}`" not in page} == set()
