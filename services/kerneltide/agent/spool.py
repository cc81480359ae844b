"""A bounded queue on disk of captures and pulses that are encoded but not yet acknowledged."""

import fcntl
import logging
import os
import time
from collections import Counter
from pathlib import Path
from typing import Literal, Self

import msgspec

from kerneltide.agent.job.folder import BEAT, BLOCK_BYTES, QUEUED, Folder, new_name, short_hash
from kerneltide.agent.publish import publish_capture, without_events
from kerneltide.base.atomic import atomic_output
from kerneltide.base.errors import InputError, KerneltideError
from kerneltide.events.batch import Side
from kerneltide.events.capture import Capture, CaptureInfo, Source
from kerneltide.events.pulse import Pulse
from kerneltide.log.protocol import Producer
from kerneltide.wire.batches import encode_capture
from kerneltide.wire.codec import encode

_FLUSH_BYTES = 8 << 20
#: A full spool keeps this share for pulses. By default that is hours of them on a node of 8 ranks.
_PULSE_SHARE = 1 / 8
_logger = logging.getLogger(__name__)


class Spooled(msgspec.Struct, frozen=True):
    """One file of the queue, as MessagePack."""

    version: Literal[1]
    source: Source
    gpu_events: int
    messages: list[tuple[Side, bytes]]
    #: False for step times and the like, whose loss is not that of a capture.
    has_events: bool


class _Drops(msgspec.Struct):
    #: That of the last drop. It makes the report's id the same if it has to be sent again.
    time_ns: int = 0
    captures: dict[str, int] = {}
    gpu_events: int = 0


class _Ledger(msgspec.Struct):
    version: Literal[1] = 1
    workloads: dict[str, _Drops] = {}


class SpoolBusy(KerneltideError):
    """Another process has the spool."""


