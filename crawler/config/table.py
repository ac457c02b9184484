"""Every setting, declared once: its name, type, default and limits."""

import os
from pathlib import Path
from typing import Any

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from crawler.config.options import (
    Choice,
    Dict,
    Duration,
    DurationOrNever,
    Fields,
    Flag,
    Folder,
    Integer,
    Number,
    Setting,
    Text,
    Urls,
    Words,
)
from crawler.config.receivers import Receivers
from crawler.policy.rendering import MODES

LAST_PORT = 65535
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_PAGES = Integer(0, minimum=1, maximum=(10**13, "Leave it out for no limit."))
_AT_MOST_ALL = (1, "It is a share: 0.05 means 5%.")
_SHARE = Number(1, maximum=_AT_MOST_ALL)


class FleetSettings:
    """Scrapy's settings as checked, typed attributes: ``FleetSettings(settings).FLEET_ROLE``.

    Each read parses the value again, so keep what a hot path needs.
    """

    def __init__(self, settings: BaseSettings) -> None:
        self.settings = settings

    def check(self) -> None:
        """Raise ``ConfigError`` for the first ``FLEET_`` setting that is in use and wrong."""
        for name, setting in DECLARED.items():
            if name in NAMES and (not setting.needs or getattr(self, setting.needs)):
                getattr(self, name)

    # Workers and runs
    FLEET_DIR = Folder(Path("data"))
    FLEET_CRAWL = Text("")
    FLEET_ROLE = Choice("all", "plan", "work")
    FLEET_FRESH = Flag(False)
    #: The fields of a ``policy.budget.RunBudget``. A key whose value is null sets no limit.
    FLEET_BUDGET = Fields(pages=_PAGES, pages_per_host=_PAGES, time=Duration(0, minimum=0.1))
    #: What a good run looks like. ``policy/verdict.py`` holds a run to it.
    FLEET_EXPECT = Fields(min_records=Integer(0), max_dead_share=_SHARE, max_drop=_SHARE)
    FLEET_NOTIFY = Receivers([])
    FLEET_NOTIFY_DEADLINE = Duration(30, minimum=1, needs="FLEET_NOTIFY")
    FLEET_POOLS = Words(["all"])
    FLEET_LEASE_SECONDS = Duration(30, minimum=0.5)
    #: Unset, it follows DOWNLOAD_TIMEOUT.
    FLEET_LEASE_MAX = Duration(0, minimum=1)
    FLEET_LOCAL_REQUESTS = Integer(100_000, minimum=1)
    FLEET_LOCAL_DEPTH = Integer(10_000, minimum=1)
    FLEET_LOCAL_STATE = Words([])
    FLEET_PARKED_TIMEOUT = Duration(3600)
    #: Unset, it follows FLEET_LEASE_SECONDS.
    FLEET_BLOCK_MAX = Duration(0, minimum=1)
    FLEET_REVISIT_AFTER = DurationOrNever(0)
    CONCURRENT_REQUESTS = Integer(16, environment=True)
    DOWNLOAD_TIMEOUT = Number(180)
    MAX_IDLE_TIME_BEFORE_CLOSE = Duration(0, environment=True)
    SCHEDULER_FLUSH_ON_START = Flag(False)
    SCHEDULER_PERSIST = Flag(False, environment=True)
    USER_AGENT = Text("", environment=True)

    # Redis
    REDIS_URL = Text("", environment=True)
    REDIS_HOST = Text("", environment=True)
    REDIS_PORT = Integer(6379, environment=True)
    REDIS_DB = Integer(0, environment=True)
    REDIS_PARAMS = Dict({}, environment=True)
    FLEET_WAIT_REPLICAS = Integer(0)
    FLEET_SEEN = Choice("exact", "bloom")
    FLEET_BLOOM_CAPACITY = Integer(1_000_000, minimum=1000, needs="uses_bloom")
    FLEET_BLOOM_ERROR = Number(
        0.001, minimum=1e-9, maximum=(0.1, "It is a share: 0.001 means 0.1%."), needs="uses_bloom"
    )
    #: Only a variable: whichever process starts the embedded server reads and checks it.
    FLEET_EMBEDDED_IDLE_SECONDS = Text("60")

    @property
    def uses_bloom(self) -> bool:
        return self.FLEET_SEEN == "bloom"

    # Politeness
    FLEET_HOSTS = Dict({})
    FLEET_PER_ADDRESS = Dict({})
    FLEET_HOST_GIVE_UP = Duration(5 * _MINUTE, minimum=0.1)
    FLEET_OVERDUE_AFTER = DurationOrNever(3, minimum=0.5)
    FLEET_PAUSE_MAX = Duration(_HOUR)
    FLEET_ROBOTS_TTL = Duration(_HOUR, minimum=1)
    AUTOTHROTTLE_ENABLED = Flag(False)
    AUTOTHROTTLE_MAX_DELAY = Number(60)
    AUTOTHROTTLE_START_DELAY = Number(5)
    AUTOTHROTTLE_TARGET_CONCURRENCY = Number(1, minimum=0.001)
    CONCURRENT_REQUESTS_PER_DOMAIN = Integer(8, minimum=1, environment=True)
    DOWNLOAD_DELAY = Number(0, environment=True)
    DOWNLOAD_DELAY_JITTER = Number(0.5)
    DOWNLOAD_SLOTS = Dict({})
    RANDOMIZE_DOWNLOAD_DELAY = Flag(False)

    # Failures
    FLEET_BACKOFF = Duration(2)
    FLEET_BACKOFF_MAX = Duration(10 * _MINUTE)
    FLEET_CLASSIFIER = Setting[Any](None)
    FLEET_FAILURES = Dict({})
    FLEET_RETRY_DEADLINE = Duration(_DAY)
    RETRY_ENABLED = Flag(True)
    RETRY_HTTP_CODES = Words([])
    RETRY_TIMES = Integer(2, environment=True)

    # Seeds and brokers
    FLEET_JOB_ID_TTL = Duration(_DAY, minimum=1)
    FLEET_SEEDS = Urls([])
    FLEET_SPILL = Urls([])
    FLEET_HIGH_WATER = Integer(100_000, minimum=20)
    FLEET_PUBLISH = Urls([])
    FLEET_PUBLISH_DEAD = Flag(False)
    FLEET_ETL_FROM = Text("")
    REDIS_START_URLS_AS_SET = Flag(False)
    REDIS_START_URLS_AS_ZSET = Flag(False)
    REDIS_START_URLS_KEY = Text("%(name)s:start_urls")

    # Records and evidence
    FLEET_STORE = Urls([])
    FLEET_FEEDS = Choice("worker", "run")
    FLEET_SCHEMAS = Dict({}, needs="FLEET_STORE")
    FLEET_DRIFT_GUARD = Flag(True, needs="FLEET_STORE")
    FLEET_EVIDENCE = Choice("failures", "all", "off", needs="FLEET_STORE")
    FLEET_EVIDENCE_REDACT = Words([])
    FLEET_EVIDENCE_RETENTION = Duration(14 * _DAY, minimum=1, needs="FLEET_STORE")
    FLEET_EVIDENCE_SAMPLE = Number(0, maximum=_AT_MOST_ALL, needs="FLEET_STORE")
    FLEET_EVIDENCE_STORE = Text("")

    # The pages spider
    FLEET_PDF_MAX_BYTES = Integer(32 * 1024 * 1024, minimum=1)
    FLEET_PDF_MAX_PAGES = Integer(1000, minimum=1)
    FLEET_PDF_TIMEOUT = Duration(30, minimum=0.001)

    # Proxies and sessions
    FLEET_PROXIES = Setting[Any](None)
    FLEET_ROUTE_WAIT = Duration(5 * _MINUTE)
    FLEET_PUBLIC_ONLY = Flag(False)
    FLEET_ALLOW_NETWORKS = Words([])
    FLEET_SESSION_TTL = Duration(_DAY, minimum=1)
    FLEET_SECRET_KEY = Words([])

    # The browser
    FLEET_FETCH_MODE = Choice(*MODES)
    FLEET_FETCH_HOSTS = Dict({})
    FLEET_CHROMIUM = Text("")
    FLEET_BROWSER_BLOCK = Words(["image", "font", "media"])
    FLEET_BROWSER_MEMORY_MB = Integer(1500, minimum=1)
    FLEET_BROWSER_PAGES = Integer(4, minimum=1)
    FLEET_BROWSER_RECYCLE = Integer(200, minimum=1)
    FLEET_BROWSER_SETTLE = Duration(10)

    # Monitoring
    FLEET_LOG_FORMAT = Choice("text", "json")
    #: 0 for none.
    FLEET_METRICS_PORT = Integer(0, maximum=(LAST_PORT, "Set it to a port, such as 9410."))
    FLEET_METRICS_HOST = Text("127.0.0.1")
    FLEET_METRICS_LINGER = Duration(0, needs="FLEET_METRICS_PORT")
    FLEET_METRICS_MAX_HOSTS = Integer(50, needs="FLEET_METRICS_PORT")
    FLEET_SERVE_TOKEN = Text("")

    # The window of bbc_news
    START_DATE = Text("", environment=True)
    END_DATE = Text("", environment=True)
    CURRENT_DATE = Text("", environment=True)


DECLARED = {name: it for name, it in vars(FleetSettings).items() if isinstance(it, Setting)}
#: The fleet's own settings.
NAMES = frozenset(name for name in DECLARED if name.startswith("FLEET_"))
#: The others that are read from the environment.
SHARED_NAMES = frozenset(name for name, setting in DECLARED.items() if setting.environment)


def apply_environment(settings: BaseSettings) -> None:
    """Let environment variables win over files and spiders, and lose to ``-s``."""
    for name, value in os.environ.items():
        # Kubernetes sets REDIS_PORT=tcp://... in every pod that sits beside a service "redis".
        if name == "REDIS_PORT" and value.startswith("tcp://"):
            continue
        if value.strip() and (name.startswith("FLEET_") or name in SHARED_NAMES):
            settings.set(name, value, SETTINGS_PRIORITIES["cmdline"] - 1)
