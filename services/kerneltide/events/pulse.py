"""A pulse: what the processes of one workload on one node did in the last few seconds.

Times of day come from the node's clock. Fields called totals count from the process's start, so
a pulse that is lost or repeated distorts none of them. A frame reads `augment (data/load.py:88)`,
with the line that was running, and a stack lists its frames from the outermost. The path of a
library's frame starts with `site-packages/` or `stdlib/`. A frame in square brackets is no function
of Python's: `[garbage collection]`, a built-in that may wait for a device such as `[item]`, or
what stands for `[frames left out]` and `[other stacks]`.
"""

import msgspec
import numpy as np

from kerneltide.columns.table import Code, Int, Table, Text
from kerneltide.events.capture import Device, Source, StepTimes

#: Joins the frames of a stack in a table. No frame holds it.
FRAME_SEPARATOR = "\n"


class StackTimes(Table):
    """Where the ranks' working threads were, by sampling.

    A rank's rows estimate the wall time of its steps in the pulse that were not profiled. A step
    that is still running is in them once it has become slow. A server's rows cover all its time.
    """

    #: Position in the pulse's `ranks`.
    process: Int
    stack: Text
    #: 1 for samples of a step that took over three times the recent median.
    slow: Code
    time_ns: Int


class GroupProgress(msgspec.Struct, frozen=True, kw_only=True):
    """How far a rank has come through the collectives of one process group."""

    #: The same on all its members.
    group: str
    #: Their global ranks, as in "0-7,16"; empty if unknown.
    members: str = ""
    #: Sequence numbers of the last collective that the rank entered, and that it finished.
    entered: int = 0
    completed: int = 0
    #: Of the last that it entered, such as "allreduce"; empty if unknown.
    name: str = ""


class Ending(msgspec.Struct, frozen=True, kw_only=True):
    """How a process ended."""

    #: "clean", "exception", "status" (it chose a status other than 0), "signal" or "unknown".
    how: str
    time_ns: int
    #: The exception's type, the signal's name such as "SIGSEGV", or the exit status.
    name: str = ""
    #: Only of out-of-memory and collective errors, since other messages may hold a user's data.
    message: str = ""
    #: Where the exception was raised, or else where the process was last seen.
    stack: tuple[str, ...] = ()


class RankPulse(msgspec.Struct, frozen=True, kw_only=True):
    source: Source
    #: Tells a process from a later one with the same rank and pid. Its pulses count up from 0.
    run: str
    number: int
    world_size: int = 0
    labels: dict[str, str] = {}
    devices: tuple[Device, ...] = ()
    #: When the process got its agent, and the stretch that this pulse covers.
    began_ns: int
    start_ns: int
    end_ns: int
    #: The time between its pulses; 0 if unknown.
    interval_ns: int = 0
    #: Empty if the process wrote this itself. Else it is alive but silent, and the shipper repeats
    #: its last totals: "stopped" by a signal, or "blocked", as when a thread holds the GIL.
    silent: str = ""
    #: True for a server, whose captures are timed, and which may well have nothing to do.
    serving: bool = False
    #: The steps that ended in the stretch; when the last of all ended, or 0; and their total.
    step_times: StepTimes | None = None
    last_step_ns: int = 0
    steps: int = 0
    groups: tuple[GroupProgress, ...] = ()
    #: Totals, without the agent's own share.
    io_bytes: int = 0
    cpu_ns: int = 0
    gc_ns: int = 0
    compile_ns: int = 0
    #: Memory in use, and the use at which there would be none left; 0 where unknown. The host's
    #: limit falls as others take memory. A device's use is the most that tensors have held.
    host_bytes: int = 0
    host_limit_bytes: int = 0
    device_bytes: int = 0
    device_limit_bytes: int = 0
    #: Where the working thread was at `end_ns`.
    stack: tuple[str, ...] = ()
    #: Set in a process's last pulse. If it says "clean" and the process then exits with a status
    #: other than 0, one more pulse says that.
    ending: Ending | None = None
    #: As in `CaptureInfo`.
    not_captured: str = ""
    cut_short: dict[str, int] = {}


class Pulse(msgspec.Struct, frozen=True, kw_only=True):
    """It travels on `cpu`, `linked` and `summaries`, unchanged."""

    workload: str
    host: str
    #: When the shipper put it together.
    time_ns: int
    simulated: bool = False
    ranks: tuple[RankPulse, ...]
    stacks: StackTimes = msgspec.field(default_factory=StackTimes.of)

    @property
    def key(self) -> bytes:
        """The message key that keeps a node's pulses in order."""
        return Source(self.workload, self.host).key

    def only(self, positions: list[int]) -> "Pulse":
        """The pulse of the processes at these rising positions in `ranks`."""
        if len(positions) == len(self.ranks):
            return self
        stacks = self.stacks.take(np.isin(self.stacks.process, positions))
        stacks = stacks.replace(process=np.searchsorted(positions, stacks.process))
        ranks = tuple(self.ranks[at] for at in positions)
        return msgspec.structs.replace(self, ranks=ranks, stacks=stacks.compact())
