"""Fixtures that every test may use: a Redis, a site and a project with workers."""

import contextlib

import pytest

from tests.support import forks
from tests.support.fleet import Fleet
from tests.support.servers import TOPOLOGIES, RedisServer
from tests.support.site import Site

# Killing a process loses no write that reached the kernel, so the tests need no fsync.
DURABLE = {"appendonly": True, "appendfsync": "no"}
SECURED = {"password": "p@ss/w:rd", "tls": True}


def pytest_addoption(parser):
    parser.addoption(
        "--redis",
        choices=list(TOPOLOGIES),
        default="single",
        help="what the redis_server fixture starts; cluster and sentinel use a password and TLS",
    )


@pytest.fixture(autouse=True)
def _forks(request):
    forks.is_on = not request.node.get_closest_marker("cold")


@pytest.fixture(scope="session")
def secured_redis(tmp_path_factory):
    """Lends an empty Redis of a topology. One takes seconds to form, so it is used again."""
    spare = {}

    @contextlib.contextmanager
    def lend(topology):
        server = spare.pop(topology, None) or TOPOLOGIES[topology](
            tmp_path_factory.mktemp(topology), **DURABLE, **SECURED
        )
        with contextlib.ExitStack() as stack:
            stack.enter_context(server)
            before = state(server)
            yield server
            if server.running and state(server) == before:
                for node in server.primaries:
                    node.ask("FLUSHALL")
                    node.ask("SCRIPT", "FLUSH")
                spare[topology] = server
                stack.pop_all()

    def state(server):
        return [(node.process.pid, node.ask("CONFIG GET", "*")) for node in server.primaries]

    yield lend
    for server in spare.values():
        server.stop()


@pytest.fixture
def redis_server(request, tmp_path_factory, secured_redis):
    """An empty Redis with ``url`` and ``client()``. Its data outlives ``kill()``."""
    topology = request.config.getoption("--redis")
    if topology == "single":
        lent = RedisServer(tmp_path_factory.mktemp("redis"), **DURABLE)
    else:
        lent = secured_redis(topology)
    with lent as server:
        yield server


@pytest.fixture(params=list(TOPOLOGIES))
def any_redis(request, secured_redis):
    """Runs the test on each topology, with a password and TLS. ``fleet`` then uses it too."""
    with secured_redis(request.param) as server:
        yield server


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
def fleet(request, tmp_path, site):
    server = request.getfixturevalue(
        "any_redis" if "any_redis" in request.fixturenames else "redis_server"
    )
    with Fleet(tmp_path / "fleet", REDIS_URL=server.url, START_URL=site.start_url) as fleet:
        yield fleet
    # pytest shows this only for a test that failed.
    for worker in fleet.workers:
        print(f"--- {worker.log_file}\n{worker.log[-4000:]}")
