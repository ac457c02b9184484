"""``FLEET_BUDGET``, and what a run's verdict says of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from crawler.policy.verdict import Reason, Verdict

#: The reason of the skips.
OVER_BUDGET = "over_budget"
_HOSTS_SHOWN = 20


@dataclass(frozen=True)
class RunBudget:
    """The most that one run may take, in all its workers together. 0 is no limit."""

    pages: int = 0
    pages_per_host: int = 0
    #: Seconds, from ``since``.
    time: float = 0
    #: When the run was given its budget, in milliseconds by Redis's clock.
    since: int = 0

    @property
    def page_limits(self) -> dict[str, int]:
        limits = {"pages": self.pages, "pages_per_host": self.pages_per_host}
        return {name: most for name, most in limits.items() if most}

    def is_late(self, now: float) -> bool:
        return 0 < self.time <= now - self.since / 1000


def pages_spent(most: int) -> str:
    return f"The budget of {most:,} pages is spent."


def hosts_spent(most: int, hosts: list[str], count: int) -> str:
    more = f" and {count - _HOSTS_SHOWN:,} more" if count > _HOSTS_SHOWN else ""
    names = ", ".join(hosts[:_HOSTS_SHOWN]) + more
    return f"The budget of {most:,} pages_per_host is spent on {names}."


def cuts(tally: Mapping[str, int]) -> Iterator[Reason]:
    """The budgets that kept jobs from being queued, by what ``lua/budget.lua`` has tallied."""
    if not tally.get(f"skipped:{OVER_BUDGET}"):
        return
    if most := tally.get("budget:pages"):
        yield Reason(Verdict.STOPPED, pages_spent(most))
    if most := tally.get("budget:pages_per_host"):
        cut = sorted((-n, name) for name, n in tally.items() if name.startswith("budget_cut:"))
        hosts = [f"{name.removeprefix('budget_cut:')} ({-n:,} left out)" for n, name in cut]
        yield Reason(Verdict.STOPPED, hosts_spent(most, hosts, tally["budget:hosts"]))
