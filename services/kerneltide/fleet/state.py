"""All that the fleet stage keeps across a restart, and the format in which it is stored."""

from typing import Any

import msgspec
import numpy as np
import zstandard

from kerneltide.base.errors import KerneltideError
from kerneltide.fleet.detectors.detector import Detector
from kerneltide.fleet.presence import Presence
from kerneltide.fleet.repeats import Repeats

VERSION = 1
_MAGIC = b"kerneltide-fleet"
_DTYPES = ("<f2", "<f4", "<f8", "|u1", "|b1", "<i2", "<i4", "<i8", "<u8")


class SnapshotError(KerneltideError):
    """A snapshot is damaged, or from a later release."""


class WorkloadState(msgspec.Struct):
    detector: Detector
    last_ms: int = 0
    #: When the series of its last source go.
    until_ms: int = 0
    interval_ms: int = 0
    ongoing: bool = False
    simulated: bool = False
    #: By host and rank.
    sources: dict[tuple[str, int], Presence] = {}


class FleetState(msgspec.Struct):
    now_ms: int = 0
    swept_ms: int = 0
    repeats: Repeats = msgspec.field(default_factory=Repeats)
    workloads: dict[str, WorkloadState] = {}


def encode_state(state: FleetState) -> bytes:
    packed = msgspec.msgpack.encode(state, enc_hook=_pack_array)
    body = zstandard.ZstdCompressor(level=1, write_checksum=True).compress(packed)
    return _MAGIC + bytes([VERSION]) + body


def decode_state(data: bytes) -> FleetState:
    if not data.startswith(_MAGIC) or len(data) == len(_MAGIC):
        raise SnapshotError("this is not a snapshot of the fleet stage")
    if (version := data[len(_MAGIC)]) != VERSION:
        raise SnapshotError(f"the fleet snapshot has version {version}; upgrade kerneltide")
    try:
        packed = zstandard.ZstdDecompressor().decompressobj().decompress(data[len(_MAGIC) + 1 :])
        return msgspec.msgpack.decode(packed, type=FleetState, dec_hook=_unpack_array)
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        raise SnapshotError(f"the fleet snapshot is damaged: {error}") from None


def _pack_array(array: Any) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    little = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return little.dtype.str, little.shape, little.tobytes()


def _unpack_array(_: type, packed: Any) -> Any:
    dtype, shape, data = packed
    if dtype not in _DTYPES:
        raise ValueError(f"unknown type of array {dtype!r}")
    return np.frombuffer(data, dtype).reshape(shape).copy()
