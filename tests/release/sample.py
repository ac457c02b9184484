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
NOTES = {"2025-03-01": {"listed": 2, "title": "café"}}


def save(path: Path, value) -> None:
    """As JSON, with bytes as Latin-1 text."""
    text = json.dumps(value, default=lambda data: data.decode("latin-1"), indent=1)
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


def load(path: Path):
    return json.loads(gzip.decompress(path.read_bytes()))


async def contents(store) -> dict[str, list[dict]]:
    records = sorted(await everything(store.records("sample", RecordFilter())), key=lambda r: r.key)
    return {
        "records": [record.as_dict() for record in records],
        "revisions": [old.as_dict() for old in await store.revisions("sample", records)],
        "quarantine": [entry.as_dict() for entry in await everything(store.quarantined("sample"))],
        "notes": [await store.list_notes("sample", "day")],
    }
