"""What S3 and the stores that imitate it ask of a client."""

import asyncio
from collections import Counter

import pytest
from scrapy.settings import Settings

from crawler.errors import ConfigError
from crawler.evidence import gathering
from crawler.evidence.gathering import Gathering
from crawler.evidence.storage import warc_storage
from crawler.evidence.warc import read_warc
from tests.release.test_doctor import troubles
from tests.support.s3 import MinioServer


def storage_on(minio, **settings):
    given = minio.settings | {"FLEET_EVIDENCE_STORE": "s3://evidence/s3"} | settings
    return warc_storage(Settings(given), "spider")


def test_an_upload_has_the_checksum_that_every_store_knows_and_no_other(minio):
    storage, names = storage_on(minio), set()
    storage._client.meta.events.register(
        "before-send.s3", lambda request, **_: names.update(map(str.lower, request.headers))
    )
    name = storage.add(b"content").removeprefix(f"{storage.location}/")
    assert storage.read(name) == b"content"
    assert "content-md5" in names
    assert not [name for name in names if "checksum" in name or "trailer" in name]


def test_aws_verify_names_an_authority_or_turns_the_check_off(tmp_path):
    with MinioServer(tmp_path, tls=True) as minio:
        minio.client().create_bucket(Bucket="evidence")
        with pytest.raises(OSError, match="certificate verify failed"):
            storage_on(minio, AWS_VERIFY="true").add(b"")
        storage_on(minio, AWS_VERIFY=str(minio.tls.authority)).add(b"")
        with pytest.warns(Warning, match="Unverified"):
            assert len(storage_on(minio, AWS_VERIFY="False").names()) == 1
        with pytest.raises(ConfigError, match="AWS_VERIFY"):
            storage_on(minio, AWS_VERIFY=str(tmp_path / "missing.pem"))


async def test_the_doctor_writes_to_the_bucket_and_leaves_nothing(minio, redis_server, tmp_path):
    client = minio.client()
    client.create_bucket(Bucket="doctor")
    settings = minio.settings | {
        "REDIS_URL": redis_server.url,
        "FLEET_STORE": f"sqlite:///{tmp_path}/records.db",
    }

    async def findings(place):
        found = await troubles(FLEET_EVIDENCE_STORE=place, **settings)
        return [(state, message) for part, state, message in found if part == "evidence"]

    assert await findings("s3://doctor") == []
    assert client.list_objects_v2(Bucket="doctor")["KeyCount"] == 0
    # MinIO lists such a prefix, and takes no key with so long a part.
    [(state, message)] = await findings(f"s3://doctor/{'part/' * 198}")
    assert state == "broken" and "Cannot write" in message
    assert await findings(str(tmp_path / "new" / "evidence")) == []
    assert not (tmp_path / "new").exists()


async def test_responses_wait_only_while_more_may_come_and_there_is_room(monkeypatch):
    monkeypatch.setattr(gathering, "LONGEST_WAIT", 3600)
    is_downloading = False

    async def expects_more():
        return is_downloading

    waiting = Gathering(expects_more, most_bytes=1000)
    async with asyncio.timeout(30):
        await waiting.join(1)
        is_downloading = True
        first = asyncio.create_task(waiting.join(600))
        assert not (await asyncio.wait([first], timeout=0.1))[0]
        await asyncio.gather(first, waiting.join(600))
        await asyncio.gather(*(waiting.join(1) for _ in range(gathering.MOST_RESPONSES)))
        monkeypatch.setattr(gathering, "LONGEST_WAIT", 0.05)
        await waiting.join(1)


def test_a_crawls_pages_share_files(fleet, site):
    # Paced, so that pages end one by one, as they do on a real site.
    site.build(pages=100, hosts=1, branches=100)
    fleet.crawl(FLEET_STORE="sqlite:///", FLEET_EVIDENCE="all", DOWNLOAD_DELAY=0.03)
    files = list((fleet.directory / "data" / "evidence").rglob("*.warc.gz"))
    kept = [each.url for file in files for each in read_warc(file.read_bytes(), file.name)]
    assert Counter(kept) == Counter(site.urls)
    assert len(files) <= 25