def lasting_folder(root: str, kind: str, served: Path, destination: str) -> Folder:
    """The spool of a service that ships from the folder `served`; by default in ~/.local/state."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    parent = Path(root).expanduser() if root else state / "kerneltide"
    return Folder(parent / f"{kind}-{short_hash(str(served.resolve()), destination)}")


def pack(capture: Capture) -> bytes:
    info = capture.info
    messages = list(encode_capture(capture))
    has_events = bool(info.events)
    return msgspec.msgpack.encode(Spooled(1, info.source, info.gpu_events, messages, has_events))


def pack_pulse(pulse: Pulse) -> bytes:
    source = Source(pulse.workload, pulse.host)
    return msgspec.msgpack.encode(Spooled(1, source, 0, [("cpu", encode(pulse))], False))


def unpack(path: Path) -> Spooled:
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=Spooled)
    except (msgspec.DecodeError, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not a spooled capture of version 1: {error}") from None


class Spool:
    """Belongs to one process at a time. When it is full, the oldest capture or pulse goes."""

    def __init__(self, folder: Folder, limit_bytes: int) -> None:
        self.folder, self.limit_bytes = folder, limit_bytes
        try:
            folder.create()
            self._lock = folder.shipper_lock.open("a+b")
        except OSError as error:
            raise InputError(f"{folder.path}: cannot spool here: {error.strerror}") from None
        self._acquire()
        for draft in folder.queue.glob(".*.tmp"):
            draft.unlink()
        self._sizes = {
            path: max(path.stat().st_size, BLOCK_BYTES)
            for path in sorted(folder.queue.glob("*" + QUEUED))
        }
        self.size_bytes = sum(self._sizes.values())
        self._ledger_path = folder.path / "drops.json"
        self._ledger = self._read_ledger()
        #: Since this process opened the spool, by reason.
        self.dropped: Counter[str] = Counter()
        self.sent = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lock.close()

    @property
    def pending(self) -> int:
        return len(self._sizes) + len(self._ledger.workloads)

    def fits(self, *packed: bytes) -> bool:
        needed_bytes = sum(max(len(data), BLOCK_BYTES) for data in packed)
        return self.size_bytes + needed_bytes <= self.limit_bytes

    def put(self, data: bytes, name: str = "", *, make_room: bool = True) -> None:
        """Keep what `pack` made, even if it alone is over the limit. A name is kept once."""
        path = self.folder.queue / ((name or new_name()) + QUEUED)
        if path in self._sizes:
            return
        while make_room and self._sizes and not self.fits(data):
            self._drop_oldest()
        self.folder.create()
        with atomic_output(path) as file:
            file.write(data)
        self._sizes[path] = max(len(data), BLOCK_BYTES)
        self.size_bytes += self._sizes[path]

    def count_drop(self, workload: str, reason: str, count: int = 1, gpu_events: int = 0) -> None:
        """Remember a loss until the log has been told of it."""
        self.dropped[reason] += count
        drops = self._ledger.workloads.setdefault(workload, _Drops())
        drops.time_ns = time.time_ns()
        drops.captures[reason] = drops.captures.get(reason, 0) + count
        drops.gpu_events += gpu_events
        self._write_ledger()

    def send_some(self, producer: Producer) -> None:
        """Send the oldest few megabytes, and forget them once acknowledged. Raises `LogError`."""
        paths, size_bytes = [], 0
        for path in list(self._sizes):
            if size_bytes >= _FLUSH_BYTES:
                break
            if spooled := self._read(path):
                for side, message in spooled.messages:
                    producer.send(side, message, key=spooled.source.key)
                paths.append(path)
                size_bytes += self._sizes[path]
        producer.flush()
        for path in paths:
            self._remove(path)
        self.sent += len(paths)
        # Only now that the log is known to answer, or each try would leave another report.
        self._report_drops(producer)

    def _report_drops(self, producer: Producer) -> None:
        if not self._ledger.workloads:
            return
        for workload, drops in self._ledger.workloads.items():
            info = CaptureInfo(
                source=Source(workload),
                dropped_captures=drops.captures,
                dropped={"spool_full": drops.gpu_events} if drops.gpu_events else {},
                start_ns=drops.time_ns,
                end_ns=drops.time_ns,
            )
            publish_capture(producer, without_events(info))
        producer.flush()
        self._ledger.workloads.clear()
        self._write_ledger()

    def _drop_oldest(self) -> None:
        pulses = [path for path in self._sizes if path.name.endswith(BEAT + QUEUED)]
        crowding = sum(map(self._sizes.__getitem__, pulses)) > _PULSE_SHARE * self.limit_bytes
        captures = (path for path in self._sizes if not path.name.endswith(BEAT + QUEUED))
        path = pulses[0] if crowding else next(captures, None) or pulses[0]
        if spooled := self._read(path):
            self._remove(path)
            reason = "spool_full" if spooled.has_events else "step_times_dropped"
            self.count_drop(spooled.source.workload, reason, gpu_events=spooled.gpu_events)

    def _read(self, path: Path) -> Spooled | None:
        try:
            return unpack(path)
        except InputError as error:
            _logger.warning("dropped %s", error)
            self._remove(path)
            self.count_drop(Source().workload, "bad_file")
            return None

    def _remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self.size_bytes -= self._sizes.pop(path)

    def _acquire(self) -> None:
        # An agent that looks whether there is a shipper holds the lock for an instant.
        for _ in range(10):
            try:
                return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.02)
        self._lock.close()
        raise SpoolBusy(f"{self.folder.path}: another agent is using this spool")

    def _read_ledger(self) -> _Ledger:
        try:
            return msgspec.json.decode(self._ledger_path.read_bytes(), type=_Ledger)
        except FileNotFoundError:
            return _Ledger()
        except msgspec.DecodeError as error:
            _logger.warning("%s: earlier drops are forgotten: %s", self._ledger_path, error)
            return _Ledger()

    def _write_ledger(self) -> None:
        try:
            with atomic_output(self._ledger_path) as file:
                file.write(msgspec.json.encode(self._ledger))
        except KerneltideError as error:
            # With the disk full, the counts in memory still reach the log.
            _logger.warning("%s", error)
