"""Tells a market from a spider's own use of the meta key ``market``.

With FLEET_PROXIES it is always a market. Without, it is one unless the job was noted otherwise when
it was queued. So a worker that merely lacks the policy never fetches such a job from where it is.
"""

from collections.abc import Mapping
from typing import Any

from crawler.fetching.way import NOTES
from crawler.frontier.jobs import Field
from crawler.scheduling.job import Job, Source

OWN_MARKET = "own_market"
#: Meta keys of what came from outside: a seed, or a job that a broker carried.
_FROM_OUTSIDE = ("fleet_seed", "fleet_task")


def names_market(meta: Mapping[str, Any]) -> bool:
    return meta.get("market") not in (None, "")


def is_bound(source: Source | None) -> bool:
    """Whether this is a job that has to be fetched from a market, even without a policy."""
    if not isinstance(source, Job):
        return False
    # As it was stored, since middlewares and callbacks change the request's own.
    meta = source.payload.get(Field.META) or {}
    return names_market(meta) and OWN_MARKET not in meta.get(NOTES, ())


def is_own_data(meta: Mapping[str, Any], parent: Job | None) -> bool:
    """For a request that a worker without a policy is queueing."""
    before = parent.request.meta if parent else {}
    is_from_outside = any(name in meta and name not in before for name in _FROM_OUTSIDE)
    return names_market(meta) and not (is_from_outside or is_bound(parent))
