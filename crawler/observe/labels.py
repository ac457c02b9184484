"""Keeps a label whose values come from outside from making series without end."""

from collections import Counter
from collections.abc import Iterable, Mapping

OTHER = "other"


class BoundedLabel:
    """A Prometheus label whose first ``most`` values keep their names. The rest are ``other``."""

    def __init__(self, most: int, known: Iterable[str] = ()) -> None:
        self._most = most
        self._known = set(known)

    def __call__(self, value: str) -> str:
        if value not in self._known:
            if len(self._known) >= self._most:
                return OTHER
            self._known.add(value)
        return value

    def fold(self, counts: Mapping[str, int]) -> dict[str, int]:
        folded: Counter[str] = Counter()
        for value, count in counts.items():
            folded[self(value)] += count
        return dict(folded)
