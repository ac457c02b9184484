"""Signals between this project's components."""

#: Sent with ``name`` when something that every job needs is away: the worker takes no more work.
outage_began = object()
#: Sent with the same ``name`` when it is back.
outage_ended = object()
