"""All that the fleet stage keeps across a restart, and its way into and out of a snapshot."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

import msgspec
import numpy as np
import zstandard

from kerneltide.base.errors import KerneltideError
from kerneltide.fleet import stored
from kerneltide.fleet.detectors.crashes import has_failed
from kerneltide.fleet.detectors.rounds import Rounds
from kerneltide.fleet.detectors.stragglers import Stragglers
from kerneltide.fleet.drift.gpus import Gpu, PeerGroup
from kerneltide.fleet.drift.modules import Modules
from kerneltide.fleet.incidents import Incidents
from kerneltide.fleet.presence import Presence
from kerneltide.fleet.processes import Processes
from kerneltide.fleet.repeats import Repeats
from kerneltide.fleet.stored_steps import Steps

VERSION = 1
_MAGIC = b"kerneltide-fleet"
#: The page lists 60 captures of each source, and a round may come in several stretches.
_MAX_SPANS, _SPAN_GAP_MS = 256, 5_000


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
    #: The stretches of log time in which its latest captures came, so that the page can find
    #: them among the pulses.
    captured_ms: list[tuple[int, int]] = []

    def note_capture(self, now_ms: int) -> None:
        if self.captured_ms and now_ms - self.captured_ms[-1][1] <= _SPAN_GAP_MS:
            self.captured_ms[-1] = self.captured_ms[-1][0], now_ms
        else:
            self.captured_ms = [*self.captured_ms[1 - _MAX_SPANS :], (now_ms, now_ms)]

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


def encode_state(state: FleetState) -> bytes:
    snapshot = msgspec.convert(state, stored.FleetState, from_attributes=True)
    packed = msgspec.msgpack.encode(snapshot, enc_hook=_pack_array)
    body = zstandard.ZstdCompressor(level=1, write_checksum=True).compress(packed)
    return _MAGIC + bytes([VERSION]) + body


def decode_state(data: bytes) -> FleetState:
    if not data.startswith(_MAGIC) or len(data) == len(_MAGIC):
        raise SnapshotError("this is not a snapshot of the fleet stage")
    if (version := data[len(_MAGIC)]) != VERSION:
        raise SnapshotError(f"the fleet snapshot has version {version}; upgrade kerneltide")
    try:
        packed = zstandard.ZstdDecompressor().decompressobj().decompress(data[len(_MAGIC) + 1 :])
        snapshot = msgspec.msgpack.decode(packed, type=stored.FleetState, dec_hook=_unpack_array)
        return msgspec.convert(snapshot, FleetState, from_attributes=True)
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        raise SnapshotError(f"the fleet snapshot is damaged: {error}") from None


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
