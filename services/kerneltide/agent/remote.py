"""Asks running agents for a capture or a pause, and collects captures from the raw topics."""

import time
from collections import defaultdict
from contextlib import closing

import msgspec

from kerneltide.agent.control import CONTROL, after, read_pauses
from kerneltide.agent.job.pauses import FLEET, is_paused
from kerneltide.base.errors import KerneltideError
from kerneltide.base.wording import utc_text
from kerneltide.events.batch import SIDES, Batch, Side
from kerneltide.events.capture import Capture, CaptureInfo
from kerneltide.events.control import CaptureRequest, Pause
from kerneltide.events.details import joined
from kerneltide.events.raw import CpuEvents, GpuEvents
from kerneltide.log.protocol import Log
from kerneltide.log.scan import all_partitions
from kerneltide.wire.codec import decode, encode
from kerneltide.wire.errors import WireError


def ask(log: Log, request: CaptureRequest) -> None:
    request.check()
    log.ensure_topics()
    if is_paused(read_pauses(log), request.workload):
        raise KerneltideError(
            f"{request.workload!r} is paused; run this command with --resume first"
        )
    _send(log, request)


def set_pause(log: Log, pause: Pause) -> str:
    """Return a sentence on what was done."""
    log.ensure_topics()
    until_ms = after(read_pauses(log), pause, time.time_ns() // 10**6)
    _send(log, pause)
    who = repr(pause.workload) if pause.workload else "every workload"
    if not pause.paused:
        rest = " The rest of the fleet stays paused." if is_paused(until_ms, FLEET) else ""
        return f"Resumed {who} on {log.name}.{rest}"
    end = utc_text(until_ms[pause.workload] * 10**6)
    return f"Paused {who} on {log.name}, until --resume or {end}."


def _send(log: Log, message: CaptureRequest | Pause) -> None:
    with closing(log.producer()) as producer:
        producer.send(CONTROL.topic, encode(message), key=message.workload.encode(), partition=0)
        producer.flush()


def ask_and_wait(log: Log, request: CaptureRequest, timeout_s: float) -> "Answers":
    """Return when every rank that was asked has answered, or with what came in time."""
    request.check()
    log.ensure_topics()
    answers = Answers(request)
    key_start = msgspec.json.encode([request.workload])[:-1] + b","
    with closing(log.reader()) as reader:
        for partition, offset in log.end_offsets(all_partitions(log, *SIDES)).items():
            reader.seek(partition, offset)
        ask(log, request)
        deadline_s = time.monotonic() + timeout_s
        while not answers.complete and time.monotonic() < deadline_s:
            for record in reader.poll(0.2).records:
                if record.key and record.key.startswith(key_start):
                    answers.add(record.value)
    return answers


class Reassembly:
    """Puts batches back together. They may come twice, and a resend may cut them differently."""

    def __init__(self, round_prefix: str = "") -> None:
        self._round_prefix = round_prefix
        self._pieces: dict[tuple[str, Side], list[Batch]] = defaultdict(list)
        self._captures: dict[str, Capture] = {}

    @property
    def captures(self) -> list[Capture]:
        return list(self._captures.values())

    def add(self, data: bytes) -> None:
        try:
            batch = decode(data)
        except WireError:
            return  # The linker counts these, and keeps them as dead letters.
        if not isinstance(batch, Batch):
            return
        info = batch.capture
        if not info.round_id.startswith(self._round_prefix):
            return
        known = self._position(info, batch.side)
        if batch.first <= known:
            new = batch.part(known - batch.first, len(batch.events))
            self._pieces[info.id, batch.side].append(new)
        if [self._position(info, side) for side in SIDES] == [info.cpu_events, info.gpu_events]:
            pieces = [piece for side in SIDES for piece in self._pieces[info.id, side]]
            events, details = [p.events for p in pieces], joined([p.details for p in pieces])
            cpu = CpuEvents.concat([table for table in events if isinstance(table, CpuEvents)])
            gpu = GpuEvents.concat([table for table in events if isinstance(table, GpuEvents)])
            self._captures[info.id] = Capture(info, cpu, gpu, details)

    def _position(self, info: CaptureInfo, side: Side) -> int:
        return sum(len(piece.events) for piece in self._pieces[info.id, side])


class Answers(Reassembly):
    def __init__(self, request: CaptureRequest) -> None:
        super().__init__(request.id)
        self._request = request

    @property
    def expected(self) -> int:
        sizes = (capture.info.world_size for capture in self._captures.values())
        return 1 if self._request.rank >= 0 else max([1, *sizes])

    @property
    def complete(self) -> bool:
        return len(self._captures) >= self.expected
