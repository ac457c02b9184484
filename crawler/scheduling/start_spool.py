"""Start requests that were read ahead of the room in Redis."""

import pickle
import sqlite3
from collections import Counter
from itertools import islice

from crawler.errors import FleetError
from crawler.frontier.batches import job_bytes
from crawler.frontier.jobs import NewJob


class StartSpool:
    """A temporary file of jobs, which come out in order, all together or by host.

    It need not outlast the worker: a ``start()`` that is cut short runs again.
    """

    def __init__(self) -> None:
        self.count = self.bytes = 0
        #: How many jobs each host has here.
        self.hosts: Counter[str] = Counter()
        # With no name, SQLite makes a file only once its cache is full, and deletes it itself.
        self._file = sqlite3.connect("")
        self._run("PRAGMA journal_mode = OFF")
        self._run("CREATE TABLE jobs (number INTEGER PRIMARY KEY, host TEXT, job BLOB)")
        self._run("CREATE INDEX by_host ON jobs (host)")

    def _run(self, statement: str, *values: object) -> list[tuple[int, bytes]]:
        try:
            return self._file.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            raise FleetError(
                f"Cannot keep start requests in a temporary file ({error}). Set TMPDIR to a folder "
                "with 500 MB free, and run the crawl again: it resumes."
            ) from None

    def add(self, job: NewJob) -> None:
        self._run("INSERT INTO jobs (host, job) VALUES (?, ?)", job.host, pickle.dumps(job))
        self.count += 1
        self.bytes += job_bytes(job)
        self.hosts[job.host] += 1

    def take(self, host: str | None = None) -> NewJob:
        """The oldest job, or the host's oldest."""
        where, values = ("", ()) if host is None else ("WHERE host = ?", (host,))
        query = f"SELECT number, job FROM jobs {where} ORDER BY number LIMIT 1"
        ((number, packed),) = self._run(query, *values)
        self._run("DELETE FROM jobs WHERE number = ?", number)
        job: NewJob = pickle.loads(packed)
        self.count -= 1
        self.bytes -= job_bytes(job)
        self.hosts[job.host] -= 1
        if not self.hosts[job.host]:
            del self.hosts[job.host]
        return job

    def next_hosts(self, most: int) -> list[str]:
        """Some of its hosts, each in its turn."""
        hosts = list(islice(self.hosts, most))
        for host in hosts:
            self.hosts[host] = self.hosts.pop(host)
        return hosts

    def close(self) -> None:
        self._file.close()
