"""Where one spider's WARC files lie: a folder, or a prefix in an S3 bucket.

A file is written once, whole. Its name starts with its time, so names sort by age.
"""

import base64
import hashlib
import os
import re
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from scrapy.settings import BaseSettings

from crawler.config.table import FleetSettings
from crawler.errors import ConfigError
from crawler.stores import s3
from crawler.stores.urls import describe

# Nothing else is ever listed, and so nothing else is ever deleted.
_NAME = re.compile(r"\d{4}-\d\d-\d\d/\d{6}\.\d{6}-[0-9a-f]{8}\.warc\.gz(\.partial)?")
_PARTIAL = ".partial"
# The records and the embedded Redis may share the disk, and they matter more.
_SPARE_BYTES = 256 * 1024 * 1024


def _stamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d/%H%M%S.%f}"


class WarcStorage(ABC):
    """The place of one spider's WARC files. Its methods block, and raise OSError if it is away."""

    def __init__(self, location: str, retention: float) -> None:
        self.location = location
        self.retention = retention

    def add(self, content: bytes) -> str:
        """Write a file, and return its path or URL."""
        name = f"{_stamp(datetime.now(UTC))}-{secrets.token_hex(4)}.warc.gz"
        self._put(name, content)
        return f"{self.location}/{name}"

    def names(self) -> list[str]:
        """The files that have not expired, oldest first."""
        cutoff = self._cutoff()
        return [name for name in self._ours() if name >= cutoff and not name.endswith(_PARTIAL)]

    def read_from(self, pointer: str) -> bytes:
        """The file that ``FILE#OFFSET`` names, from that offset. Its folder may have moved."""
        path, _, offset = pointer.rpartition("#")
        name = "/".join(path.split("/")[-2:])
        if not (_NAME.fullmatch(name) and offset.isdecimal()):
            raise FileNotFoundError(pointer)
        return self.read(name)[int(offset) :]

    def expire(self) -> int:
        """Delete the files that are older than the retention, and count them."""
        cutoff, count = self._cutoff(), 0
        expired = takewhile(lambda name: name < cutoff, self._ours())
        while names := list(islice(expired, 1000)):
            self._delete(names)
            count += len(names)
        return count

    def try_writing(self) -> None:
        """Write a file and delete it again."""
        name = self.add(b"fleet doctor").removeprefix(f"{self.location}/")
        self._delete([name])

    def _cutoff(self) -> str:
        now = datetime.now(UTC)
        return _stamp(now - timedelta(seconds=min(self.retention, now.timestamp())))

    def _ours(self) -> Iterator[str]:
        return filter(_NAME.fullmatch, self._list())

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Raises FileNotFoundError for a file that is gone."""

    @abstractmethod
    def _put(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def _list(self) -> Iterator[str]:
        """Every name, in order."""

    @abstractmethod
    def _delete(self, names: Sequence[str]) -> None: ...


class FolderStorage(WarcStorage):
    """WARC files in a folder, with a subfolder a day."""

    def __init__(self, path: Path, retention: float) -> None:
        super().__init__(str(path), retention)
        self._path = path

    def read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def try_writing(self) -> None:
        # In the nearest folder that exists, so that none is left behind.
        nearest = next(folder for folder in self._path.parents if os.path.exists(folder))
        with TemporaryDirectory(dir=nearest) as scratch:
            FolderStorage(Path(scratch), self.retention).add(b"fleet doctor")

    def _put(self, name: str, content: bytes) -> None:
        partial = self._path / (name + _PARTIAL)
        partial.parent.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(partial.parent).free < _SPARE_BYTES + len(content):
            raise OSError(f"less than {_SPARE_BYTES >> 20} MB of the disk is free")
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.rename(self._path / name)

    def _list(self) -> Iterator[str]:
        for day in _entries(self._path):
            if (self._path / day).is_dir():
                yield from (f"{day}/{name}" for name in _entries(self._path / day))

    def _delete(self, names: Sequence[str]) -> None:
        for name in names:
            (self._path / name).unlink(missing_ok=True)
        # Another worker may be about to write into today's.
        for day in {name[:10] for name in names} - {_stamp(datetime.now(UTC))[:10]}:
            with suppress(OSError):
                (self._path / day).rmdir()


def _entries(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:
        return []


class S3Storage(WarcStorage):
    """WARC files under a prefix in an S3 bucket."""

    def __init__(self, url: str, retention: float, settings: BaseSettings) -> None:
        super().__init__(url, retention)
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/"
        # Jobs wait for their evidence, so do not keep them long.
        limits = {"connect_timeout": 3, "read_timeout": 10, "retries": {"max_attempts": 1}}
        self._client = s3.client(settings, "FLEET_EVIDENCE_STORE", **limits)

    @contextmanager
    def _as_os_error(self) -> Iterator[None]:
        try:
            yield
        except self._client.exceptions.NoSuchKey:
            raise FileNotFoundError("it is no longer there") from None
        except s3.errors() as error:
            raise OSError(str(error)) from None

    def read(self, name: str) -> bytes:
        with self._as_os_error():
            answer = self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            return bytes(answer["Body"].read())

    def _put(self, name: str, content: bytes) -> None:
        md5 = base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
        with self._as_os_error():
            self._client.put_object(
                Bucket=self._bucket, Key=self._prefix + name, Body=content, ContentMD5=md5
            )

    def _list(self) -> Iterator[str]:
        with self._as_os_error():
            lister = self._client.get_paginator("list_objects_v2")
            for page in lister.paginate(Bucket=self._bucket, Prefix=self._prefix):
                yield from (each["Key"][len(self._prefix) :] for each in page.get("Contents", ()))

    def _delete(self, names: Sequence[str]) -> None:
        objects = [{"Key": self._prefix + name} for name in names]
        with self._as_os_error():
            try:
                answer = self._client.delete_objects(
                    Bucket=self._bucket, Delete={"Objects": objects}
                )
            except self._client.exceptions.ClientError:
                # Some servers lack that call, or want the MD5 that boto3 stopped sending in 1.36.
                for each in objects:
                    self._client.delete_object(Bucket=self._bucket, **each)
                return
        if refused := answer.get("Errors"):
            raise OSError(f"cannot delete {refused[0]['Key']}: {refused[0]['Message']}")


def warc_storage(settings: BaseSettings, spider: str) -> WarcStorage:
    values = FleetSettings(settings)
    retention = values.FLEET_EVIDENCE_RETENTION
    place = str(values.FLEET_EVIDENCE_STORE or values.FLEET_DIR / "evidence").strip()
    folder = quote(spider, safe="")
    if re.fullmatch(r"s3://[\w.-]+(/[^@?]*)?", place):
        return S3Storage(f"{place.rstrip('/')}/{folder}", retention, settings)
    if "://" in place.removeprefix("file://"):
        raise ConfigError(
            f"FLEET_EVIDENCE_STORE is {describe(place)!r}. Set it to a folder or to "
            "s3://BUCKET/PREFIX, with any login in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return FolderStorage(
        Path(place.removeprefix("file://")).expanduser().resolve() / folder, retention
    )
