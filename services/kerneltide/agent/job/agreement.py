"""Lets the ranks of a job settle on one start for a capture, without a collective.

Each rank writes the earliest start that it can afford to the process group's key-value store.
The latest wins, once all have written or one of them runs out of patience. No call waits for
another rank, so a rank that is dead, or has no agent, holds nobody up.
"""

from __future__ import annotations

import os
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

_KEPT_VOTES = 16


class Decision(NamedTuple):
    start: int
    #: The same on all ranks, and never used again.
    token: str


@dataclass
class Vote:
    """`name` is the same on all ranks. `wish` is a step, or a time in milliseconds."""

    name: str
    wish: int
    deadline_s: float
    cast: bool = False


def alone(vote: Vote) -> Decision:
    return Decision(vote.wish, os.urandom(6).hex())


class Agreement:
    def __init__(self, store: Any, world_size: int, prefix: str, *, tidies: bool) -> None:
        self._store = store
        self._world_size = world_size
        self._prefix = prefix
        self._tidies = tidies
        self._decided: deque[str] = deque()

    def poll(self, vote: Vote, now_s: float) -> Decision | None:
        """Call until it returns a decision, which is the same for all who ask."""
        latest, voters, decided = self._keys(vote.name)
        if not vote.cast:
            self._raise_to(latest, vote.wish)
        count = self._store.add(voters, 0 if vote.cast else 1)
        vote.cast = True
        if count < self._world_size and now_s < vote.deadline_s:
            return None
        ours = f"{self._raise_to(latest, vote.wish)} {alone(vote).token}"
        start, token = self._store.compare_set(decided, "", ours).decode().split()
        self._forget_old(vote.name)
        return Decision(int(start), token)

    def _raise_to(self, key: str, value: int) -> int:
        seen = ""
        while not seen or int(seen) < value:
            seen = self._store.compare_set(key, seen, str(value)).decode()
        return int(seen)

    def _keys(self, name: str) -> list[str]:
        return [f"{self._prefix}/{name}/{part}" for part in ("latest", "voters", "decided")]

    def _forget_old(self, name: str) -> None:
        if self._tidies:
            self._decided.append(name)
        if len(self._decided) > _KEPT_VOTES:
            for key in self._keys(self._decided.popleft()):
                self._store.delete_key(key)
