"""The crawl and the records that the saved samples hold. Samples depend on it: only add to it."""

import gzip
import json
from pathlib import Path

from crawler.stores import RecordFilter
from tests.projects import project_file
from tests.projects.release.sample import VALUES as VALUES
from tests.support.databases import everything

SAMPLES = Path(__file__).parent / "samples"
SEEN_SETS = ("exact", "bloom")
SPIDER = project_file("release/sample")
SETTINGS = {
    "DOWNLOAD_HANDLERS": {"http": "project.spider.Site"},
    "FLEET_SECRET_KEY": "the key of the samples",
    "FLEET_RETRY_DEADLINE": "36500d",
}
NIGHTLY = project_file("release/nightly")
NIGHTLY_SETTINGS = {
    "DOWNLOAD_HANDLERS": {"http": "project.spider.Site"},
    "ITEM_PIPELINES": {},
    "FEEDS": {"offers.pickle": {"format": "pickle", "overwrite": True}},
    "FLEET_FEEDS": "run",
    "FLEET_STORE": "sqlite:///",
    "FLEET_RETRY_DEADLINE": "36500d",
}
NOTES = {"2025-03-01": {"listed": 2, "title": "café"}}


def save(path: Path, value) -> None:
    """As JSON, with bytes as Latin-1 text."""
    text = json.dumps(value, default=lambda data: data.decode("latin-1"), indent=1)
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


def load(path: Path):
    return json.loads(gzip.decompress(path.read_bytes()))


def restore(redis, path: Path) -> None:
    """Put saved keys into Redis, as if every time in them had long passed."""

    def raw(text):
        return text.encode("latin-1")

    for key, kind, value in load(path):
        if key.split(":")[2:3] in (["alive"], ["host"]) or key.endswith((":drainer", "_turn")):
            continue  # These expire by themselves.
        if kind == "string":
            redis.set(raw(key), raw(value))
        elif kind == "hash":
            redis.hset(raw(key), mapping={raw(name): raw(text) for name, text in value})
        elif kind == "zset":
            redis.zadd(raw(key), {raw(name): 1 if at > 1e12 else at for name, at in value})
        elif kind == "stream":
            for entry, fields in value:
                redis.xadd(raw(key), {raw(name): raw(text) for name, text in fields}, entry)
        else:
            (redis.rpush if kind == "list" else redis.sadd)(raw(key), *map(raw, value))


async def contents(store) -> dict[str, list[dict]]:
    records = sorted(await everything(store.records("sample", RecordFilter())), key=lambda r: r.key)
    return {
        "records": [record.as_dict() for record in records],
        "revisions": [old.as_dict() for old in await store.revisions("sample", records)],
        "quarantine": [entry.as_dict() for entry in await everything(store.quarantined("sample"))],
        "notes": [await store.list_notes("sample", "day")],
    }
