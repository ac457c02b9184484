"""Frees what failed downloads leave behind."""

import gc
from time import monotonic, thread_time

FAILURES_A_COLLECTION = 100
#: After a collection, this many times its length passes before the next.
REST = 50


class FailureGarbage:
    """Runs Python's collector after many failures.

    An exception and the frames that it passed refer to each other, and keep their request alive.
    They have lived long enough that only a full collection finds them, which is rare.
    """

    def __init__(self) -> None:
        self._failures = 0
        self._rests_until = 0.0

    def note_failure(self) -> None:
        self._failures += 1
        if self._failures < FAILURES_A_COLLECTION or monotonic() < self._rests_until:
            return
        began = thread_time()
        if gc.isenabled():
            gc.collect()
        self._failures, self._rests_until = 0, monotonic() + REST * (thread_time() - began)
