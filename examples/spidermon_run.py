"""Spidermon's monitors, run once on the stats of a whole run instead of on each worker's own.

Copy this file into your project, leave SPIDERMON_SPIDER_CLOSE_MONITORS out, and set:

    EXTENSIONS = {"myproject.spidermon_run.RunMonitors": 500}
    SPIDERMON_MIN_ITEMS = 60
"""

from datetime import datetime

from spidermon import MonitorSuite
from spidermon.contrib.scrapy.monitors import ItemCountMonitor
from spidermon.contrib.scrapy.runners import SpiderMonitorRunner

from crawler.signals import run_finished


class RunSuite(MonitorSuite):
    """Your monitors, and your actions for when they fail."""

    monitors = [ItemCountMonitor]


class RunMonitors:
    """The extension that runs the suite on the one worker that hears of the run's end."""

    def __init__(self, crawler):
        self.crawler = crawler
        crawler.signals.connect(self.run_finished, run_finished)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def run_finished(self, run):
        crawler, spider = self.crawler, self.crawler.spider
        stats = run["stats"] | {
            "start_time": datetime.fromisoformat(run["started_at"]),
            "finish_time": datetime.fromisoformat(run["ended_at"]),
            "elapsed_time_seconds": run["seconds"],
            "finish_reason": "finished" if run["complete"] else run["verdict"],
        }
        suite = RunSuite(crawler=crawler)
        SpiderMonitorRunner(spider).run(suite, stats=stats, crawler=crawler, spider=spider)
