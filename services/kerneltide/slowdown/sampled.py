"""Adds up the stacks that pulses sampled. The fleet's snapshot stores these types as they are."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import msgspec
import numpy as np

from kerneltide.columns.table import Array
from kerneltide.events.pulse import Pulse
from kerneltide.slowdown.frames import OTHER_STACKS, Activity, read_stack, shortened

#: Limits on state: the stacks of one sum, and the ranks whose stacks are also kept apart.
MAX_STACKS, MAX_WATCHED = 400, 4
#: A rank takes another's place among the watched if it works for this much more of its time.
_TAKE_OVER_SHARE = 0.02
_MAY_WAIT = (Activity.BACKWARD, Activity.RANKS, Activity.GPU)

Steps = Literal["all", "usual", "slow"]


class RankTime(msgspec.Struct, array_like=True, gc=False):
    host: str
    total_ns: int = 0
    #: Outside the calls in which it may wait for other ranks or its GPU.
    work_ns: int = 0

    @property
    def work_share(self) -> float:
        return self.work_ns / max(self.total_ns, 1)


class Sampled(msgspec.Struct):
    #: Of all ranks together, without profiled steps.
    steps: int = 0
    wall_ns: int = 0
    stacks: dict[str, int] = {}
    on_gpu: bool = False
    ranks: dict[int, RankTime] = {}
    #: The stacks of the ranks that wait least. If others wait for a rank, it is among these.
    watched: dict[int, dict[str, int]] = {}

    def add(self, pulse: Pulse, which: Steps = "all", suspect: int | None = None) -> None:
        """`suspect` is a rank to watch whatever its samples say."""
        table, strings = pulse.stacks, pulse.stacks.strings
        if which == "all":
            self._add_steps(pulse)
        elif which == "slow" or np.count_nonzero(table.slow):
            table = table.take((table.slow != 0) == (which == "slow"))
        if not len(table):
            return
        row_ns = table.time_ns.astype(np.float64)
        by_stack = _by_stack(strings, table.stack, row_ns)
        add_stacks(self.stacks, by_stack)
        works = np.array(
            [s in by_stack and read_stack(s).activity not in _MAY_WAIT for s in strings]
        )
        totals_ns, works_ns = (
            np.bincount(table.process, weights, len(pulse.ranks)).tolist()
            for weights in (row_ns, row_ns * works.take(table.stack))
        )
        for at, own in enumerate(pulse.ranks):
            rank, host = own.source.rank, own.source.host
            held = self.ranks.get(rank) or self.ranks.setdefault(rank, RankTime(host))
            held.host = host
            held.total_ns += int(totals_ns[at])
            held.work_ns += int(works_ns[at])
            self.on_gpu |= bool(own.devices)
            if own.world_size > 1 and totals_ns[at] and self._watches(rank, suspect):
                own_ns = row_ns * (table.process == at)
                add_stacks(self.watched[rank], _by_stack(strings, table.stack, own_ns))

    def _add_steps(self, pulse: Pulse) -> None:
        for own in pulse.ranks:
            if times := own.step_times:
                plain_ns = [
                    ns for ns, p in zip(times.wall_ns, times.profiled, strict=False) if not p
                ]
                self.steps += len(plain_ns)
                self.wall_ns += sum(plain_ns)

    def _watches(self, rank: int, suspect: int | None) -> bool:
        if rank not in self.watched:
            if len(self.watched) >= MAX_WATCHED:
                others = [(self.ranks[r].work_share, r) for r in self.watched if r != suspect]
                share, least = min(others)
                if rank != suspect and self.ranks[rank].work_share < share + _TAKE_OVER_SHARE:
                    return False
                del self.watched[least]
            self.watched[rank] = {}
        return True


def _by_stack(strings: Sequence[str], stacks: Array, row_ns: Array) -> dict[str, int]:
    sums_ns = np.bincount(stacks, row_ns).tolist()
    return {stack: int(ns) for stack, ns in zip(strings, sums_ns, strict=False) if ns > 0}


def add_stacks(total: dict[str, int], more: Mapping[str, int]) -> None:
    """Past the limit, the rarest stacks lose their library frames, and then their names."""
    for stack, time_ns in more.items():
        total[stack] = total.get(stack, 0) + time_ns
    if len(total) > MAX_STACKS:
        # Down to well under the limit, so that this is seldom needed.
        _fold_rarest(total, MAX_STACKS // 4, shortened)
        _fold_rarest(total, MAX_STACKS * 3 // 4, lambda _: OTHER_STACKS)


def _fold_rarest(total: dict[str, int], spared: int, fold: Callable[[str], str]) -> None:
    for stack in sorted(total, key=lambda stack: (-total[stack], stack))[spared:]:
        time_ns, folded = total.pop(stack), fold(stack)
        total[folded] = total.get(folded, 0) + time_ns
