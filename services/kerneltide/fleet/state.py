"""All that the fleet stage keeps across a restart, and its way into and out of a snapshot."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, TypeVar

import msgspec
import numpy as np
import zstandard
from msgspec.structs import asdict, replace

from kerneltide.base.errors import KerneltideError
from kerneltide.base.steady_time import SteadyTime
from kerneltide.fleet import stored
from kerneltide.fleet.clocks import Clocks
from kerneltide.fleet.detectors.crashes import CRASH, has_failed
from kerneltide.fleet.detectors.rounds import Rounds
from kerneltide.fleet.detectors.stragglers import Stragglers
from kerneltide.fleet.drift.gpus import Gpu, PeerGroup
from kerneltide.fleet.drift.history import MIN_BASELINE
from kerneltide.fleet.drift.modules import Modules
from kerneltide.fleet.incidents import Incidents
from kerneltide.fleet.index import Index
from kerneltide.fleet.presence import Presence
from kerneltide.fleet.processes import Processes
from kerneltide.fleet.repeats import Repeats
from kerneltide.fleet.steps import levels
from kerneltide.fleet.stored_steps import Steps
from kerneltide.fleet.usage.stored import Ledger

VERSION = 1
_MAGIC = b"kerneltide-fleet"
#: About what the objects of a packed workload take.
_RESTING_BYTES = 4_096
_Working = TypeVar("_Working")


class SnapshotError(KerneltideError):
    """A snapshot is damaged, or from a later release."""


class Detection(msgspec.Struct, dict=True):
    """What the detectors remember about one workload."""

    workload: str
    #: By GPU model.
    groups: dict[str, PeerGroup] = {}
    incidents: Incidents = msgspec.field(default_factory=Incidents)
    rounds: Rounds = msgspec.field(default_factory=Rounds)
    stragglers: Stragglers = msgspec.field(default_factory=Stragglers)
    steps: Steps = msgspec.field(default_factory=Steps)
    processes: Processes = msgspec.field(default_factory=Processes)
    hangs: stored.Hangs = msgspec.field(default_factory=stored.Hangs)
    crash: stored.Crash | None = None
    #: By kind of memory: when the finding's text says that it will be full, and when it said so.
    memory_full_ms: dict[str, tuple[int, int]] = {}
    modules: Modules = msgspec.field(default_factory=Modules)
    #: Whether any of its captures was without Python stacks.
    has_plain: bool = False
    #: If its ranks are captured in rotation, the time between two turns of one rank.
    turn_ms: int = 0

    def gpus(self) -> Iterator[tuple[PeerGroup, Gpu]]:
        return ((group, gpu) for group in self.groups.values() for gpu in group.gpus.values())

    @cached_property
    def by_source(self) -> dict[tuple[str, int], list[tuple[PeerGroup, Gpu]]]:
        """The GPUs of each host and rank. Whoever adds or drops a GPU keeps this up to date."""
        index: dict[tuple[str, int], list[tuple[PeerGroup, Gpu]]] = {}
        for group, gpu in self.gpus():
            index.setdefault((gpu.place.host, gpu.place.rank), []).append((group, gpu))
        return index


class WorkloadState(msgspec.Struct):
    detection: Detection
    last_ms: int = 0
    #: When the series of its last source go.
    until_ms: int = 0
    interval_ms: int = 0
    ongoing: bool = False
    simulated: bool = False
    #: By host and rank.
    sources: dict[tuple[str, int], Presence] = {}
    #: Captured GPU time by kind, since the workload last began to report.
    time_ns: dict[str, int] = {}
    index: Index = msgspec.field(default_factory=Index)
    clocks: Clocks = msgspec.field(default_factory=Clocks)
    #: Why its latest capture was not judged, and how many in a row were not.
    unjudged: tuple[str, int] = ("", 0)
    #: While it is not running: its baselines, whether they can be used yet, and all that it takes.
    packed: bytes = b""
    has_baseline: bool = False
    resting_bytes: int = 0
    usage: Ledger = msgspec.field(default_factory=Ledger)

    @property
    def can_rest(self) -> bool:
        held, is_running = self.detection, self.ongoing and bool(self.sources)
        is_open = held.rounds.open or held.incidents.open.keys() - {CRASH}
        return not (self.packed or is_running or is_open)

    def pack(self) -> None:
        held = self.detection
        has_steps = any(map(levels.is_ready, held.steps.loads))
        self.has_baseline = has_steps or any(gpu.windows >= MIN_BASELINE for _, gpu in held.gpus())
        self.packed = _encoded(held, stored.Packed)
        self.detection = replace(held, groups={}, steps=Steps(), modules=Modules())
        self.resting_bytes = len(self.packed) + self.index.nbytes + _RESTING_BYTES
        self.resting_bytes += self.usage.nbytes

    def unpacked(self) -> Detection:
        """If it is packed, a copy with its baselines."""
        if not self.packed:
            return self.detection
        return replace(self.detection, **asdict(_decoded(self.packed, stored.Packed, _Packed)))

    @property
    def crashed(self) -> bool:
        """It failed and is not back. Other processes of the workload may outlive one that did."""
        crash, processes = self.detection.crash, self.detection.processes
        if crash is None or not has_failed(crash):
            return False
        return not (self.ongoing and processes.step_ms > crash.opened_ms + processes.patience_ms)


class FleetState(msgspec.Struct):
    now_ms: int = 0
    swept_ms: int = 0
    repeats: Repeats = msgspec.field(default_factory=Repeats)
    workloads: dict[str, WorkloadState] = {}
    #: What expires goes by this.
    steady: SteadyTime = SteadyTime()
    #: The GPU hours of the workloads that have been dropped.
    forgotten_usage: Ledger = msgspec.field(default_factory=Ledger)


class _Packed(msgspec.Struct):
    groups: dict[str, PeerGroup]
    steps: Steps
    modules: Modules


def encode_state(state: FleetState) -> bytes:
    return _MAGIC + bytes([VERSION]) + _encoded(state, stored.FleetState)


def decode_state(data: bytes) -> FleetState:
    if not data.startswith(_MAGIC) or len(data) == len(_MAGIC):
        raise SnapshotError("this is not a snapshot of the fleet stage")
    if (version := data[len(_MAGIC)]) != VERSION:
        raise SnapshotError(f"the fleet snapshot has version {version}; upgrade kerneltide")
    try:
        return _decoded(data[len(_MAGIC) + 1 :], stored.FleetState, FleetState)
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        raise SnapshotError(f"the fleet snapshot is damaged: {error}") from None


def _encoded(working: object, kind: type) -> bytes:
    packed = msgspec.msgpack.encode(
        msgspec.convert(working, kind, from_attributes=True), enc_hook=_pack_array
    )
    # What the library returns goes on holding the uncompressed size, which a copy does not.
    return bytes(memoryview(zstandard.ZstdCompressor(1, write_checksum=True).compress(packed)))


def _decoded(data: bytes, kind: type, working: type[_Working]) -> _Working:
    packed = zstandard.ZstdDecompressor().decompressobj().decompress(data)
    found: object = msgspec.msgpack.decode(packed, type=kind, dec_hook=_unpack_array)
    return msgspec.convert(found, working, from_attributes=True)


def _pack_array(array: Any) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    return _type_code(array.dtype), array.shape, array.tobytes()


@cache
def _type_code(dtype: np.dtype[Any]) -> str:
    """NumPy formats this anew each time, which is a quarter of the time spent encoding."""
    return dtype.str


def _unpack_array(_: type, packed: Any) -> Any:
    dtype, shape, data = packed
    return np.frombuffer(data, dtype).reshape(shape).copy()
