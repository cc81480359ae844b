"""How far this rank has come through the collectives of each process group.

PyTorch's flight recorder counts them. It knows a group by a number that differs between ranks, so
we pair its rows with the job's groups: both are in order of creation, and their counts agree.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from typing import Any

from kerneltide.agent.job import identity, torch_private
from kerneltide.agent.job.frames import Frame
from kerneltide.agent.job.harmless import harmless

MAX_GROUPS = 32
_MAX_MEMBERS_TEXT = 2000
#: Finding a name in gloo's records holds the GIL for 40 ms, so only a rank that waits pays for it.
_NAMING_GAP_S = 60.0
#: And a capture that waits to stop pays for it this often.
_LOOKING_GAP_S = 0.25
_SETTLE_S = 0.002


class Collectives:
    def __init__(self) -> None:
        #: By group: its row in the flight recorder, and its members.
        self._rows: dict[str, tuple[str, int]] = {}
        self._members: dict[str, str] = {}
        #: By group, the collective that was under way at the last look, and its name.
        self._under_way: dict[str, tuple[int, str]] = {}
        self._named_s = -_NAMING_GAP_S

    def read(self, stack: list[Frame]) -> list[dict[str, Any]]:
        """Return fields of each `GroupProgress`. `stack` is that of the working thread."""
        distributed = identity.process_group()
        groups = torch_private.process_groups(distributed) if distributed else []
        counts = torch_private.collective_counts() if groups else {}
        self._pair(groups, counts)
        before, self._under_way, found = self._under_way, {}, []
        for group in groups:
            if (row := self._rows.get(group.name)) not in counts:
                continue
            (entered, completed), name = counts[row], ""
            if entered > completed:
                stuck, name = before.get(group.name, (0, ""))
                name = (name or self._name(row, stack)) if stuck == entered else ""
                self._under_way[group.name] = entered, name
            if group.name not in self._members:
                self._members[group.name] = _ranges(group.ranks)
            counted = {"entered": entered, "completed": completed, "name": name}
            found.append({"group": group.name, "members": self._members[group.name], **counted})
        found.sort(key=lambda one: one["group"] not in self._under_way)
        return found[:MAX_GROUPS]

    def _pair(
        self, groups: list[torch_private.Group], counts: dict[tuple[str, int], tuple[int, int]]
    ) -> None:
        """From the newest, since groups that were destroyed leave their rows behind.

        A group stays paired as it was while its counts differ, as after a send or a receive.
        """
        names = {group.name for group in groups}
        self._rows = {name: row for name, row in self._rows.items() if name in names}
        self._members = {name: text for name, text in self._members.items() if name in names}
        free = sorted(counts, reverse=True)
        for group in reversed(groups):
            fitting = (row for row in free if counts[row][0] == group.begun > 0)
            if row := next(fitting, None) or self._rows.get(group.name):
                self._rows[group.name] = row
                free = [other for other in free if other[0] != row[0] or other < row]

    def _name(self, row: tuple[str, int], stack: list[Frame]) -> str:
        calls = (frame for frame in stack if frame.module in torch_private.COLLECTIVE_MODULES)
        if call := next(calls, None):
            return call.text.partition(" ")[0]
        if time.monotonic() < self._named_s + _NAMING_GAP_S:
            return ""
        self._named_s = time.monotonic()
        return torch_private.last_collective_name(row)


def _ranges(ranks: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for rank in sorted(ranks):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    text = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    return text if len(text) <= _MAX_MEMBERS_TEXT else ""


class RecordedCollectives:
    """The gloo collectives that begin during a recording.

    One that was begun with `async_op=True` writes its end into the recording from a thread of
    gloo's, even if the recording has been freed by then.
    """

    def __init__(self) -> None:
        self._counts = _gloo_counts()
        self._began_ns, self._until_ns = time.time_ns(), math.inf
        self._looked_s = -math.inf

    def recording_stopped(self) -> None:
        self._until_ns = time.time_ns()

    def have_ended(self) -> bool:
        if not (counts := _gloo_counts()) or counts == self._counts:
            return True
        if time.monotonic() < self._looked_s + _LOOKING_GAP_S:
            return False
        if any(entered != completed for entered, completed in counts.values()):
            # A call that has just returned is entered as finished a moment later.
            time.sleep(_SETTLE_S)
        begun_ns = torch_private.unfinished_gloo_collectives_ns()
        self._looked_s = time.monotonic()
        return not any(self._began_ns <= time_ns <= self._until_ns for time_ns in begun_ns)


def _gloo_counts() -> dict[tuple[str, int], tuple[int, int]]:
    counts = {}
    with harmless("read the flight recorder"):
        counts = torch_private.collective_counts() if identity.process_group() else {}
    return {row: pair for row, pair in counts.items() if row[0] == "gloo"}
