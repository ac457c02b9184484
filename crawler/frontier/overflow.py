"""Which answers may go to a Redis that has refused new jobs."""

from collections.abc import Iterable
from typing import Any

from crawler.frontier.jobs import NewJob
from crawler.frontier.leases import Lease

#: A lease's token, outcome and details, as ``lua/parts/settle.lua`` reads them.
Answer = list[Any]


class Overflow:
    """The answers that wait for new jobs which Redis does not have yet.

    Usually an answer waits for every job that was noted before it. On a full Redis that would stop
    all work, so from the first refusal each answer waits only for its own job's children.
    """

    def __init__(self, unsent: Iterable[NewJob]) -> None:
        self._unsent = {id(job): job for job in unsent}
        #: Only for the leases whose every child is known.
        self._children: dict[Lease, list[NewJob]] = {}
        self._held: list[tuple[list[Answer], Answer, list[NewJob]]] = []

    def __len__(self) -> int:
        return len(self._held)

    def note_leases(self, leases: Iterable[Lease]) -> None:
        for lease in leases:
            self._children[lease] = []

    def note_job(self, job: NewJob, parent: Lease | bool) -> None:
        """``parent`` is as for ``FrontierClient.enqueue``."""
        self._unsent[id(job)] = job
        # A local request's children are also those of its parent, which is not named.
        if parent is True or (parent and parent.is_local):
            self._children.clear()
        elif parent and parent in self._children:
            self._children[parent].append(job)

    def note_sent(self, jobs: Iterable[NewJob]) -> None:
        for job in jobs:
            self._unsent.pop(id(job), None)

    def hold(self, answer: Answer, lease: Lease | None, outbox: list[Answer]) -> None:
        """Keep ``answer`` until ``release`` can put it in ``outbox``."""
        children = self._children.pop(lease, None) if lease else None
        needs = list(self._unsent.values()) if children is None else children
        self._held.append((outbox, answer, needs))

    def release(self) -> None:
        for outbox, answer, needs in self._held:
            while needs and id(needs[-1]) not in self._unsent:
                needs.pop()
            if not needs:
                outbox.append(answer)
        self._held = [held for held in self._held if held[2]]

    def forget_leases(self) -> None:
        self._children.clear()
        self._held.clear()
