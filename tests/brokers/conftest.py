import itertools

import pytest

from tests.projects import project_file
from tests.support.databases import PostgresServer
from tests.support.kafka import KafkaServer
from tests.support.rabbitmq import RabbitServer

_numbers = itertools.count()


@pytest.fixture(scope="session")
def rabbit(tmp_path_factory):
    with RabbitServer(tmp_path_factory.mktemp("rabbitmq"), management=True) as server:
        yield server


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with KafkaServer(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture(params=["rabbit", "kafka"])
def broker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def name():
    """A crawl's name that no other test uses, since they share the brokers."""
    return f"crawl{next(_numbers)}"


@pytest.fixture
def seeded(fleet, name):
    """A project whose spider only fetches seeds, in the crawl ``name``."""
    fleet.write_spider(
        project_file("brokers/seeded"),
        FLEET_CRAWL=name,
    )
    return fleet


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server
