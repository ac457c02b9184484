"""What commands do with brokers. No client is imported until a broker is used."""

import asyncio
import dataclasses
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from scrapy.settings import BaseSettings

from crawler.brokers.address import BrokerAddress, Purpose, parse
from crawler.brokers.backlog import board
from crawler.brokers.base import BATCH, Broker, BrokerDown, Message, QueueDepth, deliver
from crawler.brokers.config import BrokerConfig
from crawler.brokers.envelopes import seed_message
from crawler.brokers.factory import connected_broker
from crawler.brokers.letters import is_selected, letter_view
from crawler.errors import FleetError
from crawler.frontier.crawl import Crawl, read_counts
from crawler.frontier.dead import Selection
from crawler.outage import OutagePolicy
from crawler.stores.schema import load_schemas

_VIEW_TIMEOUT = 5
View = dict[str, Any]
#: Is given a page of the selected dead letters.
_Action = Callable[[Broker, dict[Message, View]], Awaitable[None]]


async def publish_seeds(url: str, crawl_name: str, seeds: Iterable[bytes]) -> int:
    """Returns their count, once the broker has confirmed every one."""
    count, remaining = 0, iter(seeds)
    async with connected_broker(parse(url, Purpose.SEEDS, "--to").named(crawl_name)) as broker:
        await broker.declare()
        while batch := [seed_message(raw) for raw in itertools.islice(remaining, 4 * BATCH)]:
            try:
                for refusal in filter(None, await deliver(broker, batch, OutagePolicy())):
                    raise FleetError(f"{broker.address} will not take a seed: {refusal}.")
            except FleetError as error:
                raise FleetError(
                    f"{error} The first {count:,} seeds were published, and some of the next "
                    f"{len(batch):,} may have been."
                ) from None
            count += len(batch)
    return count


async def queue_views(settings: BaseSettings, crawl: Crawl) -> list[View]:
    """One for each queue that exists, and one with an ``error`` for a broker that is away."""
    addresses = BrokerConfig.read(settings).addresses(crawl.name)
    if not addresses:
        return []
    held = read_counts((await board(crawl, survey=True))[b"held"])
    found = await asyncio.gather(*(_views(one, held.get(str(one))) for one in addresses))
    return [view for views in found for view in views]


async def _views(address: BrokerAddress, held: int | None) -> list[View]:
    blank = dict.fromkeys(("ready", "unacknowledged", "dead", "lag", "consumers", "error"))
    about = {
        "broker": address.server,
        "queue": address.queue,
        "holds": address.purpose.name.lower(),
    }
    try:
        async with asyncio.timeout(_VIEW_TIMEOUT), connected_broker(address) as broker:
            if not await broker.exists():
                return []
            depths = await broker.depths()
            dead = None if address.purpose is Purpose.SPILL else await broker.count_dead()
            await _count_unacknowledged(address, depths, held)
    except (FleetError, TimeoutError) as error:
        return [about | blank | {"error": str(error) or f"{address.server} does not answer."}]
    if address.is_kafka:
        return [about | blank | {"lag": sum(depth.ready for depth in depths), "dead": dead}]
    if address.purpose is Purpose.SPILL:
        unacknowledged = sum(depth.unacknowledged or 0 for depth in depths)
        ready = sum(depth.ready for depth in depths)
        depths = [QueueDepth(address.queue, ready, depths[0].consumers, unacknowledged)]
    views = [about | blank | dataclasses.asdict(depth) for depth in depths]
    # The lanes share one dead-letter queue.
    views.sort(key=lambda view: view["queue"] != address.queue)
    return [views[0] | {"dead": dead}, *views[1:]]


