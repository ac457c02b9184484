"""The manifests' own commands and settings run as processes, scaled by KEDA's own triggers."""

import math
import re
from collections import Counter

import pytest

from crawler.demo.server import Fault
from crawler.demo.show import demo_site
from tests.deploy.manifests import of_kind, pod_specs
from tests.support.fleet import Fleet
from tests.support.prometheus import TOKEN, Prometheus, Serve, fetch, port_in_log
from tests.support.rabbitmq import RabbitServer
from tests.support.servers import LOOPBACK, free_port
from tests.support.wait import wait_for


class Cluster:
    """Does what the kubelet and KEDA would, but with no cooldown to hide a wrong zero."""

    def __init__(self, fleet, rabbit, secret, overrides):
        self.fleet, self.rabbit, self.secret, self.overrides = fleet, rabbit, secret, overrides
        self.base = fleet.environment | {"SCRAPY_SETTINGS_MODULE": "crawler.settings"}
        self.pods = {name: [] for name in of_kind("ScaledObject")}
        self.peak = Counter()
        self.stopped = []
        self.prometheus = None

    def enter(self, name):
        """Give the next process this pod's environment. Returns the pod's arguments."""
        (container,) = pod_specs()[name]["containers"]
        settings = of_kind("ConfigMap")[container["envFrom"][0]["configMapRef"]["name"]]["data"]
        given = settings | self.secret | self.overrides
        for one in container["env"]:
            given[one["name"]] = re.sub(r"\$\((\w+)\)", lambda m: given[m[1]], one["value"])
        self.fleet.environment = self.base | given
        return [argument.replace("0.0.0.0", LOOPBACK) for argument in container["args"]]

    def start(self, name, *more):
        return self.fleet.start(*self.enter(name), *more)

    def _asks_for(self, trigger):
        """None where KEDA would see an error."""
        given = trigger["metadata"]
        if trigger["type"] == "prometheus":
            value = self.prometheus.value(given["query"])
            return value and math.ceil(value / float(given["threshold"]))
        return math.ceil(self.rabbit.depth(given["queueName"]) / float(given["value"]))

    def wanted(self, name):
        spec = of_kind("ScaledObject")[name]["spec"]
        asked = [self._asks_for(trigger) for trigger in spec["triggers"]]
        if None in asked and not any(asked):
            return None
        return int(min(max(filter(None, asked), default=0), spec["maxReplicaCount"]))

    def scale(self):
        """Returns whether nothing is wanted and nothing runs."""
        is_quiet = True
        for name, pods in self.pods.items():
            assert all(pod.running for pod in pods), f"A pod of {name} exited."
            if (wanted := self.wanted(name)) is None:
                wanted, is_quiet = len(pods), False
            pods += [self.start(name) for _ in range(wanted - len(pods))]
            # One that is still starting has no handler for SIGTERM yet.
            while len(pods) > wanted and re.search("joined the|Moving records", pods[-1].log):
                self.stopped.append(pods.pop())
                self.stopped[-1].terminate()
            self.peak[name] = max(self.peak[name], len(pods))
        return is_quiet and not any([*self.pods.values(), *(p.running for p in self.stopped)])

    def scale_until(self, condition):
        wait_for(lambda: condition(self.scale()), 150, lambda: f"{condition}: {self.pods}")


@pytest.fixture
def newsroom():
    with demo_site() as site:
        yield site


@pytest.fixture
def cluster(tmp_path, redis_server, site):
    with RabbitServer(tmp_path / "rabbit") as rabbit, Fleet(tmp_path / "fleet") as fleet:
        secret = {
            "REDIS_URL": redis_server.url,
            "AMQP_URL": f"amqp://fleet:{rabbit.password}@{LOOPBACK}:{rabbit.port}/",
            "STORE_URL": f"sqlite:///{tmp_path}/store.db",
            "WAREHOUSE_URL": f"sqlite:///{tmp_path}/warehouse.db",
            "FLEET_SERVE_TOKEN": TOKEN,
            "FLEET_SECRET_KEY": "a-key-for-the-tests",
        }
        overrides = {
            "FLEET_METRICS_HOST": LOOPBACK,
            "FLEET_METRICS_PORT": str(free_port()),
            "FLEET_METRICS_LINGER": "0",
            "FLEET_ALLOW_NETWORKS": "127.0.0.0/8",
            "FLEET_LEASE_SECONDS": "5",
            # Enough for two pods, however many links wait.
            "CONCURRENT_REQUESTS_PER_DOMAIN": "50",
            "DOWNLOAD_DELAY": "0",
            # A request for the real site would end at the scripted one.
            "https_proxy": site.url(""),
        }
        yield Cluster(fleet, rabbit, secret, overrides)
    for worker in fleet.workers:
        print(f"--- {worker.log_file}\n{worker.log[-2500:]}")


def test_kedas_queries_take_the_fleet_from_zero_up_and_back(cluster, newsroom, tmp_path):
    fleet, stories = cluster.fleet, newsroom.content.stories
    newsroom.faults = {path: Fault(delay=50, times=None) for path in stories}
    serve = Serve(fleet, *cluster.enter("serve")[1:], token=TOKEN)
    with Prometheus(tmp_path / "prometheus", serve) as cluster.prometheus:
        wait_for(lambda: cluster.wanted("http") == cluster.wanted("browser") == 0)
        cluster.scale()
        assert cluster.peak.total() == 0

        planner = cluster.start("plan", f"-asite={newsroom.url}", "-astart=-2d")
        assert planner.wait() == 0
        cluster.prometheus.wait_for('max(fleet_pending_dates{crawl="discovery"})', 3)
        cluster.scale_until(lambda _: len(cluster.pods["http"]) == 2)
        assert fetch(port_in_log(cluster.pods["http"][0]), "/readyz").status == 200

        # A node is lost, with every job that politeness allows leased to it.
        serve.wait_for("fleet_ready_jobs", 0, crawl="bbc_news")
        while cluster.pods["http"]:
            cluster.pods["http"].pop().kill()
        newsroom.faults = {}
        cluster.scale_until(
            lambda is_quiet: is_quiet and serve.scrape()("fleet_records_total") == len(stories)
        )

        assert cluster.peak == Counter(discovery=1, http=2, etl=1)
        assert {pod.wait() for pod in cluster.stopped} == {0}
        records = 'fleet_broker_messages{crawl="bbc_news",queue="bbc_news.records",state="ready"}'
        cluster.prometheus.wait_for(records, 0)
    read = serve.scrape()
    assert read("fleet_lease_expirations_total", crawl="bbc_news") > 0
    assert read("fleet_dead_letters") == 0
    cluster.enter("etl")
    warehouse = fleet.run("export", "bbc_news").stdout
    assert sorted(re.findall(r'"id": ?"(\w+)"', warehouse)) == sorted(
        s.id for s in stories.values()
    )
