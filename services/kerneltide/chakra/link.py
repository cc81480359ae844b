"""Links a PyTorch execution trace with the Kineto trace of the same run."""

from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from kerneltide.base.errors import InputError
from kerneltide.chakra import origin
from kerneltide.chakra.execution_trace import ExecutionTrace, read_execution_trace
from kerneltide.chakra.join import join
from kerneltide.chakra.pairing import NotAPair, Pairing, pair
from kerneltide.events.capture import Capture
from kerneltide.events.losses import Notice
from kerneltide.events.vendors import VendorTable
from kerneltide.events.window import Window
from kerneltide.linker.capture import link
from kerneltide.linker.config import LONGEST_NS, LinkerConfig
from kerneltide.readers.files import read_with_record_ids


class Linked(NamedTuple):
    trace: ExecutionTrace
    notices: list[Notice]


def link_traces(
    host_path: Path,
    device_path: Path,
    *,
    rank: int | None = None,
    check_origin: bool = True,
    config: LinkerConfig | None = None,
) -> Linked:
    config = config or LinkerConfig()
    trace = read_execution_trace(host_path)
    if trace.is_linked:
        raise InputError(f"{host_path}: is linked already; pass it to `kerneltide convert PyTorch`")
    reading, ids = read_with_record_ids(device_path, vendors=VendorTable(config.vendors))
    if any(notice.code in ("truncated", "unreadable") for notice in reading.notices):
        raise InputError(f"{device_path}: is truncated or damaged, so it would link only in part")
    capture = _with_rank(reading.captures[0], rank, device_path)
    try:
        if check_origin:
            origin.check_process(trace, capture.info)
        pairing = pair(trace, capture.cpu, ids)
        if check_origin:
            origin.check_shapes(trace, capture.cpu, pairing)
            origin.check_time(trace, capture.cpu, pairing)
    except NotAPair as evidence:
        hint = " (--no-check-origin overrides)" * isinstance(evidence, origin.OtherOrigin)
        both = f"{host_path} and {device_path}"
        raise InputError(f"{both} are not a pair: {evidence}{hint}") from None
    windows = list(link(capture, unwindowed(config)))
    if len(windows) != 1 or len(windows[0].host) != len(capture.cpu):
        raise InputError(f"{device_path}: spans over a year, or is over the linker's event limit")
    return Linked(join(trace, pairing, windows[0]), reading.notices)


def unwindowed(config: LinkerConfig) -> LinkerConfig:
    """A Chakra graph is of a whole capture, so that no dependency is cut."""
    return replace(config, window_ns=LONGEST_NS)


def trace_of_window(window: Window) -> ExecutionTrace:
    """Stand in for a host trace that was never recorded: operators have shapes but no tensors."""
    empty = ExecutionTrace(pid=max(window.capture.source.pid, 0), nodes=[])
    return join(empty, Pairing("", {}), window)


def write_linked(out: IO[bytes], trace: ExecutionTrace) -> None:
    """Write JSON with one node to a line."""
    header = msgspec.json.encode(msgspec.structs.replace(trace, nodes=[]))
    out.write(header.removesuffix(b"]}"))
    for i, node in enumerate(trace.nodes):
        out.write((b",\n" if i else b"\n") + msgspec.json.encode(node))
    out.write(b"\n]}\n")


def _with_rank(capture: Capture, rank: int | None, path: Path) -> Capture:
    recorded = capture.info.source.rank
    if rank is None:
        return capture
    if recorded >= 0 and recorded != rank:
        raise InputError(f"{path}: is the trace of rank {recorded}, but --rank is {rank}")
    return capture.with_source(rank=rank)
