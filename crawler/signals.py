"""Signals between this project's components."""

#: Sent with ``name`` when something that every job needs is away: the worker takes no more work.
outage_began = object()
#: Sent with the same ``name`` when it is back.
outage_ended = object()
#: Sent and awaited with the crawl's ``name`` once ``SCHEDULER_FLUSH_ON_START`` has emptied it.
crawl_flushed = object()
#: Sent and awaited on one worker when a run has ended, with ``run``, which is what ``fleet runs
#: --json`` prints, and ``dead``, its number of dead jobs. Sent again if that worker dies meanwhile.
run_finished = object()
#: Sent with ``host`` and ``reason`` on the one worker that pauses a host for drift.
drift_paused = object()
#: Sent and awaited before a failed attempt is settled, with ``request``, ``response`` (or None),
#: ``failure`` (its class) and ``notes``, whose "evidence" is kept with the attempt. Successes, with
#: a ``failure`` of None, are sent only if an extension has ``wants_successes`` set.
job_concluding = object()
