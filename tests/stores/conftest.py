import pytest

from tests.support.databases import MongoServer, PostgresServer, opened


@pytest.fixture(scope="session")
def mongodb(tmp_path_factory):
    with MongoServer(tmp_path_factory.mktemp("mongodb")) as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "mongodb", "postgresql"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/records.db"
    return request.getfixturevalue(request.param).new_database()


@pytest.fixture
async def store(store_url):
    async with opened(store_url) as store:
        yield store
