"""A partition's linker as bytes. It holds no events: those stay in the log, at known offsets."""

import msgspec

from kerneltide.base.errors import KerneltideError
from kerneltide.base.steady_time import SteadyTime
from kerneltide.events.batch import Side
from kerneltide.linker.closed import Closed
from kerneltide.linker.partition import PartitionLinker
from kerneltide.linker.progress import Progress

VERSION = 1


class _Versioned(msgspec.Struct):
    version: int


class _State(_Versioned):
    time_ms: dict[Side, int]
    open: list[Progress]
    closed: list[Closed]
    leap_ms: dict[Side, int] = {}


def snapshot(linker: PartitionLinker) -> list[bytes]:
    """What changes from one checkpoint to the next, then the segments of closed ids."""
    progress = [capture.progress for capture in linker.open.values()]
    time_ms = {side: time.time_ms for side, time in linker.times.items()}
    leap_ms = {side: time.leap_ms for side, time in linker.times.items()}
    state = _State(VERSION, time_ms, progress, linker.closed.tail, leap_ms)
    return [msgspec.msgpack.encode(state), *linker.closed.segments()]


def restore(linker: PartitionLinker, pieces: list[bytes]) -> None:
    """Fill a new linker. The captures that were open come back as spilled."""
    try:
        version = msgspec.msgpack.decode(pieces[0], type=_Versioned).version
        if version > VERSION:
            raise KerneltideError(
                f"the linker's checkpoint has version {version} and this release reads up to"
                f" {VERSION}: upgrade kerneltide"
            )
        state = msgspec.msgpack.decode(pieces[0], type=_State)
        linker.closed.restore(pieces[1:], state.closed)
    except msgspec.DecodeError as error:
        raise KerneltideError(
            f"the linker's checkpoint is damaged ({error}): stop the linkers and delete the"
            " checkpoints topic to link the raw topics again"
        ) from None
    for side, time_ms in state.time_ms.items():
        linker.times[side] = SteadyTime(time_ms, state.leap_ms.get(side, 0))
    for progress in state.open:
        linker.adopt(progress)
