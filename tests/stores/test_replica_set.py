"""MongoDB as a replica set of three, whose primary changes."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pymongo
import pytest

from crawler.errors import StoreUnavailable
from crawler.outage import OutagePolicy
from crawler.stores import RecordFilter, WriteResult
from crawler.stores.merge import MergeRule
from tests.support.databases import MongoServer, article, everything, opened
from tests.support.wait import wait_for

RULE = MergeRule()


class Member(MongoServer):
    def command(self) -> list:
        options = "--replSet", "fleet", "--oplogSize", "64"
        return [*super().command(), *options, "--setParameter", "enableTestCommands=1"]

    def ask(self, *command, **options):
        with pymongo.MongoClient(self.host, self.port, directConnection=True) as client:
            return client.admin.command(*command, **options)

    def is_ahead(self) -> bool:
        """Whether it has writes that no majority has."""
        times = self.ask("replSetGetStatus")["optimes"]
        return times["appliedOpTime"]["ts"] > times["lastCommittedOpTime"]["ts"]


class ReplicaSet:
    def __init__(self, members):
        self.members = members
        self.hosts = [f"{member.host}:{member.port}" for member in members]
        config = {
            "_id": "fleet",
            "members": [{"_id": n, "host": host} for n, host in enumerate(self.hosts)],
            # Only the tests call elections, however busy the machine is.
            "settings": {"electionTimeoutMillis": 120_000, "heartbeatIntervalMillis": 200},
        }
        members[0].ask("replSetInitiate", config)
        # New members have no vote at first.
        wait_for(lambda: self.primary().ask("replSetGetStatus")["votingMembersCount"] == 3)
        # A member's initial sync copies whatever ``not_replicating`` says.
        wait_for(lambda: sum(member.ask("hello")["secondary"] for member in members) == 2)

    def primary(self) -> Member:
        """Elects one if there is none."""

        def elected():
            running = [member for member in self.members if member.running]
            for member in running:
                hello = member.ask("hello")
                if "me" in hello and hello.get("primary") == hello["me"]:
                    return hello["isWritablePrimary"] and member
            for member in running:
                with contextlib.suppress(pymongo.errors.OperationFailure):
                    member.ask("replSetStepUp")
                    break

        return wait_for(elected)

    def url(self, database: str, options: str = "") -> str:
        return f"mongodb://{','.join(self.hosts)}/{database}?replicaSet=fleet{options}"

    def _stop_copying(self, mode: str) -> None:
        for member in self.members:
            if member.running:
                member.ask("configureFailPoint", "stopReplProducer", mode=mode)

    @contextlib.contextmanager
    def not_replicating(self):
        """The secondaries keep their votes and copy nothing, as if they were arbiters."""
        self._stop_copying("alwaysOn")
        try:
            yield
        finally:
            self._stop_copying("off")


@pytest.fixture(scope="module")
def replica_set(tmp_path_factory):
    members = [Member(tmp_path_factory.mktemp("member")) for _ in range(3)]
    try:
        with ThreadPoolExecutor() as threads:
            list(threads.map(Member.start, members))
        yield ReplicaSet(members)
    finally:
        for member in members:
            member.kill()


class Waiting(OutagePolicy):
    async def wait(self, error):
        await asyncio.sleep(0.05)


async def test_a_write_that_no_majority_takes_is_an_outage_also_when_repeated(replica_set):
    async with opened(replica_set.url("lagging", "&wTimeoutMS=300")) as store:
        with replica_set.not_replicating():
            for _ in range(2):
                with pytest.raises(StoreUnavailable, match="waiting for replication"):
                    await store.write("news", [article(1)], RULE)
        store.outage_policy = Waiting()
        await store.write("news", [article(1)], RULE)
        assert await store.known("news", ["1"]) == {"1"}


async def test_a_url_with_w_1_needs_only_the_primary(replica_set):
    async with opened(replica_set.url("alone", "&w=1")) as store, asyncio.timeout(20):
        with replica_set.not_replicating():
            assert await store.write("news", [article(1)], RULE) == [WriteResult.NEW]
            assert await store.write("news", [article(1, 5, title="B")], RULE) == [
                WriteResult.CHANGED
            ]


async def test_no_record_or_revision_is_lost_when_the_primary_steps_down_or_dies(replica_set):
    url, keys = replica_set.url("failover"), range(10)
    rounds = {"a": 0, "b": 0}
    finished = False

    async def writer(name):
        async with opened(url) as store:
            store.outage_policy = Waiting()
            while not finished:
                at = rounds[name]
                batch = [article(f"{name}{key}", at, title=f"v{at}") for key in keys]
                outcomes = await store.write("news", batch, RULE)
                assert set(outcomes) <= {
                    WriteResult.NEW,
                    WriteResult.CHANGED,
                    WriteResult.UNCHANGED,
                }
                rounds[name] += 1

    def progress():
        before = dict(rounds)
        wait_for(lambda: all(rounds[name] > before[name] + 2 for name in rounds))

    def faults():
        progress()
        replica_set.primary().ask("replSetStepDown", 1, secondaryCatchUpPeriodSecs=0, force=True)
        replica_set.primary()
        progress()
        primary = replica_set.primary()
        # What only the primary has when it dies must not have been answered.
        with replica_set.not_replicating():
            wait_for(primary.is_ahead)
            primary.kill()
        replica_set.primary()
        progress()

    async with asyncio.TaskGroup() as group:
        for name in rounds:
            group.create_task(writer(name))
        await asyncio.to_thread(faults)
        finished = True

    async with opened(url) as store:
        records = await everything(store.records("news", RecordFilter()))
        assert len(records) == len(keys) * len(rounds)
        for record in records:
            versions = [*await store.revisions("news", [record]), record]
            assert [(each.revision, each.as_dict()["title"]) for each in versions] == [
                (at + 1, f"v{at}") for at in range(rounds[record.key[0]])
            ]
