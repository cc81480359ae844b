"""Phrases that the findings `hang`, `crash` and `memory` share.

Figures are rounded, since each new text of an alert is a new series in Prometheus.
"""

from collections.abc import Sequence

from kerneltide.base.wording import counted
from kerneltide.events.pulse import FRAME_SEPARATOR
from kerneltide.fleet.findings import Place
from kerneltide.fleet.names import label, rank_ranges
from kerneltide.slowdown.frames import read_stack

#: A longer list of ranks is given as a count.
_RANKS_CHARACTERS = 40


def who(places: Sequence[Place]) -> str:
    """Such as "rank 7", "ranks 0-6", or "the process on node-3" where there are no ranks."""
    ranks = rank_ranges(place.rank for place in places)
    if not ranks and len(places) == 1:
        return "the process" + f" on {label(places[0].host)}" * bool(places[0].host)
    if not ranks:
        return f"{len(places):,} processes"
    if len(ranks) > _RANKS_CHARACTERS:
        return counted(len(places), "rank")
    return f"rank{'s' * (len(places) > 1)} {ranks}"


def own_frame(stack: Sequence[str]) -> str:
    """The innermost frame that is the job's own, as in `save_shard (ckpt.py:41)`; or ""."""
    return read_stack(FRAME_SEPARATOR.join(stack)).own[-1].name if stack else ""


def in_frame(stack: Sequence[str]) -> str:
    """Such as " in `save_shard` (ckpt.py:41)"; or ""."""
    function, bracket, rest = own_frame(stack).partition(" (")
    return f" in `{function}`{bracket}{rest}" if function else ""


def rounded_time(time_ns: float) -> str:
    seconds = time_ns / 1e9
    if seconds < 120:
        return f"{max(int(seconds) // 10 * 10, 10)} s"
    if seconds < 7_200:
        step = 1 if seconds < 900 else 5
        return counted(int(seconds / 60) // step * step, "minute")
    if seconds < 2 * 86_400:
        return counted(int(seconds / 3_600), "hour")
    return counted(int(seconds / 86_400), "day")


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."
