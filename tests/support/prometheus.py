"""A real Prometheus with the configuration and rules of deploy/, and ``fleet serve``."""

import contextlib
import http.client
import json
import re
import shutil
from typing import NamedTuple
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import CHECKOUT, LOOPBACK, Server, program
from tests.support.wait import wait_for

DEPLOY = CHECKOUT / "deploy"
TOKEN = "a-token-for-the-tests"


class Reply(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage


def fetch(port: int, path: str, body=None, headers=None) -> Reply:
    """GET, or with ``body`` POST. A body that is not text is sent as JSON."""
    headers = dict(headers or {})
    if body is not None and not isinstance(body, str):
        body = json.dumps(body)
        headers.setdefault("Content-Type", "application/json")
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return Reply(response.status, response.read().decode(), response.headers)


class Scrape:
    """One reading of a ``/metrics``. Calling it sums the samples that have these labels."""

    def __init__(self, port: int, headers=None):
        self.text = fetch(port, "/metrics", headers=headers).text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name: str, **labels) -> float | None:
        values = [
            sample.value
            for sample in self.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def values_of(self, name: str, label: str) -> set[str]:
        return {sample.labels[label] for sample in self.samples if sample.name == name}


def port_in_log(process) -> int:
    """The port that a worker or ``fleet serve`` says it listens on."""
    said = re.compile(r"(?:Metrics are|The dashboard is) at http://[^/]+:(\d+)/")
    return int(process.wait_for_log(said)[1])


class Serve:
    """``fleet serve`` in a ``Fleet``'s project, which also stops it."""

    def __init__(self, fleet, *args, token: str = "", **settings):
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.process = fleet.start("serve", "--port", 0, *args, FLEET_SERVE_TOKEN=token, **settings)
        self.port = port_in_log(self.process)
        self.url = f"http://{LOOPBACK}:{self.port}/"

    def fetch(self, path: str, body=None, headers=None) -> Reply:
        return fetch(self.port, path, body, self.headers | (headers or {}))

    def scrape(self) -> Scrape:
        return Scrape(self.port, self.headers)

    def wait_for(self, name: str, value: float, **labels) -> None:
        wait_for(
            lambda: self.scrape()(name, **labels) == value,
            message=lambda: f"{name}{labels} to be {value}:\n{self.scrape().text}",
        )


class Prometheus(Server):
    """Differs from the deployed one only in where ``serve`` is, and in how often it looks."""

    def __init__(self, directory, serve: Serve):
        super().__init__(directory)
        (self.directory / "token").write_text(TOKEN)
        shutil.copy(DEPLOY / "prometheus/rules.yml", self.directory)
        text = (DEPLOY / "prometheus/prometheus.yml").read_text()
        text = text.replace("serve:9400", f"{LOOPBACK}:{serve.port}")
        text = text.replace("/run/secrets/serve_token", "token").replace(": 10s", ": 1s")
        (self.directory / "prometheus.yml").write_text(text)

    def command(self) -> list:
        return [
            program("prometheus"),
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={self.host}:{self.port}",
        ]

    def ready(self) -> bool:
        return super().ready() and fetch(self.port, "/-/ready").status == 200

    def series(self, query: str) -> list[dict]:
        reply = json.loads(fetch(self.port, f"/api/v1/query?{urlencode({'query': query})}").text)
        assert reply["status"] == "success", (query, reply)
        return reply["data"]["result"]

    def value(self, query: str) -> float | None:
        """Like KEDA, it takes no more than one series."""
        series = self.series(query)
        assert len(series) <= 1, (query, series)
        return float(series[0]["value"][1]) if series else None

    def wait_for(self, query: str, value: float) -> None:
        wait_for(
            lambda: self.value(query) == value,
            message=lambda: f"{query} to be {value}, not {self.value(query)}",
        )

    def firing(self) -> set[str]:
        return {one["metric"]["alertname"] for one in self.series('ALERTS{alertstate="firing"}')}
