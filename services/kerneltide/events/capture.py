"""A capture: one finite stretch of recording by one process."""

import hashlib
from typing import Any, TypeVar

import msgspec
import numpy as np

from kerneltide.columns.groups import distinct
from kerneltide.columns.table import Array, is_constant
from kerneltide.events.raw import CpuEvents, CpuKind, GpuEvents, Spans

_Events = TypeVar("_Events", bound=Spans)


class Source(msgspec.Struct, frozen=True, order=True):
    """One profiled process. `rank` and `pid` are -1, and `host` empty, where not known."""

    workload: str = "default"
    host: str = ""
    rank: int = -1
    pid: int = -1

    @property
    def key(self) -> bytes:
        """The message key that keeps a source in one partition."""
        return msgspec.json.encode([self.workload, self.host, self.rank, self.pid])


class Device(msgspec.Struct, frozen=True):
    index: int
    model: str = ""
    uuid: str = ""


class StepTimes(msgspec.Struct, frozen=True):
    """Wall times of consecutive steps, measured in the job whether it was profiled or not."""

    first_step: int
    wall_ns: tuple[int, ...]
    profiled: tuple[bool, ...]


class CaptureInfo(msgspec.Struct, frozen=True, kw_only=True):
    """All that leaves a reader besides events. Every batch, window and summary carries it."""

    source: Source = Source()
    world_size: int = 0
    backend: str = ""
    devices: tuple[Device, ...] = ()
    labels: dict[str, str] = {}
    #: Shared by the captures that the ranks of a job took together.
    round_id: str = ""
    format: str = ""
    simulated: bool = False
    #: False where the profiler gives durations only, so that start times mean nothing.
    timed: bool = True
    #: GPU events that the reader dropped, by reason.
    dropped: dict[str, int] = {}
    #: Whole captures that the agent has dropped since it last said so, by reason.
    dropped_captures: dict[str, int] = {}
    step_times: StepTimes | None = None
    #: True while the source means to send more, so that silence after this is a fault.
    ongoing: bool = False
    #: In a report of step times, why the source takes no captures: a key of `NOT_CAPTURED`.
    not_captured: str = ""
    #: Captures that the agent has ended early since it last said so, by a key of `CUT_SHORT`.
    cut_short: dict[str, int] = {}
    # `seal` works out the rest.
    content_hash: str = ""
    start_ns: int = 0
    end_ns: int = 0
    cpu_events: int = 0
    gpu_events: int = 0
    #: The lowest non-zero correlation id of any API call; 0 where there is none.
    first_correlation: int = 0

    @property
    def id(self) -> str:
        """The same for the same content from the same source, whoever publishes it."""
        identity = self.source.key + self.content_hash.encode()
        return hashlib.blake2b(identity, digest_size=12).hexdigest()

    @property
    def events(self) -> int:
        """0 where the capture only carries step times, a count of drops or a source's end."""
        return self.cpu_events + self.gpu_events

    def device(self, index: int) -> Device:
        return next((d for d in self.devices if d.index == index), Device(index))


class Capture(msgspec.Struct, frozen=True):
    """Made by `seal`, so both tables are in time order and `info` describes them."""

    info: CaptureInfo
    cpu: CpuEvents
    gpu: GpuEvents

    def with_info(self, **changed: Any) -> "Capture":
        return Capture(msgspec.structs.replace(self.info, **changed), self.cpu, self.gpu)

    def with_source(self, **changed: Any) -> "Capture":
        return self.with_info(source=msgspec.structs.replace(self.info.source, **changed))


def time_order(events: Spans) -> Array:
    """Order rows by start, then longest first, then as given.

    An API call goes after the operators of the same extent, since they enclose it.
    """
    order = np.argsort(events.start_ns, kind="stable")
    start_ns = events.start_ns[order]
    same = start_ns[1:] == start_ns[:-1]
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    if same.any():
        rows = order[tied]
        keys = [-events.dur_ns[rows], start_ns[tied]]
        if isinstance(events, CpuEvents):
            keys.insert(0, events.kind[rows] == CpuKind.API)
        order[tied] = rows[np.lexsort(keys)]
    return order


def seal(info: CaptureInfo, cpu: CpuEvents, gpu: GpuEvents) -> Capture:
    """Sort events that are in file order, and fill in what `info` says about them.

    A capture without events keeps the `start_ns` and `end_ns` that it was given.
    """
    cpu, gpu = _sorted(cpu), _sorted(gpu)
    sides = [side for side in (cpu, gpu) if len(side)]
    start_ns = min((int(side.start_ns[0]) for side in sides), default=info.start_ns)
    end_ns = max((int(side.end_ns.max()) for side in sides), default=info.end_ns)
    launches = cpu.correlation[(cpu.kind == CpuKind.API) & (cpu.correlation != 0)]
    sealed = msgspec.structs.replace(
        info,
        devices=tuple(info.device(index) for index in distinct(gpu.device)),
        content_hash=_content_hash([start_ns, end_ns, info.step_times], cpu, gpu),
        start_ns=start_ns,
        end_ns=end_ns,
        cpu_events=len(cpu),
        gpu_events=len(gpu),
        first_correlation=int(launches.min()) if len(launches) else 0,
    )
    return Capture(sealed, cpu, gpu)


def _sorted(events: _Events) -> _Events:
    order = time_order(events)
    in_order = bool((order[1:] > order[:-1]).all())
    return (events if in_order else events.take(order)).compact()


def _content_hash(head: object, *tables: Spans) -> str:
    digest = hashlib.sha256(msgspec.json.encode(head))
    for table in tables:
        digest.update(msgspec.json.encode([len(table), table.strings]))
        for name, spec in table.columns().items():
            column = getattr(table, name)
            # Unfilled columns are left out, so that a column added later changes no id.
            if ((column[:1] if is_constant(column) else column) != spec.fill).any():
                digest.update(name.encode())
                digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()[:32]
