import pytest

from tests.frontier.helpers import Owner, Reader, crawl_on


@pytest.fixture
async def crawl(redis_server):
    async with crawl_on(redis_server.url) as crawl:
        yield crawl


@pytest.fixture
def owner(crawl):
    return Owner(crawl)


@pytest.fixture
def reader(redis_server):
    with Reader(redis_server) as reader:
        yield reader
