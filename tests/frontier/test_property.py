"""Random calls from several owners, checked against a model after every step."""

import random
from collections import Counter, defaultdict

import msgpack
import pytest

from crawler.frontier import dead
from crawler.frontier.jobs import StoredJob
from tests.frontier.helpers import LONG, Owner, Reader, crawl_on, job, pass_time, release_of, terms

HOSTS = ["a.test", "b.test", "c.test"]
CONCURRENCY = 3
EXPIRIES_ALLOWED = 5
ENDS = {"done": "done", "skip": "skipped", "dead": "dead", "moved": "moved"}


class Model:
    """Acts at random, and works out from the calls alone where every job must be."""

    def __init__(self, crawl, seed):
        self.crawl, self.random = crawl, random.Random(seed)
        self.owners = [self._new_owner() for _ in range(4)]
        self.jobs = {}
        #: By id: "waiting", the name of its owner, or how it ended.
        self.states = {}
        self.expiries = Counter()
        self.tally = Counter()
        #: Each by (owner, shard).
        self.leases, self.settled = defaultdict(list), defaultdict(list)
        self.permits, self.replies = defaultdict(list), {}
        self.overdue, self.reaped, self.silent = set(), set(), set()
        self.happened = Counter()

    def _new_owner(self):
        return Owner(self.crawl, terms(CONCURRENCY))

    def _some(self, things, share=0.5):
        return [thing for thing in things if self.random.random() < share]

    async def step(self):
        owner, host = self.random.choice(self.owners), self.random.choice(HOSTS)
        place = (owner, self.crawl.shard_of(host))
        weights = {self.call: 70, self.repeat: 8, self.miss_deadline: 3, self.die: 4}
        weights |= {self.leave: 2, self.replay: 3, self.wait: 10}
        (action,) = self.random.choices(list(weights), list(weights.values()))
        if place in self.reaped:
            action = self.answer_late
        elif owner in self.silent:
            action = self.wait if place in self.overdue else self.leave
        await action(place, host)

    def _new_jobs(self, host):
        numbers = self.random.choices(range(60), k=self.random.choice([0, 0, 1, 4]))
        return [
            job(
                f"{host}/{number}",
                host,
                pool="browser" if number % 7 == 0 else "default",
                priority=number % 3 - 1,
                filtered=number % 5 > 0,
            )
            for number in numbers
        ]

    def _answer(self, place, lease):
        outcome = self.random.choice([*ENDS, "retry", "back", "back", "expire", "expire"])
        details = {"label": "why", "wait": self.random.choice([0, LONG * 1000])}
        self.leases[place].remove(lease)
        self.settled[place].append(lease)
        self.happened[outcome] += 1
        self.states[lease.job.id] = ENDS.get(outcome, "waiting")
        if outcome == "expire":
            self._expire(lease)
        elif outcome == "retry":
            details["payload"], self.expiries[lease.job.id] = lease.job.payload, 0
            self.tally["retried:why"] += 1
        elif outcome in {"done", "skip", "dead"}:
            self.tally[ENDS[outcome]] += 1
        if outcome == "done" and self.random.random() < 0.5:
            return str(lease.token)
        return [lease.token, outcome, details]

    def _release(self, permit):
        share = self.random.random()
        return permit.host if share > 0.6 else release_of(permit) | {"unused": share < 0.3}

    def _expire(self, lease):
        self.expiries[lease.job.id] += 1
        is_spent = self.expiries[lease.job.id] == EXPIRIES_ALLOWED
        self.states[lease.job.id] = "dead" if is_spent else "waiting"
        self.tally.update(expired=1, dead=int(is_spent))

    async def call(self, place, host):
        owner, shard = place
        new, known = self._new_jobs(host), []
        for position, one in enumerate(new):
            if one.id in self.jobs:
                known.append(position)
            else:
                self.jobs[one.id], self.states[one.id] = one, "waiting"
        again = [[lease.token, "done"] for lease in self._some(self.settled[place][-3:], 0.2)]
        answers = again + [self._answer(place, one) for one in self._some(self.leases[place])]
        freed = self._some(self.permits[place], 0.7)
        self.permits[place] = [one for one in self.permits[place] if one not in freed]
        self.overdue.discard(place)
        reap = self.random.random() < 0.5
        for other in [one for one in self.overdue if reap and one[1] == shard]:
            self.overdue.remove(other)
            self.reaped.add(other)
            self.permits[other] = []
            for lease in self.leases[other]:
                self._expire(lease)
                self.happened["reaped"] += 1
        reply = self.replies[place] = await owner.on(
            host,
            new=new,
            answers=answers,
            releases=[self._release(one) for one in freed],
            want=self.random.choice([0, 1, 2, 8]),
            empty_handed=self.random.random() < 0.8,
            reap=reap,
        )
        assert reply[b"known"] == known
        self.happened.update(known=len(known), answered_again=len(again))
        for lease in owner.leases_in(reply):
            assert self.states[lease.job.id] == "waiting"
            sent = self.jobs[lease.job.id]
            for field in ("host", "pool", "priority", "payload"):
                assert getattr(lease.job, field) == getattr(sent, field)
            self.states[lease.job.id] = owner.name
            self.leases[place].append(lease)
            self.permits[place].append(lease.permit)

    async def repeat(self, place, _):
        if place in self.replies:
            assert await place[0].repeat(place[1]) == self.replies[place]
            self.overdue.discard(place)
            self.happened["repeated"] += 1

    async def answer_late(self, place, host):
        owner, shard = place
        answers = [[lease.token, "done"] for lease in self.leases.pop(place, ())]
        reply = await owner.exchange(shard, self._new_jobs(host), answers=answers, want=5)
        assert reply[b"status"] == b"lost"
        self.happened["late"] += len(answers)
        await self.leave(place, host)

    def _places(self, owner):
        return [(owner, shard) for shard in owner.seq]

    async def miss_deadline(self, place, _):
        await place[0].miss_deadline()
        self.overdue |= set(self._places(place[0])) - self.reaped

    async def die(self, place, host):
        await self.miss_deadline(place, host)
        await place[0].die()
        self.silent.add(place[0])
        for own in self._places(place[0]):
            self.permits[own] = []
        if set(self.owners) <= self.silent:
            await self.leave(place, host)

    async def leave(self, place, _):
        owner = place[0]
        await owner.leave()
        for own in self._places(owner):
            self.overdue.discard(own)
            self.permits[own] = []
            for lease in self.leases.pop(own, ()):
                if own not in self.reaped:
                    self.states[lease.job.id] = "waiting"
                    self.happened["handed_back"] += 1
        self.owners[self.owners.index(owner)] = self._new_owner()

    async def replay(self, _, host):
        letters = [
            name
            for name, one in self.jobs.items()
            if one.host == host and self.states[name] == "dead"
        ]
        assert await dead.replay(self.crawl, dead.Selection(host=host)) == len(letters)
        for name in letters:
            self.states[name], self.expiries[name] = "waiting", 0
        self.happened["replayed"] += len(letters)

    async def wait(self, _, host):
        await pass_time(self.crawl, LONG, host)

    async def drain(self):
        """One owner finishes all that is left."""
        for owner in list(self.owners):
            await self.leave((owner, None), None)
        owner = Owner(self.crawl, terms(CONCURRENCY))
        while waiting := [name for name, state in self.states.items() if state == "waiting"]:
            host = self.jobs[waiting[0]].host
            await pass_time(self.crawl, LONG, host)
            for lease in await owner.lease(host=host, empty_handed=True):
                assert self.states[lease.job.id] == "waiting"
                await owner.finish(lease)
                self.states[lease.job.id] = "done"
                self.tally["done"] += 1


