"""Copes with clocks that are wrong: a source's, and the log's own."""

from typing import Any

import msgspec
from msgspec.structs import replace

from kerneltide.base.steady_time import LEAP_MS
from kerneltide.events.summary import Summary
from kerneltide.fleet.stored import OddClock

DAY_MS = 86_400_000
#: The year 2000. A clock that shows less counts from something else, such as its machine's boot.
_EPOCH_MS = 946_684_800_000
#: Old captures come from a clock that was set back if so many in a row keep pace with the log.
#: A history that is published again comes far faster than it was recorded.
_PACED, _LEAST_GAP_MS = 2, 10_000
#: A limit on a workload's state.
_MAX_SOURCES = 20_000
#: How far ahead of the log's time anything is set to expire, as far as it matters here.
_HORIZON_MS = 30 * DAY_MS


class Clocks(msgspec.Struct):
    """The sources of one workload whose times cannot be taken as they are, by host and rank."""

    odd: dict[tuple[str, int], OddClock] = {}

    def corrected(self, summary: Summary, newest_start_ns: int, now_ms: int) -> Summary:
        """Move such a source's capture to when it arrived. Its tables stay as they are.

        `newest_start_ns` is that of the last capture of this source that was judged.
        """
        info, key = summary.capture, (summary.capture.source.host, summary.capture.source.rank)
        end_ms, before = info.end_ns // 10**6, self.odd.get(key)
        is_wrong = end_ms < _EPOCH_MS <= now_ms or end_ms > now_ms + DAY_MS
        if not info.events:
            return summary
        if before is None or before.content_hash != info.content_hash:
            self.odd.pop(key, None)
            if not is_wrong and info.start_ns >= newest_start_ns:
                return summary
            paced = before.paced + 1 if before and _keeps_pace(before, end_ms, now_ms) else 0
            shift_ns = max(now_ms * 10**6 - info.end_ns, newest_start_ns - info.start_ns)
            shift_ns *= is_wrong or paced >= _PACED
            if len(self.odd) >= _MAX_SOURCES:
                del self.odd[next(iter(self.odd))]
            before = self.odd[key] = OddClock(info.content_hash, end_ms, now_ms, paced, shift_ns)
        if not (shift_ns := before.shift_ns):
            return summary
        moved = replace(info, start_ns=info.start_ns + shift_ns, end_ns=info.end_ns + shift_ns)
        t0_ns, t1_ns = summary.t0_ns + shift_ns, summary.t1_ns + shift_ns
        return replace(summary, capture=moved, t0_ns=t0_ns, t1_ns=t1_ns)


def _keeps_pace(before: OddClock, end_ms: int, now_ms: int) -> bool:
    waited_ms = now_ms - before.logged_ms
    return waited_ms >= _LEAST_GAP_MS and abs(end_ms - before.own_ms - waited_ms) <= waited_ms / 2


def set_back(state: Any, from_ms: int, to_ms: int) -> None:
    """The log's clock was ahead. Move back all times in `state` that were taken from it then.

    A field that holds a time is known by the end of its name. A time between two things, one on
    either side of the jump, becomes unknown.
    """
    jump_ms = from_ms - to_ms
    if isinstance(state, dict | list):
        for item in state.values() if isinstance(state, dict) else state:
            if not isinstance(item, int | float | str | bytes):
                set_back(item, from_ms, to_ms)
    elif isinstance(state, msgspec.Struct) and not state.__struct_config__.frozen:
        for name in state.__struct_fields__:
            value, scale = getattr(state, name), {"_ms": 1, "_ns": 10**6}.get(name[-3:])
            if not (scale and isinstance(value, int)):
                set_back(value, from_ms, to_ms)
            elif to_ms + jump_ms // 2 < value // scale < from_ms + _HORIZON_MS + 3 * jump_ms:
                # What lies further ahead was worked out from a time across the jump.
                setattr(state, name, min(value // scale - jump_ms, to_ms + LEAP_MS) * scale)
            elif name.startswith("interval_") and value // scale > jump_ms // 2:
                setattr(state, name, 0)
