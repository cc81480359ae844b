"""Copies between the GPU and host memory that is not pinned, which go through a staging buffer."""

import re
from functools import partial

import numpy as np

from kerneltide.base.durations import format_duration
from kerneltide.base.wording import format_bytes
from kerneltide.columns.scans import NO_ROWS, among_rows, where
from kerneltide.columns.table import Array
from kerneltide.events.vendors import PAGEABLE_COPY, Role, Work
from kerneltide.measure.advice.cases import gpu_cases
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.rule import Fix, Found, Rule

UPLOAD = re.compile(f"{PAGEABLE_COPY.pattern} ->")
#: What pinned copies reach over 16 lanes of PCIe 3, in bytes per nanosecond, which is GB/s. No
#: trace names its link, so a faster one counts only where a copy in the window shows it.
_LEAST_LINK_RATE = 12.0
#: Smaller copies take the link's latency, pinned or not.
_LARGE_BYTES = 1 << 16
_OVER_LINK = re.compile("HtoD|DtoH")


def _copies(facts: Facts, pattern: re.Pattern[str]) -> Array:
    rows = where((facts.gpu.work == int(Work.MEMCPY)) & facts.eager)
    return rows[facts.kernels_named(pattern, rows)] if len(rows) else NO_ROWS


def pageable(facts: Facts, direction: re.Pattern[str] = PAGEABLE_COPY) -> Array:
    """Rows of the window's `gpu`."""
    return _copies(facts, direction)


def waits_of(facts: Facts, copies: Array) -> Array:
    """The calls that launched the copies, and the waits in the same operators."""
    host, calls = facts.host, facts.gpu.launch[copies]
    syncs = where(host.role == int(Role.STREAM_SYNC))
    return np.append(calls, syncs[among_rows(host.op[syncs], host.op[calls], len(host))])


def find(facts: Facts) -> Fix | None:
    if not len(rows := pageable(facts)):
        return None
    gpu, others = facts.gpu, _copies(facts, _OVER_LINK)
    others = others[(gpu.size_bytes[others] >= _LARGE_BYTES) & (gpu.dur_ns[others] > 0)]
    rate = (gpu.size_bytes[others] / gpu.dur_ns[others]).max(initial=_LEAST_LINK_RATE)
    dur_ns, size_bytes = gpu.dur_ns[rows], gpu.size_bytes[rows]
    after_ns = np.where(size_bytes >= _LARGE_BYTES, np.minimum(size_bytes / rate, dur_ns), dur_ns)
    after_ns = after_ns.astype(np.int64)
    is_upload = facts.kernels_named(UPLOAD, rows)
    cases = partial(
        gpu_cases, facts, rows, after_ns, ["from the GPU", "to the GPU"], is_upload.astype(int)
    )
    # The host needs what it downloads, so only uploads stop blocking it.
    return Fix(cases, rows, dur_ns - after_ns, unblocked=waits_of(facts, rows[is_upload]))


def words(found: Found) -> tuple[str, str]:
    rate = found.size_bytes / max(found.time_ns, 1)
    moved = f", for {format_bytes(found.size_bytes)} at {rate:.1f} GB/s" * bool(found.size_bytes)
    copies = "1 copy" if found.count == 1 else f"{found.count:,} copies"
    return (
        f"Host memory is not pinned in {copies} {found.named()}, which block the host and take"
        f" {format_duration(found.time_ns)}{moved}.",
        "Pin the host's tensors (pin_memory=True in a DataLoader) and copy with non_blocking=True;"
        " make small constants on the GPU, once.",
    )


PAGEABLE = Rule("pageable_copies", "Pageable copies", find, words)
