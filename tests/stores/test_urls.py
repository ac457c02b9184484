import pytest
from scrapy.settings import Settings

from crawler.errors import ConfigError
from crawler.stores import describe_stores, open_store


@pytest.mark.parametrize(
    ("value", "description"),
    [
        (None, "sqlite:////data/a b%41/records.db"),
        ("sqlite:///,sqlite://", "sqlite:////data/a b%41/records.db"),
        ("SQLite:////x/a,b.db,", "sqlite:////x/a,b.db"),
        (
            "mongodb://me:p,w@a:1,b:2/news?replicaSet=r, postgres://me:pw@c/dw?password=p@w",
            "mongodb://a:1,b:2/news, postgres://c/dw",
        ),
        (["mongodb://a,b/x", "sqlite:////y.db"], "mongodb://a,b/x, sqlite:////y.db"),
    ],
)
def test_stores_are_split_and_described_without_secrets(value, description):
    settings = Settings({"FLEET_STORE": value, "FLEET_DIR": "/data/a b%41"})
    assert describe_stores(settings) == description


@pytest.mark.parametrize(
    "value",
    [
        "records.db",
        "mysql://me:secret@db/x",
        "me:secret@db/x",
        "host=db password=secret",
        "sqlite://records.db",
        "sqlite:///:memory:",
        "sqlite:///a.db postgresql://me:secret@db/x",
    ],
)
def test_a_bad_store_url_is_explained(value):
    with pytest.raises(ConfigError, match=r"FLEET_STORE.*sqlite://") as raised:
        describe_stores(Settings({"FLEET_STORE": value}))
    assert "secret" not in str(raised.value)


async def test_a_command_reads_a_missing_file_as_empty_and_creates_nothing(tmp_path):
    async with open_store(Settings({"FLEET_DIR": tmp_path / "data"})) as store:
        assert await store.known("news", ["1"]) == set()
    assert not (tmp_path / "data").exists()