def check(model, keys):
    places, tally, permits = defaultdict(list), Counter(), Counter()
    for shard in model.crawl.shards:
        own = {
            name.removeprefix(shard.crawl): value
            for name, value in keys.items()
            if name.startswith(shard.crawl)
        }
        for job_id, state in check_shard(own):
            places[job_id].append(state)
        tally.update({name.decode(): int(n) for name, n in own.get("tally", {}).items()})
    kept = {name: [state] for name, state in model.states.items() if state not in {"done", "moved"}}
    assert places == kept
    for name in ("done", "skipped", "dead", "expired", "retried:why"):
        assert tally[name] == model.tally[name], name

    for host in HOSTS:
        shard = model.crawl.shard_of(host)
        state = msgpack.unpackb(keys[shard.host(host)]) if shard.host(host) in keys else {}
        for name, held in dict(state.get("holders", ())).items():
            permits[host, name] += held if shard.alive(name) in keys else 0
        assert sum(n for (of, _), n in permits.items() if of == host) <= CONCURRENCY
    granted = [permit for held in model.permits.values() for permit in held]
    assert permits == Counter((permit.host, permit.owner) for permit in granted)


def check_shard(keys):
    """Checks that its indexes and counters are true. Returns each job's id and state."""

    def read(packed):
        return StoredJob.read(msgpack.unpackb(packed, raw=True)).id

    found, level = [], Counter()
    lanes, indexed_lanes, ready = set(), set(), set()
    for name, value in keys.items():
        kind, _, rest = name.partition(":")
        if kind == "queue":
            priority, pool, host = rest.split("|")
            lanes.add((pool, host, priority))
            level.update({"queued": len(value), f"queued:{pool.partition('!')[0]}": len(value)})
            found += [(entry[:8], "waiting") for entry in value]
        elif kind == "lanes":
            indexed_lanes |= {(*rest.split("|"), priority.decode()) for priority in value}
        elif kind == "ready":
            ready |= {(rest, host.decode()) for host in value}
        elif kind == "leases":
            assert rest.encode() in keys["owners"], "nobody would ever reap these leases"
            level["leased"] += len(value)
            found += [(read(packed), rest) for packed in value.values()]
    found += [(read(packed), "waiting") for packed in keys.get("delayed", ())]
    found += [(read(packed), "skipped") for packed in keys.get("skips", ())]
    found += [(read(packed), "dead") for packed in keys.get("dead", {}).values()]
    assert indexed_lanes == lanes
    assert ready == {(pool, host) for pool, host, _ in lanes}
    counted = {name.decode(): int(n) for name, n in keys.get("level", {}).items()}
    assert level == Counter({n: counted[n] for n in counted if n.startswith(("queued", "leased"))})
    return found


async def explore(server, seed, steps):
    async with crawl_on(server.url) as crawl:
        model = Model(crawl, seed)
        with Reader(server) as reader:
            for _ in range(steps):
                await model.step()
                check(model, reader.read())
            await model.drain()
            check(model, reader.read())
        assert await crawl.is_drained()
    return model.happened


@pytest.mark.parametrize("seed", [1, 2, 3])
async def test_every_job_is_always_in_exactly_one_state(redis_server, seed):
    happened = await explore(redis_server, seed, steps=600)
    assert set(+happened) == {
        *ENDS,
        *("retry", "back", "expire", "known", "answered_again", "repeated"),
        *("reaped", "late", "handed_back", "replayed"),
    }


async def test_every_job_is_always_in_exactly_one_state_on_a_cluster(secured_redis):
    with secured_redis("cluster") as server:
        happened = await explore(server, seed=4, steps=300)
    assert happened["done"]
    assert happened["reaped"]
