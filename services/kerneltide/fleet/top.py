"""Counters for the K names that take the most time, and one for all the others."""

import heapq
from collections.abc import Callable

import numpy as np

from kerneltide.columns.table import Array, Table
from kerneltide.fleet.names import OTHER, short_operator

#: Going through names is slow, so it is done once for up to 32 tables, and ranking for 8 of those.
_PENDING_TABLES, _RANK_EVERY = 32, 8
#: Of names whose recent time is followed, and of those that Prometheus ever gets a series for.
_MAX_NAMES = 1_024
#: A name takes a place only from one with this much less time, so that close names do not flap.
_MARGIN = 1.5


class TopCounters:
    """Time goes to a name while it is in the top K, and to `other` while it is not.

    Nothing moves between counters, and a name that returns carries on from its old value, so
    no counter ever goes down.
    """

    def __init__(self, size: int, short: Callable[[str], str] = short_operator) -> None:
        self._size = size
        self._short = short
        self._strings: tuple[str, ...] = ()
        self._pending = np.zeros(0, np.int64)
        self._pending_tables = 0
        self._shown: dict[str, int] = {}
        self._retired: dict[str, int] = {}
        self._recent: dict[str, int] = {}
        self._other = 0
        self._additions = 0

    def add(self, table: Table, names: Array, amounts: Array) -> None:
        """Tables with the same dictionary, as a workload's mostly have, are summed as columns."""
        if table.strings != self._strings or self._pending_tables >= _PENDING_TABLES:
            self._flush()
            self._strings, self._pending = table.strings, np.zeros(len(table.strings), np.int64)
        np.add.at(self._pending, names, amounts)
        self._pending_tables += 1

    def _flush(self) -> None:
        if self._pending_tables:
            used = np.flatnonzero(self._pending > 0).tolist()
            names = [self._short(self._strings[index]) for index in used]
            self._count(list(zip(names, self._pending[used].tolist(), strict=True)))
            self._pending[:] = self._pending_tables = 0

    def _count(self, amounts: list[tuple[str, int]]) -> None:
        recent, shown = self._recent, self._shown
        for name, amount in amounts:
            if name:
                recent[name] = recent.get(name, 0) + amount
        self._additions += 1
        due = self._additions % _RANK_EVERY == 0 or len(recent) > 2 * _MAX_NAMES
        if due or len(shown) < min(self._size, len(recent)):
            self._rank()
        for name, amount in amounts:
            if name in shown:
                shown[name] += amount
            else:
                self._other += amount
        if due:
            kept = heapq.nlargest(_MAX_NAMES, recent.items(), key=lambda item: item[1])
            self._recent = {name: amount // 2 for name, amount in kept}

    def _rank(self) -> None:
        recent, shown = self._recent, self._shown
        for name in heapq.nlargest(self._size, recent, key=recent.__getitem__):
            used_up = len(shown) + len(self._retired) >= max(_MAX_NAMES, self._size)
            if name in shown or (used_up and name not in self._retired):
                continue
            if len(shown) >= self._size:
                weakest = min(shown, key=lambda held: recent.get(held, 0))
                if recent[name] <= _MARGIN * recent.get(weakest, 0):
                    break
                self._retired[weakest] = shown.pop(weakest)
            shown[name] = self._retired.pop(name, 0)

    def items(self) -> list[tuple[str, int]]:
        """Largest first, then `other`; nothing until something has been added."""
        self._flush()
        shown = sorted(self._shown.items(), key=lambda item: (-item[1], item[0]))
        return [*shown, (OTHER, self._other)] if shown or self._other else []
