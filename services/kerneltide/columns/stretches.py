"""Cuts each thread's time wherever one of its nested spans starts or ends."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from kerneltide.columns.scans import NEVER, expand_ranges, order_by_code, run_starts, where
from kerneltide.columns.table import Array


class Stretches(NamedTuple):
    """In order of thread and time. Each lasts until the next of its thread.

    A thread's first starts at `NEVER`. The very first is of thread -1, which stands for any thread
    without spans.
    """

    thread: Array
    start_ns: Array
    #: The innermost span that is open, or -1.
    owner: Array
    #: The span that starts or ends where the stretch starts, or -1.
    edge: Array

    @classmethod
    def of(cls, thread: Array, start_ns: Array, end_ns: Array, parent: Array, rows: Array) -> Self:
        """Use the spans at `rows`, which are in time order and last at least 1 ns."""
        threads = np.concatenate(((-1,), where(np.bincount(thread.take(rows)))))
        none, back = np.full(len(threads), -1), rows[::-1]
        # At one instant, ends come before starts, inner ends first and inner starts last.
        edge = np.concatenate((none, back, rows))
        owner = np.concatenate((none, parent.take(back), rows))
        at_ns = np.concatenate((none * -NEVER, end_ns.take(back), start_ns.take(rows)))
        on = np.concatenate((threads, thread.take(edge[len(none) :])))
        order = at_ns.argsort(kind="stable")
        if len(threads) > 2:
            order = order.take(order_by_code(on.take(order) + 1, threads.item(-1) + 2))
        return cls(on.take(order), at_ns.take(order), owner.take(order), edge.take(order))

    @property
    def end_ns(self) -> Array:
        next_ns = np.concatenate((self.start_ns[1:], (NEVER,)))
        next_ns[next_ns == NEVER] = -NEVER
        return next_ns

    def at(self, thread: Array, time_ns: Array) -> Array:
        """The stretch that each instant falls in."""
        found = np.zeros(len(thread), np.intp)
        order = thread.argsort(kind="stable")
        for first, stop in pairwise([*where(run_starts(thread.take(order))).tolist(), len(order)]):
            asked = order[first:stop]
            own = thread.item(asked.item(0))
            low, high = self.thread.searchsorted((own, own + 1)).tolist()
            if low < high:
                later_ns = self.start_ns[low + 1 : high]
                found[asked] = low + later_ns.searchsorted(time_ns.take(asked), "right")
        return found

    def split(
        self, thread: Array, from_ns: Array, to_ns: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Cut intervals into pieces. Return each piece's interval, owner, start and duration."""
        firsts = self.at(thread, from_ns)
        stretch, interval = expand_ranges(firsts, np.maximum(self.at(thread, to_ns) + 1, firsts))
        start_ns = np.maximum(self.start_ns.take(stretch), from_ns.take(interval))
        dur_ns = np.minimum(self.end_ns.take(stretch), to_ns.take(interval)) - start_ns
        kept = where(dur_ns > 0)
        owner = self.owner.take(stretch.take(kept))
        return interval.take(kept), owner, start_ns.take(kept), dur_ns.take(kept)
