"""A capture: one finite stretch of recording by one process."""

import hashlib
from collections import Counter
from functools import cache
from typing import Any, TypeVar

import msgspec
import numpy as np

from kerneltide.columns.groups import distinct
from kerneltide.columns.table import Array, constant, is_constant
from kerneltide.events import bad_records
from kerneltide.events.details import Details
from kerneltide.events.overhead import holding_up
from kerneltide.events.raw import CpuEvents, CpuKind, GpuEvents, Spans
from kerneltide.events.vendors import VendorTable

_Events = TypeVar("_Events", bound=Spans)
_built_in_vendors = cache(VendorTable)
#: Columns that the first release did not read from a file. They are no part of a capture's id,
#: or a file that is shipped before and after an upgrade would count twice.
_UNHASHED = frozenset(
    ["arguments", "forward_thread", "frames", "op_arguments", "op_position", "op_frames"]
)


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
    #: The rest tell GPUs apart whose model is missing or ambiguous; 0 or empty where not known.
    memory_bytes: int = 0
    multiprocessors: int = 0
    #: Compute capability, as "9.0".
    capability: str = ""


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
    #: GPU events that the profiler lost or that we dropped, by reason.
    dropped: dict[str, int] = {}
    #: Other bad records, by reason: kernels that got a new end, and host events that we dropped.
    mended: dict[str, int] = {}
    #: Whole captures that the agent has dropped since it last said so, by reason.
    dropped_captures: dict[str, int] = {}
    step_times: StepTimes | None = None
    #: True while the source means to send more, so that silence after this is a fault.
    ongoing: bool = False
    #: In a report of step times, why the source takes no captures: a key of `NOT_CAPTURED`.
    not_captured: str = ""
    #: Captures that the agent has ended early since it last said so, by a key of `CUT_SHORT`.
    cut_short: dict[str, int] = {}
    #: True where the agent added Python stacks, so that host times are longer than in its others.
    agent_stacks: bool = False
    #: True where the profiler traced Python's calls, which makes the host slower than it is.
    with_stacks: bool = False
    #: If the job's ranks are captured in rotation: about how long until this one's next turn.
    turn_ms: int = 0
    # `seal` works out the rest.
    content_hash: str = ""
    start_ns: int = 0
    end_ns: int = 0
    cpu_events: int = 0
    gpu_events: int = 0
    #: The lowest non-zero correlation id of any API call; 0 where there is none.
    first_correlation: int = 0
    #: How many of `cpu_events` are overhead records, which the first release did not keep.
    overhead_events: int = 0

    @property
    def id(self) -> str:
        """The same for the same content from the same source, whoever publishes it."""
        identity = self.source.key + self.content_hash.encode()
        return hashlib.blake2b(identity, digest_size=12).hexdigest()

    @property
    def events(self) -> int:
        """0 where the capture only carries step times, a count of drops or a source's end."""
        return self.cpu_events + self.gpu_events

    @property
    def bad_records(self) -> dict[str, int]:
        """What a reader warned of when it made this capture, by reason."""
        return dict(Counter(self.dropped) + Counter(self.mended))

    @property
    def bad_share(self) -> float:
        """The share of its GPU records that are missing or were wrong."""
        missing = sum(n for reason, n in self.dropped.items() if reason != "unsupported_device")
        return (missing + self.mended.get("wrong_end", 0)) / max(self.gpu_events + missing, 1)

    def device(self, index: int) -> Device:
        return next((d for d in self.devices if d.index == index), Device(index))


class Capture(msgspec.Struct, frozen=True):
    """Made by `seal`, so both tables are in time order and `info` describes them."""

    info: CaptureInfo
    cpu: CpuEvents
    gpu: GpuEvents
    details: Details | None = None

    def with_info(self, **changed: Any) -> "Capture":
        return msgspec.structs.replace(self, info=msgspec.structs.replace(self.info, **changed))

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


def seal(
    info: CaptureInfo, cpu: CpuEvents, gpu: GpuEvents, vendors: VendorTable | None = None
) -> Capture:
    """Sort events that are in file order, mend bad records, and fill in what `info` says.

    Every capture is made here, whatever its source. Its hash is of the events as they were given,
    less overhead records, so that a new rule for bad records changes no capture's id.
    A capture without events keeps the `start_ns` and `end_ns` that it was given.
    """
    is_overhead = cpu.kind == int(CpuKind.OVERHEAD)
    if is_overhead.any():
        rest = seal(info, cpu.take(~is_overhead), gpu, vendors)
        return with_overhead(rest, cpu.take(is_overhead))
    cpu, gpu = _sorted(cpu), _sorted(gpu)
    content_hash = _content_hash([*_extent_ns(info, cpu, gpu), info.step_times], cpu, gpu)
    if info.timed:
        info, cpu, gpu = _mended(info, cpu, gpu, vendors or _built_in_vendors())
    start_ns, end_ns = _extent_ns(info, cpu, gpu)
    launches = cpu.correlation[(cpu.kind == CpuKind.API) & (cpu.correlation != 0)]
    sealed = msgspec.structs.replace(
        info,
        devices=tuple(_device(info, index) for index in distinct(gpu.device)),
        content_hash=content_hash,
        start_ns=start_ns,
        end_ns=end_ns,
        cpu_events=len(cpu),
        gpu_events=len(gpu),
        first_correlation=int(launches.min()) if len(launches) else 0,
        overhead_events=0,
    )
    return Capture(sealed, cpu, gpu)


