"""What ``fleet feed`` does, in a crawler that crawls nothing."""

from collections.abc import Mapping

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.extensions.feedexport import FeedExporter

from crawler.errors import ConfigError, FleetError
from crawler.pipelines.feeds.items import items_of
from crawler.pipelines.feeds.spool import WRITTEN, Spool, spool_store
from crawler.pipelines.feeds.writer import feeds_of, shown, write_feeds
from crawler.policy.verdict import Verdict
from crawler.stores.base import Store


async def write_by_hand(crawler: Crawler, run: str, arguments: Mapping[str, str]) -> str:
    """Write the crawler's feeds from the spool of ``run``, a number or "last". Says what it did."""
    assert crawler.spider is not None
    try:
        feeds = feeds_of(FeedExporter(crawler))
    except NotConfigured:
        raise ConfigError("Give a feed that Scrapy can write: -O FILE, -o FILE or FEEDS.") from None
    store = spool_store(crawler.settings, create=False)
    try:
        await store.open()
        spool = await _choose(store, crawler.spider.name, run, arguments)
        names = ", ".join(shown(feed.uri(spool.run, 1)) for feed in feeds)
        async with items_of(spool) as items:
            reasons = await write_feeds(feeds, spool, items, again=True)
        texts = [reason.text for reason in reasons]
        if any(reason.verdict is Verdict.FAILED for reason in reasons):
            raise FleetError("\n".join([*texts, "The items are still kept."]))
        written = await spool.get(WRITTEN)
        if written is None and not await _is_followed(spool):
            what = f"the items that run {spool.run} has so far"
        else:
            what = f"the items of run {spool.run}"
            await spool.put(WRITTEN, [*(written or ()), *(feed.id for feed in feeds)])
        return "\n".join([*texts, f"Wrote {what} to {names}."])
    finally:
        await store.close()


async def _is_followed(spool: Spool) -> bool:
    """Whether its crawl has had a later run, so that nothing more will come to it."""
    kept = await Spool.all(spool.store, spool.spider)
    return any(other.crawl == spool.crawl and other.run > spool.run for other, _ in kept)


async def _choose(store: Store, spider: str, run: str, arguments: Mapping[str, str]) -> Spool:
    kept = await Spool.all(store, spider)
    for spool, given in reversed(kept):
        if run == str(spool.run) or (run.lower() == "last" and arguments.items() <= given.items()):
            return spool
    if not kept:
        raise FleetError(
            f"{store.description} has no items for a feed of {spider}. They are kept by a crawl "
            "with a feed and FLEET_FEEDS=run. Use its FLEET_STORE and FLEET_DIR."
        )
    numbers = ", ".join(str(spool.run) for spool, _ in kept[-10:])
    raise FleetError(f"No such run of {spider} has its items kept. These have: {numbers}.")
