"""The two hooks of Scrapy's engine by which a spider learns that the scheduler has enough."""

from collections.abc import Callable

from scrapy import signals
from scrapy.crawler import Crawler

from crawler.compat.signals import receivers


def speak_for_scheduler(
    crawler: Crawler, has_enough: Callable[[], bool], may_ask: Callable[[], bool]
) -> None:
    """Make ``engine.needs_backout()`` also true while ``has_enough``.

    Unless ``may_ask``, the engine asks the scheduler for no request, and so does not send
    ``scheduler_empty`` for want of one.
    """
    engine = crawler.engine
    needs_backout, start_request = engine.needs_backout, engine._start_scheduled_request
    vars(engine).update(
        needs_backout=lambda: has_enough() or needs_backout(),
        _start_scheduled_request=lambda: may_ask() and start_request(),
    )


def awaits_empty_scheduler(crawler: Crawler) -> bool:
    return bool(receivers(crawler, signals.scheduler_empty))
