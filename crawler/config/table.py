"""The names of our settings, and warnings for names that only look like them."""

import re
from difflib import get_close_matches

from scrapy.settings import BaseSettings

from crawler.config.options import SHARED_NAMES

NAMES = frozenset(
    {
        "FLEET_ALLOW_NETWORKS",
        "FLEET_BACKOFF",
        "FLEET_BACKOFF_MAX",
        "FLEET_BLOOM_CAPACITY",
        "FLEET_BLOOM_ERROR",
        "FLEET_BROWSER_BLOCK",
        "FLEET_BROWSER_MEMORY_MB",
        "FLEET_BROWSER_PAGES",
        "FLEET_BROWSER_RECYCLE",
        "FLEET_BROWSER_SETTLE",
        "FLEET_CHROMIUM",
        "FLEET_CLASSIFIER",
        "FLEET_CRAWL",
        "FLEET_DIR",
        "FLEET_DRIFT_GUARD",
        "FLEET_EMBEDDED_IDLE_SECONDS",
        "FLEET_ETL_FROM",
        "FLEET_EVIDENCE",
        "FLEET_EVIDENCE_REDACT",
        "FLEET_EVIDENCE_RETENTION",
        "FLEET_EVIDENCE_SAMPLE",
        "FLEET_EVIDENCE_STORE",
        "FLEET_FAILURES",
        "FLEET_FETCH_HOSTS",
        "FLEET_FETCH_MODE",
        "FLEET_HIGH_WATER",
        "FLEET_HOSTS",
        "FLEET_HOST_GIVE_UP",
        "FLEET_JOB_ID_TTL",
        "FLEET_LEASE_MAX",
        "FLEET_LEASE_SECONDS",
        "FLEET_LOG_FORMAT",
        "FLEET_METRICS_HOST",
        "FLEET_METRICS_LINGER",
        "FLEET_METRICS_MAX_HOSTS",
        "FLEET_METRICS_PORT",
        "FLEET_PAUSE_MAX",
        "FLEET_POOLS",
        "FLEET_PROXIES",
        "FLEET_PUBLIC_ONLY",
        "FLEET_PUBLISH",
        "FLEET_PUBLISH_DEAD",
        "FLEET_RETRY_DEADLINE",
        "FLEET_REVISIT_AFTER",
        "FLEET_ROBOTS_TTL",
        "FLEET_ROLE",
        "FLEET_ROUTE_WAIT",
        "FLEET_SCHEMAS",
        "FLEET_SECRET_KEY",
        "FLEET_SEEDS",
        "FLEET_SEEN",
        "FLEET_SERVE_TOKEN",
        "FLEET_SESSION_TTL",
        "FLEET_SPILL",
        "FLEET_STORE",
        "FLEET_WAIT_REPLICAS",
    }
)
# Kubernetes gives every pod such variables for each service whose name starts with "fleet".
_SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT)|_PORT_\d+_[A-Z]")


def misspelt(settings: BaseSettings) -> list[str]:
    """A warning for each ``FLEET_`` name that nothing reads. Apply the environment first."""
    return [
        _warning(name)
        for name in sorted(map(str, settings))
        if re.match(r"FLE+T[_-]", name, re.IGNORECASE)
        and name not in NAMES
        and not _SERVICE_LINK.search(name)
        and not str(settings[name]).startswith("tcp://")
    ]


def _warning(name: str) -> str:
    # Without the prefix, which would make every name resemble every other.
    stems = {known.removeprefix("FLEET_"): known for known in NAMES | SHARED_NAMES}
    stem = name.upper().replace("-", "_").partition("_")[2]
    close = get_close_matches(stem, stems, 1, 0.66)
    close = close or sorted((known for known in stems if known.startswith(f"{stem}_")), key=len)
    advice = f"Did you mean {stems[close[0]]}?" if close else "Remove it, or see docs/settings.md."
    return f"{name} is not a setting of scrapy-fleet, and has no effect. {advice}"
