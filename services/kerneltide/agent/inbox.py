"""Reads what in-job agents left in the inbox, and moves it to the spool."""

import contextlib
import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, zip_longest
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from kerneltide.agent.graph_operators import GraphOperators
from kerneltide.agent.job.folder import BEAT, ENTRY, TRACE, Folder
from kerneltide.agent.publish import without_events
from kerneltide.agent.spool import Spool, pack
from kerneltide.base.errors import InputError, KerneltideError
from kerneltide.columns.table import Array
from kerneltide.events.capture import Capture, CaptureInfo, Device, Source, seal
from kerneltide.events.raw import CpuEvents
from kerneltide.events.vendors import VendorTable
from kerneltide.readers.files import read_file

#: A trace that has killed this many shippers, as by its size, is dropped.
_MAX_TRIES = 3
#: A trace this old that still has no entry was left by a job that died.
_ORPHAN_AGE_S = 3600
#: How many entries may be read ahead of the spool, each of which is held in memory.
_READ_AHEAD = 8
_logger = logging.getLogger(__name__)


class Entry(msgspec.Struct, frozen=True):
    version: Literal[1]
    info: CaptureInfo
    trace: bool


class _Read(NamedTuple):
    info: CaptureInfo
    #: None if the entry or its trace is bad.
    packed: list[bytes] | None


class Inbox:
    """Reads traces on a thread of its own, so that pulses do not wait for a long one."""

    def __init__(self, spool: Spool, vendors: VendorTable, graphs: GraphOperators) -> None:
        self._spool, self._vendors, self._graphs = spool, vendors, graphs
        self._reader = ThreadPoolExecutor(1, "inbox")
        self._reading: dict[Path, Future[_Read]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._reading)

    def poll(self, *, wait: bool = False, folders: Sequence[Folder] | None = None) -> None:
        """Spool what has been read, in order, and begin on what is new. Beats are left.

        The jobs write to `folders`, or else to the spool's own.
        """
        for path, reading in list(self._reading.items()):
            if not (wait or reading.done()):
                break
            _take(path, self._reading.pop(path).result(), self._spool)
        listed = [f.files(f.inbox) for f in ([self._spool.folder] if folders is None else folders)]
        entries = [[path for path in paths if _is_entry(path)] for paths in listed]
        # The folders take turns, so that one job's backlog does not hold up the others.
        for path in filter(None, chain.from_iterable(zip_longest(*entries))):
            if path not in self._reading and len(self._reading) < _READ_AHEAD:
                self._reading[path] = self._reader.submit(_read, path, self._vendors, self._graphs)
        if not self._reading:
            self._remove_orphans([path for path in chain(*listed) if not path.name.endswith(ENTRY)])

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)

    def _remove_orphans(self, paths: list[Path]) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ORPHAN_AGE_S:
                    path.unlink()
                    if TRACE in path.name:
                        self._spool.count_drop(Source().workload, "never_arrived")


def empty_inbox(spool: Spool, vendors: VendorTable, graphs: GraphOperators | None = None) -> None:
    with contextlib.closing(Inbox(spool, vendors, graphs or GraphOperators())) as inbox:
        inbox.poll()
        while inbox.busy:
            inbox.poll(wait=True)


def read_entry(path: Path) -> Entry:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Entry)
    except (msgspec.DecodeError, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not an inbox entry of version 1: {error}") from None


def _is_entry(path: Path) -> bool:
    return path.name.endswith(ENTRY) and not path.name.endswith(BEAT + ENTRY)


def _files(entry: Path) -> tuple[str, Path, Path]:
    """An entry's name, its trace, and the count of tries to read that."""
    name = entry.name.removesuffix(ENTRY)
    return name, entry.with_name(name + TRACE), entry.with_name(name + ".tries")


def _read(path: Path, vendors: VendorTable, graphs: GraphOperators) -> _Read:
    (_, trace, tries), info = _files(path), CaptureInfo()
    try:
        entry = read_entry(path)
        info = entry.info
        if entry.trace:
            if any(own.is_symlink() or own.is_fifo() for own in (trace, tries)):
                raise InputError(f"{trace}: not a plain file")
            _count_try(tries)
            read = read_file(trace, vendors=vendors).captures
            captures = [graphs.named(_as_told(c, info), trace)[0] for c in read]
        else:
            captures = [without_events(msgspec.structs.replace(info, dropped_captures={}))]
        return _Read(info, [pack(capture) for capture in captures])
    except InputError as error:
        _logger.warning("dropped %s", error)
    except Exception as error:
        # Whatever one job's file does to a reader, the other jobs still need their shipper.
        _logger.warning("dropped %s: %r", path, error)
    return _Read(info, None)


def _take(path: Path, read: _Read, spool: Spool) -> None:
    name, trace, tries = _files(path)
    if read.packed is None:
        spool.count_drop(read.info.source.workload, "bad_file")
    else:
        _spool(spool, name, read.packed, read.info)
    for done in (path, trace, tries):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            done.unlink()


def _spool(spool: Spool, name: str, packed: list[bytes], info: CaptureInfo) -> None:
    try:
        for number, data in enumerate(packed):
            spool.put(data, f"{name}-{number}" if number else name)
    except KerneltideError as error:
        _logger.warning("dropped a capture: %s", error)
        spool.count_drop(info.source.workload, "spool_full")
    # These go to the ledger, so that they survive even if the queue drops this entry.
    for reason, count in info.dropped_captures.items():
        spool.count_drop(info.source.workload, reason, count)


def _count_try(tries: Path) -> None:
    if tries.exists() and tries.stat().st_size >= _MAX_TRIES:
        raise InputError(f"{tries.with_suffix(TRACE)}: {_MAX_TRIES} shippers died reading it")
    with contextlib.suppress(OSError), tries.open("ab") as file:
        file.write(b".")


def _as_told(capture: Capture, told: CaptureInfo) -> Capture:
    """What the job said of itself beats the trace's header."""
    info = msgspec.structs.replace(
        told,
        devices=tuple(_device_as_told(d, capture.info) for d in told.devices)
        or capture.info.devices,
        format=capture.info.format,
        dropped=capture.info.dropped,
        mended=capture.info.mended,
        with_stacks=capture.info.with_stacks,
    )
    sealed = seal(info, nested_in_steps(capture.cpu), capture.gpu)
    return msgspec.structs.replace(sealed, details=capture.details)


def _device_as_told(told: Device, read: CaptureInfo) -> Device:
    return msgspec.structs.replace(read.device(told.index), model=told.model, uuid=told.uuid)


def nested_in_steps(cpu: CpuEvents) -> CpuEvents:
    """End each optimizer annotation with its step.

    Steps are marked from a hook that runs just inside the annotation, and inside the compiled
    region if the optimizer has one, so those overhang them.
    """

    def rows(*prefixes: str) -> Array:
        return np.flatnonzero(np.array([s.startswith(prefixes) for s in cpu.strings])[cpu.name])

    step_ends_ns = np.sort(cpu.end_ns[rows("ProfilerStep#")])
    optimizers = rows("Optimizer.step#", "Torch-Compiled Region")
    next_end = np.searchsorted(step_ends_ns, cpu.start_ns[optimizers], side="right")
    limit_ns = np.append(step_ends_ns, np.iinfo(np.int64).max)[next_end]
    dur_ns = cpu.dur_ns.copy()
    dur_ns[optimizers] = np.minimum(dur_ns[optimizers], limit_ns - cpu.start_ns[optimizers])
    return cpu.replace(dur_ns=dur_ns)
