import pytest

from tests.spiders.helpers import Project
from tests.spiders.stand_in import StandIn


@pytest.fixture
def stand_in():
    with StandIn() as server:
        yield server


@pytest.fixture
def project(tmp_path, redis_server, stand_in):
    project = Project(tmp_path, redis_server.url, stand_in.url)
    yield project
    for worker in project.workers:
        worker.kill()
        print(f"--- {worker.log_file}\n{worker.log[-5000:]}")
