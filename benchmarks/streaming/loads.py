"""Many captures made from a real one."""

import io
from pathlib import Path
from typing import TypeVar

import fastavro
import msgspec
import numpy as np

from kerneltide.events.batch import Batch, Side
from kerneltide.events.capture import Capture, Source, seal
from kerneltide.events.raw import CpuEvents, GpuEvents
from kerneltide.linker.capture import link
from kerneltide.readers.files import read_file
from kerneltide.wire import codec, parts
from kerneltide.wire.batches import encode_capture

_Events = TypeVar("_Events", CpuEvents, GpuEvents)
Message = tuple[Side, bytes, bytes]

_BATCH = codec.codec_for(Batch)
_BATCH_SCHEMA = fastavro.parse_schema(_BATCH.schema)


def read(path: Path) -> Capture:
    (capture,) = read_file(path).captures
    return capture


def events_of(capture: Capture) -> int:
    return len(capture.cpu) + len(capture.gpu)


class Encoded:
    """A capture that is compressed once, and can then be sent as any source's."""

    def __init__(self, capture: Capture) -> None:
        self.events = events_of(capture)
        #: For each window, the messages that it takes.
        self.outputs = [len(parts.split(codec.encode(window))) for window in link(capture)]
        self._records = [(side, _BATCH.read_record(data)) for side, data in encode_capture(capture)]

    def messages(self, number: int) -> list[Message]:
        source = Source("bench", f"node-{number // 8}", number, 1000)
        messages = []
        for side, record in self._records:
            record["capture"]["source"] = msgspec.structs.asdict(source)
            out = io.BytesIO()
            fastavro.schemaless_writer(out, _BATCH_SCHEMA, record)
            messages.append((side, _BATCH.header + out.getvalue(), source.key))
        return messages


def successors(capture: Capture, count: int) -> list[Capture]:
    """Copies that follow each other, with their own correlation ids.

    Each runs at a slightly different speed, or compression would find them to be the same.
    """
    info = capture.info
    period_ns = (info.end_ns - info.start_ns) * 11 // 10
    ids = int(max(capture.cpu.correlation.max(), capture.gpu.correlation.max()))
    ids -= info.first_correlation - 1

    def moved(events: _Events, copy: int, stretch: float) -> _Events:
        start_ns, end_ns = (
            ((time_ns - info.start_ns) * stretch).astype(np.int64)
            for time_ns in (events.start_ns, events.end_ns)
        )
        return events.replace(
            start_ns=start_ns + info.start_ns + copy * period_ns,
            dur_ns=end_ns - start_ns,
            correlation=np.where(events.correlation != 0, events.correlation + copy * ids, 0),
        )

    stretches = np.random.default_rng(0).uniform(1, 1.1, count)
    return [
        seal(info, moved(capture.cpu, copy, stretch), moved(capture.gpu, copy, stretch))
        for copy, stretch in enumerate(stretches)
    ]


def as_one(captures: list[Capture]) -> Capture:
    cpu = CpuEvents.concat([capture.cpu for capture in captures])
    return seal(captures[0].info, cpu, GpuEvents.concat([capture.gpu for capture in captures]))
