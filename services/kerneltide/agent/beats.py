"""A beat, as a job leaves it in the inbox: one process's part of a pulse."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from kerneltide.base.errors import InputError
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.pulse import RankPulse

#: The fields of a `RankPulse` that are in the entry's `info`.
_OF_INFO = (
    *("source", "world_size", "labels", "start_ns", "end_ns"),
    *("step_times", "not_captured", "cut_short"),
)


class _Stored(msgspec.Struct, frozen=True):
    #: The other fields of a `RankPulse`.
    pulse: dict[str, Any]
    stacks: list[tuple[str, Literal[0, 1], int]]
    exiting: bool
    status_name: str


class _Entry(msgspec.Struct, frozen=True):
    version: Literal[1]
    info: CaptureInfo
    beat: _Stored


class Beat(NamedTuple):
    pulse: RankPulse
    #: Rows of `StackTimes`: a stack, whether of a slow step, and its time.
    stacks: tuple[tuple[str, int, int], ...] = ()
    dropped_captures: tuple[tuple[str, int], ...] = ()
    #: Whether the process is about to exit, so that its status tells how the job ended.
    exiting: bool = False
    #: The file in which the process's launcher may leave that status.
    status_name: str = ""
    #: Where it lies, unless the shipper made it up.
    path: Path | None = None


def read_beat(path: Path) -> Beat:
    try:
        entry = msgspec.json.decode(path.read_bytes(), type=_Entry)
        info, stored = entry.info, entry.beat
        fields = stored.pulse | {name: getattr(info, name) for name in _OF_INFO}
        pulse = msgspec.convert(fields, RankPulse)
    except (msgspec.DecodeError, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not a beat of version 1: {error}") from None
    if not pulse.run.isalnum():
        raise InputError(f"{path}: {pulse.run[:40]!r} is no name for a run")
    dropped, status_name = tuple(info.dropped_captures.items()), Path(stored.status_name).name
    return Beat(pulse, tuple(stored.stacks), dropped, stored.exiting, status_name, path)
