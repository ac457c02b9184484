"""The spider middleware nearest the spider."""

import logging
from collections.abc import AsyncIterator
from time import monotonic
from typing import Any

from scrapy import Request
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpError

from crawler.outcomes import JobFailed, Skip
from crawler.scheduling.job import HandBack, Job, current_source
from crawler.scheduling.output import note_exception
from crawler.scheduling.turns import FIRST_TURN, next_turn

logger = logging.getLogger(__name__)


class Callbacks:
    """The spider middleware that notes on a job whether its callback ran, and how it ended."""

    def process_spider_input(self, response: Response) -> None:
        """Reached only if no other middleware turned the response away."""
        if isinstance(job := current_source.get(), Job):
            job.reached_callback = True

    async def process_spider_output(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        """Drops known links before the other middlewares spend time on them."""
        source = current_source.get()
        if source and (source.inherited or not source.dupefilter.drops_early):
            source = None
        turn_ends = monotonic() + FIRST_TURN
        async for one in result:
            # Here as well as at the far end, which links that are dropped on the way never reach.
            if monotonic() > turn_ends:
                turn_ends = await next_turn()
            is_link = isinstance(one, Request) and not one.dont_filter
            if source and is_link and source.dupefilter.knows_plain(one):
                source.drop_known(one.url)
            else:
                yield one

    def process_spider_exception(self, response: Response, exception: Exception) -> Any:
        """A callback that says how its job ended is not in error."""
        source = current_source.get()
        if source and isinstance(exception, CloseSpider):
            # Not done, as its output was cut short. Queued again, it would stop every resume.
            source.skip = Skip("close_spider", str(exception.reason))
        if not isinstance(exception, IgnoreRequest) or isinstance(exception, HttpError):
            return None
        if not isinstance(exception, Skip | JobFailed | HandBack):
            exception = Skip("ignored", str(exception)[:500])
        logger.debug("%s: %s", response, exception)
        if source:
            note_exception(source, exception, "callback_error")
        return ()
