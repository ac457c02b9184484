"""Reads the breakers in a host's state, which ``feedback.lua`` and ``sections.lua`` keep."""

import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class FailingSection:
    """A part of a host whose breaker is open."""

    #: What its URLs start with.
    name: str
    #: The status, as in "HTTP 502", or the failure class of its last failure.
    failure: str
    #: It is an origin whose robots.txt is unreachable.
    is_robots: bool


def failure_of(state: dict[bytes, Any]) -> str:
    """What last counted against the host, if its own breaker is open."""
    return str(state.get(b"failure", b"").decode()) if b"open_until" in state else ""


def failing_sections(state: dict[bytes, Any]) -> tuple[FailingSection, ...]:
    """Origins without a robots.txt come first."""
    found = [
        FailingSection(
            re.sub(r"//[^/]*@", "//", name.decode(errors="replace"), count=1),
            section.get(b"failure", b"").decode(),
            b"robots" in section,
        )
        for name, section in dict(state.get(b"sections", ())).items()
        if b"since" in section
    ]
    return tuple(sorted(found, key=lambda section: (not section.is_robots, section.name)))
