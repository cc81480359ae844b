"""Drops summaries and pulses that the log delivers more than once."""

from itertools import islice, takewhile
from typing import Any

import msgspec

from kerneltide.events.pulse import Pulse
from kerneltide.fleet.stored import SeenPulse, SeenWindows

#: As long as the linker remembers a closed capture.
KEEP_MS = 24 * 3_600_000


class Repeats(msgspec.Struct):
    #: By capture id, oldest first.
    seen: dict[str, SeenWindows] = {}
    #: By run, the longest silent first.
    runs: dict[str, SeenPulse] = {}

    def admit(self, capture_id: str, index: int, now_ms: int, limit: int) -> bool:
        """Tell whether this window is new, and remember it."""
        windows = self.seen.get(capture_id)
        if windows is None:
            _make_room(self.seen, limit)
            windows = self.seen[capture_id] = SeenWindows(now_ms)
        if index < windows.through or index in windows.beyond:
            return False
        beyond = {*windows.beyond, index}
        while windows.through in beyond:
            beyond.remove(windows.through)
            windows.through += 1
        windows.beyond = tuple(sorted(beyond))
        return True

    def unseen(self, pulse: Pulse, now_ms: int, limit: int) -> Pulse:
        """Return the part of a pulse that is new, and remember it.

        A process's pulses come in order. One that the shipper writes for a silent process keeps
        the last number, so what is counted once must not be taken from it again.
        """
        ranks, new = list(pulse.ranks), []
        for at, own in enumerate(ranks):
            last = self.runs.get(own.run)
            if last and (own.number, own.end_ns) <= (last.number, last.end_ns):
                continue
            if last and own.number == last.number:
                ranks[at] = msgspec.structs.replace(own, step_times=None, cut_short={})
                pulse = msgspec.structs.replace(pulse, ranks=tuple(ranks))
            self.runs.pop(own.run, None)
            _make_room(self.runs, limit)
            self.runs[own.run] = SeenPulse(own.number, own.end_ns, now_ms)
            new.append(at)
        return pulse.only(new)

    def expire(self, now_ms: int) -> None:
        old = takewhile(lambda key: self.seen[key].first_seen_ms < now_ms - KEEP_MS, self.seen)
        for capture_id in list(old):
            del self.seen[capture_id]
        for run in list(
            takewhile(lambda run: self.runs[run].last_ms < now_ms - KEEP_MS, self.runs)
        ):
            del self.runs[run]


def _make_room(held: dict[str, Any], limit: int) -> None:
    if len(held) >= limit:
        # In bulk, since finding a dict's first key slows down as keys are deleted.
        for old in list(islice(held, len(held) - limit + 1 + limit // 64)):
            del held[old]
