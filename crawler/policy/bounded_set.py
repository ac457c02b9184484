"""A set that forgets, for what a worker looks up with every link or item."""

from collections.abc import Hashable


class BoundedSet:
    """A set of at least the ``least`` latest members, and at most twice as many.

    An ``LRUCache`` takes three times as long for a look-up, and more memory for each member.
    """

    __slots__ = ("_least", "_newer", "_older")

    def __init__(self, least: int) -> None:
        self._least = least
        # Two generations cost less than keeping members in order.
        self._newer: set[Hashable] = set()
        self._older: set[Hashable] = set()

    def recall(self, member: Hashable) -> bool:
        """Whether it is there. If so, it counts as one of the latest."""
        if member in self._newer:
            return True
        if member in self._older:
            self.add(member)
            return True
        return False

    def add(self, member: Hashable) -> None:
        if len(self._newer) >= self._least:
            self._older, self._newer = self._newer, set()
        self._newer.add(member)

    def discard(self, member: Hashable) -> None:
        self._newer.discard(member)
        self._older.discard(member)

    def clear(self) -> None:
        self._older, self._newer = set(), set()
