"""One line of live progress at the bottom of a terminal."""

import asyncio
import logging
import shutil
import sys
from collections import deque
from time import monotonic

from crawler.frontier.crawl import Crawl, Figures

_CLEAR = "\r\x1b[K"


def progress_line(name: str, figures: Figures, pace: float) -> str:
    level, tally = figures.level, figures.tally
    line = (
        f"{name}: {tally['done']:,} done, {level['queued'] + level['delayed']:,} waiting, "
        f"{level['leased']:,} leased, {tally['skipped']:,} skipped, {tally['dead']:,} dead"
    )
    return f"{line}, {pace:,.1f}/s" if pace else line


def _clear_before_log(record: logging.LogRecord) -> bool:
    sys.stderr.write(_CLEAR)
    return True


async def show_progress(crawl: Crawl) -> None:
    """Redraws until cancelled. Returns at once if standard error is not a terminal."""
    if not sys.stderr.isatty():
        return
    handlers = [h for h in logging.root.handlers if getattr(h, "stream", None) is sys.stderr]
    for handler in handlers:
        handler.addFilter(_clear_before_log)
    samples: deque[tuple[float, int]] = deque(maxlen=20)
    try:
        while True:
            figures = await crawl.figures()
            samples.append((monotonic(), figures.tally["done"] + figures.tally["skipped"]))
            (then, before), (now, after) = samples[0], samples[-1]
            line = progress_line(crawl.name, figures, max(after - before, 0) / max(now - then, 0.5))
            sys.stderr.write(_CLEAR + line[: shutil.get_terminal_size().columns - 1])
            sys.stderr.flush()
            await asyncio.sleep(0.5)
    finally:
        sys.stderr.write(_CLEAR)
        for handler in handlers:
            handler.removeFilter(_clear_before_log)
