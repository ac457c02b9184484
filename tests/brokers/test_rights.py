"""A RabbitMQ user with rights to one queue, and ``declare=false``."""

import asyncio
import base64
import json
import urllib.request

import pytest

from crawler.brokers.address import Purpose, parse
from crawler.brokers.base import MAIN, BrokerDown
from crawler.brokers.factory import connected_broker
from crawler.brokers.rabbitmq.amqp import Connection
from tests.brokers.helpers import publish
from tests.support.wait import wait_for

pytestmark = pytest.mark.xdist_group("brokers")


def reader_of(rabbit, queue):
    """The URL of a new user, who may only read that queue."""
    login = base64.b64encode(f"fleet:{rabbit.password}".encode()).decode()
    for path, body in {
        f"users/{queue}": {"password": rabbit.password, "tags": ""},
        f"permissions/%2F/{queue}": {"configure": "", "write": "", "read": f"^{queue}$"},
    }.items():
        url = f"http://{rabbit.host}:{rabbit.management_port}/api/{path}"
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        request = urllib.request.Request(url, json.dumps(body).encode(), headers, method="PUT")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    return rabbit.url(declare="false").replace("//fleet:", f"//{queue}:")


def test_a_crawl_gets_by_with_the_right_to_read_one_queue(seeded, site, rabbit, name):
    publish(rabbit.url(), name, site.urls)
    rabbit.put(f"{name}.high", site.url("/page/0?urgent"))
    worker = seeded.crawl(FLEET_SEEDS=reader_of(rabbit, name))
    assert seeded.stored_urls() == site.urls
    assert f"{name}.high" in worker.log
    assert rabbit.depth(f"{name}.high") == 1


async def test_a_passive_declaration_that_is_refused_costs_only_what_it_would_tell(
    rabbit, name, monkeypatch
):
    """No 4.2.6 is at hand. An active declaration gets the same refusal from the real server."""
    await asyncio.to_thread(publish, rabbit.url(), name, ["https://a.test/"])
    ask = Connection.ask

    def as_in_4_2_6(self, method, *args, passive=False):
        return ask(self, method, *args, **({"passive": True} if args == (name,) else {}))

    monkeypatch.setattr(Connection, "ask", as_in_4_2_6)
    address = parse(reader_of(rabbit, name), Purpose.SEEDS, "FLEET_SEEDS")
    async with connected_broker(address.named(name)) as broker, asyncio.timeout(60):
        await broker.listen([MAIN], 10)
        while not (messages := await broker.receive(0.1)):
            pass
        await broker.settle()
        assert [message.body for message in messages] == [b"https://a.test/"]
        assert [depth.queue for depth in await broker.depths()] == [name]
        assert await broker.count_dead() is None
        assert not broker.keeps_dead
    wait_for(lambda: not rabbit.depth(name))


async def test_a_missing_right_is_named(rabbit, name):
    await asyncio.to_thread(publish, rabbit.url(), name, ["https://a.test/"])
    address = parse(reader_of(rabbit, f"not-{name}"), Purpose.SEEDS, "FLEET_SEEDS")
    async with connected_broker(address.named(name)) as broker:
        with pytest.raises(BrokerDown, match=f"read access to queue '{name}'.*that right"):
            await broker.listen([MAIN], 10)
