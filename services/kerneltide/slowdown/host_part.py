"""Splits the host's part of a slowdown by the difference of the sampled stacks."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kerneltide.events.causes import Cause
from kerneltide.slowdown.frames import Activity, read_stack
from kerneltide.slowdown.gpu_part import LEAST_SHARE
from kerneltide.slowdown.lines import Line, Row, added_ns, line_of, responsible_lines
from kerneltide.slowdown.sampled import Sampled, add_stacks

#: A line is new if it has at least this share of its time only since the change.
NEW_SHARE = 0.5
#: No rank is late if the ranks' own work has grown by this share of the slowdown on average.
_ALL_RANKS_SHARE = 0.7
#: The kind of `Cause` for each activity that is named as such, and its words.
_NAMED = {
    Activity.GC: ("gc", "garbage collection in {}"),
    Activity.CHECKPOINT: ("checkpoint", "checkpointing in {}"),
    Activity.LOADER: ("host", "waiting for DataLoader workers in {}"),
}


class Suspect(NamedTuple):
    kind: str
    line: Line

    def cause(self, time_ns: float) -> Cause:
        return Cause(self.kind, self.line.name, int(time_ns), self.line.stack)


def late_ranks(before: Sampled, after: Sampled, before_ns: float, after_ns: float) -> list[int]:
    """The ranks whose own work has grown, while that of the others has not."""
    shares = [rank.work_share for rank in before.ranks.values()] or [0.0]
    usual_share, wanted_ns = float(np.median(shares)), after_ns - before_ns
    gains_ns = {
        rank: own.work_share * after_ns
        - (before.ranks[rank].work_share if rank in before.ranks else usual_share) * before_ns
        for rank, own in after.ranks.items()
        if own.total_ns
    }
    gains = np.sort(list(gains_ns.values()))
    if len(gains) < 2 or gains.mean() >= _ALL_RANKS_SHARE * wanted_ns:
        return []
    least_ns = max(gains[(len(gains) - 1) // 4], 0) + wanted_ns / 2
    return sorted(rank for rank, gain_ns in gains_ns.items() if gain_ns >= least_ns)


def stack_rows(
    before: Sampled, after: Sampled, before_ns: float, after_ns: float, late: Sequence[int]
) -> list[Row]:
    """Each stack's time in a step: on the late ranks if some are watched, or else on all."""
    watched = [rank for rank in late if after.watched.get(rank)]
    old, new = _per_step(before, watched, before_ns), _per_step(after, watched, after_ns)
    return [Row(read_stack(s), old.get(s, 0), new.get(s, 0)) for s in sorted({*old, *new})]


def _per_step(sampled: Sampled, ranks: Sequence[int], step_ns: float) -> Mapping[str, float]:
    stacks: dict[str, int] = {}
    for rank in ranks:
        add_stacks(stacks, sampled.watched.get(rank, {}))
    stacks = stacks or sampled.stacks
    scale = step_ns / max(sum(stacks.values()), 1)
    return {stack: time_ns * scale for stack, time_ns in stacks.items()}


def doing(rows: Sequence[Row], *activities: Activity) -> list[Row]:
    return [row for row in rows if row.stack.activity in activities]


def working(rows: Sequence[Row], wanted_ns: float, *also: Activity) -> list[Suspect]:
    """The lines at which the host spends more time, other than by waiting for GPUs and ranks."""
    lines = responsible_lines(doing(rows, Activity.WORK, *also), wanted_ns)
    suspects = [Suspect("host", line) for line in lines]
    for activity, (kind, words) in _NAMED.items():
        suspects += waiting(rows, wanted_ns, activity, kind, words)
    return suspects


def waiting(
    rows: Sequence[Row], wanted_ns: float, activity: Activity, kind: str, words: str
) -> list[Suspect]:
    """All the time of one activity as one suspect, if it has grown enough to matter."""
    own = doing(rows, activity)
    if added_ns(own) < LEAST_SHARE * wanted_ns:
        return []
    line = line_of(own)
    name = words.format(line.name)
    if activity == Activity.GC:
        # Unless the job asks for a collection, it interrupts whichever line is running.
        there = [row for row in own if row.stack.own[-1].name == line.name]
        name = name if added_ns(there) >= 0.8 * line.added_ns else "garbage collection"
    return [Suspect(kind, line._replace(name=name))]


def filled(suspects: Sequence[Suspect], part_ns: float) -> list[Cause]:
    """Give each suspect its added time, until `part_ns` is used up.

    The newest go first: a line that merely waits was there before, and grows in proportion.
    """
    causes = []
    new = [suspect for suspect in suspects if suspect.line.new_share >= NEW_SHARE]
    for group in (new, [suspect for suspect in suspects if suspect not in new]):
        total_ns = sum(suspect.line.added_ns for suspect in group)
        scale = min(part_ns / max(total_ns, 1), 1)
        causes += [suspect.cause(suspect.line.added_ns * scale) for suspect in group]
        part_ns -= total_ns * scale
    return causes
