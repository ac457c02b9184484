"""The limits: the spider's work in a plain aiohttp loop. Arguments: URL CONCURRENCY PARSER.

PARSER is parsel, which a spider's selectors are, or native: selectolax, with isal to decompress.
"""

import asyncio
import sys
from functools import partial
from urllib.parse import urljoin

import aiohttp
import parsel
import uvloop

from benchmarks.throughput.meter import Meter


def read_with_parsel(url: str, text: str) -> tuple[str | None, list[str]]:
    page = parsel.Selector(text)
    links = [urljoin(url, link) for link in page.css("a::attr(href)").getall()]
    return page.css("title::text").get(), links


def read_natively(parser, url: str, text: str) -> tuple[str | None, list[str]]:
    page, origin = parser(text), url[: url.index("/", 8)]
    hrefs = (link.attrs["href"] for link in page.css("a[href]"))
    # The site's links need no more than this, so no URL library could be faster.
    links = [origin + href if href[0] == "/" else href for href in hrefs]
    return page.css_first("title").text(), links


async def crawl(start_url: str, concurrency: int, parser: str) -> None:
    read = read_with_parsel
    if parser == "native":
        from isal import isal_zlib
        from selectolax.lexbor import LexborHTMLParser

        aiohttp.set_zlib_backend(isal_zlib)
        read = partial(read_natively, LexborHTMLParser)
    seen = {start_url}
    waiting = asyncio.Queue()
    waiting.put_nowait(start_url)
    meter = Meter()

    async def work(session: aiohttp.ClientSession) -> None:
        while True:
            url = await waiting.get()
            async with session.get(url, ssl=False) as response:
                title, links = read(url, await response.text())
            meter.process_item({"url": url, "title": title})
            for link in links:
                if link not in seen:
                    seen.add(link)
                    waiting.put_nowait(link)
            waiting.task_done()

    meter.open_spider()
    async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as group:
        workers = [group.create_task(work(session)) for _ in range(concurrency)]
        await waiting.join()
        for worker in workers:
            worker.cancel()
    meter.close_spider()


if __name__ == "__main__":
    uvloop.run(crawl(sys.argv[1], int(sys.argv[2]), sys.argv[3]))