def with_overhead(capture: Capture, overhead: CpuEvents) -> Capture:
    """Add to a sealed capture the overhead records that held it up."""
    if not len(overhead := holding_up(overhead, capture.cpu)):
        return capture
    cpu = _sorted(CpuEvents.concat([capture.cpu, overhead]))
    whole = Capture(capture.info, cpu, capture.gpu)
    return whole.with_info(cpu_events=len(cpu), overhead_events=len(overhead))


def _device(info: CaptureInfo, index: int) -> Device:
    """On ROCm, events may number the GPUs after the processors, while the header counts from 0.

    A GPU that the header does not list is like those that it does, if they are all alike.
    """
    if any(device.index == index for device in info.devices):
        return info.device(index)
    alike = {msgspec.structs.replace(device, index=index, uuid="") for device in info.devices}
    return alike.pop() if len(alike) == 1 else Device(index)


def _extent_ns(info: CaptureInfo, *tables: Spans) -> tuple[int, int]:
    sides = [side for side in tables if len(side)]
    start_ns = min((int(side.start_ns[0]) for side in sides), default=info.start_ns)
    return start_ns, max((int(side.end_ns.max()) for side in sides), default=info.end_ns)


def _mended(
    info: CaptureInfo, cpu: CpuEvents, gpu: GpuEvents, vendors: VendorTable
) -> tuple[CaptureInfo, CpuEvents, GpuEvents]:
    dropped, mended = Counter(info.dropped), Counter(info.mended)
    host_rows, gpu_rows = bad_records.strays(cpu, gpu)
    cpu, gpu = _without(cpu, host_rows), _without(gpu, gpu_rows)
    mended["stray_timestamp"] += len(host_rows)
    dropped["stray_timestamp"] += len(gpu_rows)

    rows, likely_ns = bad_records.wrong_ends(gpu, vendors)
    if len(rows):
        dur_ns, estimated = gpu.dur_ns.copy(), gpu.estimated.copy()
        dur_ns[rows], estimated[rows] = likely_ns, 1
        gpu = _sorted(gpu.replace(dur_ns=dur_ns, estimated=estimated))
        mended["wrong_end"] += len(rows)

    if len(rows := bad_records.lost_launches(cpu, gpu, vendors)):
        lost = np.zeros(len(cpu), np.uint8)
        lost[rows] = 1
        cpu = cpu.replace(lost=lost)
        # An event that we dropped also leaves its launch unanswered, and is counted already.
        dropped["records_lost"] += max(len(rows) - dropped.total(), 0)
    return msgspec.structs.replace(info, dropped=dict(+dropped), mended=dict(+mended)), cpu, gpu


def _without(events: _Events, rows: Array) -> _Events:
    return events.take(np.delete(np.arange(len(events)), rows)).compact() if len(rows) else events


def _sorted(events: _Events) -> _Events:
    order = time_order(events)
    in_order = bool((order[1:] > order[:-1]).all())
    return (events if in_order else events.take(order)).compact()


def _as_first_released(table: Spans) -> Spans:
    """Blank the columns that are not hashed, and drop their words from the dictionary."""
    blank = {
        name: constant(spec.fill, len(table), spec.dtype)
        for name, spec in table.columns().items()
        if name in _UNHASHED and not _is_unfilled(getattr(table, name), spec.fill)
    }
    return table.replace(**blank).compact() if blank else table


def _is_unfilled(column: Array, fill: int) -> bool:
    return not np.count_nonzero((column[:1] if is_constant(column) else column) != fill)


def _content_hash(head: object, *tables: Spans) -> str:
    digest = hashlib.sha256(msgspec.json.encode(head))
    for table in map(_as_first_released, tables):
        digest.update(msgspec.json.encode([len(table), table.strings]))
        for name, spec in table.columns().items():
            column = getattr(table, name)
            # Unfilled columns are left out, so that a column added later changes no id.
            if not _is_unfilled(column, spec.fill):
                digest.update(name.encode())
                digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()[:32]
