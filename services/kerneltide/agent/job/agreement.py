"""Lets the ranks of a job settle on one start for a capture, without a collective.

Each rank writes the earliest start that it can afford to the process group's key-value store.
The latest wins, once all have written or one of them runs out of patience. No call waits for
another rank, so a rank that is dead, or has no agent, holds nobody up.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

_KEPT_VOTES = 16


class Decision(NamedTuple):
    start: int
    #: The same on all ranks, and never used again.
    token: str
    #: What else the rank that decided has settled for all.
    terms: tuple[int, ...] = ()


@dataclass
class Vote:
    """`name` is the same on all ranks. `wish` is a step, or a time in milliseconds."""

    name: str
    wish: int
    deadline_s: float
    #: Gives the decision's terms from its start and the number of ranks.
    terms: Callable[[int, int], Iterable[int]] = lambda start, ranks: ()
    cast: bool = False


def alone(vote: Vote) -> Decision:
    return Decision(vote.wish, os.urandom(6).hex())


class Agreement:
    """Keeps no store: a reference would keep one alive after the job has destroyed its group."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._decided: deque[str] = deque()

    def poll(self, store: Any, world_size: int, vote: Vote, now_s: float) -> Decision | None:
        """Call until it returns a decision, which is the same for all who ask."""
        latest, voters, decided = self._keys(vote.name)
        if not vote.cast:
            _raise_to(store, latest, vote.wish)
        count = store.add(voters, 0 if vote.cast else 1)
        vote.cast = True
        if count < world_size and now_s < vote.deadline_s:
            return None
        wished = _raise_to(store, latest, vote.wish)
        ours = " ".join(map(str, (wished, alone(vote).token, *vote.terms(wished, world_size))))
        agreed = store.compare_set(decided, "", ours).decode()
        if agreed == ours:
            self._forget_old(store, vote.name)
        start, token, *terms = agreed.split()
        return Decision(int(start), token, tuple(map(int, terms)))

    def _keys(self, name: str) -> list[str]:
        return [f"{self._prefix}/{name}/{part}" for part in ("latest", "voters", "decided")]

    def _forget_old(self, store: Any, name: str) -> None:
        """The rank that decided a vote removes it, long after the others have read it."""
        self._decided.append(name)
        if len(self._decided) > _KEPT_VOTES:
            for key in self._keys(self._decided.popleft()):
                store.delete_key(key)


def _raise_to(store: Any, key: str, value: int) -> int:
    seen = ""
    while not seen or int(seen) < value:
        seen = store.compare_set(key, seen, str(value)).decode()
    return int(seen)