async def _count_unacknowledged(
    address: BrokerAddress, depths: list[QueueDepth], held: int | None
) -> None:
    """AMQP has no such count. The management API has, and so have our own workers."""
    for depth in depths:
        if held is not None:
            depth.unacknowledged = held if depth.queue == address.queue else 0
        elif not depth.consumers:
            depth.unacknowledged = 0
    if "management" in address.options:
        import aiohttp

        for depth in depths:
            url, login = address.management_request("queues", depth.queue)
            asking = aiohttp.request("GET", url, headers=login, timeout=aiohttp.ClientTimeout(2))
            with suppress(aiohttp.ClientError, TimeoutError, KeyError, ValueError):
                async with asking as response:
                    depth.unacknowledged = (await response.json())["messages_unacknowledged"]


async def check(settings: BaseSettings) -> list[tuple[bool, str]]:
    """Whether each broker in the settings answers. Creates nothing."""
    addresses = BrokerConfig.read(settings).addresses()
    findings = []
    for address in {(one.server, one.user, one.setting): one for one in addresses}.values():
        try:
            async with connected_broker(address):
                findings.append((True, f"{address.server} answers ({address.setting})."))
        except FleetError as error:
            findings.append((False, str(error)))
    return findings


@dataclasses.dataclass
class DeadLetters:
    """The selected dead letters of a broker.

    A URL that names no queue stands for the crawl's seeds and its records.
    """

    url: str
    crawl_name: str
    selection: Selection
    #: Supplies the schemas that explain a record.
    settings: BaseSettings

    async def read(self) -> AsyncIterator[View]:
        """Shaped like the frontier's."""
        found: list[View] = []

        async def look(broker: Broker, letters: dict[Message, View]) -> None:
            found.extend(view | {"queue": broker.address.dead_queue} for view in letters.values())

        await self._scan(look, remove=False)
        for view in found:
            yield view

    async def replay(self) -> int:
        return await self._scan(_put_back)

    async def purge(self) -> int:
        return await self._scan(None)

    async def _scan(self, act: _Action | None, remove: bool = True) -> int:
        """Counts them."""
        schemas = load_schemas(self.settings)
        passed: set[int] = set()

        async def pick(broker: Broker, page: list[Message]) -> Collection[Message]:
            views = {m: letter_view(m, _purpose_of(m, broker), schemas) for m in page}
            chosen, fresh = [m for m in page if is_selected(views[m], self.selection)], {}
            for message in chosen:
                # A consumer that died between publishing a letter and its commit leaves two.
                if (mark := hash((message.id, message.body))) not in passed:
                    passed.add(mark)
                    fresh[message] = views[message]
            if act and fresh:
                await act(broker, fresh)
            return chosen if remove else ()

        records = parse(self.url, Purpose.RECORDS, "--from").named(self.crawl_name)
        seeds = parse(self.url, Purpose.SEEDS, "--from").named(self.crawl_name)
        for address in [seeds] if records.queue == seeds.queue else [records, seeds]:
            async with connected_broker(address) as broker:
                if await broker.exists() or address is seeds:
                    await broker.scan_dead(partial(pick, broker))
        return len(passed)


def _purpose_of(message: Message, broker: Broker) -> Purpose:
    """A URL that names a queue does not say what it holds."""
    is_record = b'"fleet_record"' in message.body or broker.address.queue.endswith(Purpose.RECORDS)
    return Purpose.RECORDS if is_record else Purpose.SEEDS


async def _put_back(broker: Broker, letters: dict[Message, View]) -> None:
    """In their queue, as new messages."""
    if not await broker.exists():
        raise BrokerDown(f"{broker.address} is gone. Start its consumer, which creates it.")
    again = [Message(message.body, message.key) for message in letters]
    for refusal in filter(None, await deliver(broker, again, OutagePolicy(), direct=True)):
        raise FleetError(f"{broker.address} will not take a dead letter back: {refusal}.")


async def purge_spill(settings: BaseSettings, crawl_name: str) -> int:
    """Forget the crawl's spilled jobs, for a reset. Returns their count."""
    if (address := BrokerConfig.read(settings).spill_queue) is None:
        return 0
    async with connected_broker(address.named(crawl_name)) as broker:
        return await broker.purge() if await broker.exists() else 0
