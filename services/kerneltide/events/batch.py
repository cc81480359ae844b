"""What the raw topics hold: batches of one side of a capture, and end markers."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from kerneltide.events.capture import Capture, CaptureInfo
from kerneltide.events.details import Details
from kerneltide.events.raw import CpuEvents, GpuEvents

Side = Literal["cpu", "gpu"]
SIDES: tuple[Side, Side] = ("cpu", "gpu")

#: The watermark of a finished side.
FOREVER_NS = 2**63 - 1
BATCH_EVENTS = 65_536


class Batch(msgspec.Struct, frozen=True):
    """Consecutive events of one side, from index `first`. The side's total is in `capture`."""

    capture: CaptureInfo
    first: int
    #: No later batch of this side starts earlier.
    watermark_ns: int
    events: CpuEvents | GpuEvents
    #: The frames that these events name and, on the host's side, what happened during them.
    details: Details | None = None

    @property
    def side(self) -> Side:
        return "cpu" if isinstance(self.events, CpuEvents) else "gpu"

    def split(self, rows: int) -> list["Batch"]:
        """Cut into batches of at most `rows` events; an empty batch stays one batch."""
        return [self.part(at, at + rows) for at in range(0, max(len(self.events), 1), rows)]

    def part(self, at: int, stop: int) -> "Batch":
        """The events from position `at` in this batch to before `stop`."""
        start_ns, total = self.events.start_ns, len(self.events)
        if at <= 0 and stop >= total:
            return self
        events, details = self.events.take(slice(at, stop)), None
        to_ns = start_ns.item(stop) if stop < total else None
        if self.details is not None and len(events):
            ids = events.frames if isinstance(events, CpuEvents) else events.op_frames
            details = self.details.part(start_ns.item(at) if at else None, to_ns, ids)
        watermark_ns = self.watermark_ns if to_ns is None else to_ns
        return Batch(self.capture, self.first + at, watermark_ns, events, details)


class EndMarker(msgspec.Struct, frozen=True):
    """Ends a side that fell silent at `position`. Ignored if the side has moved past that."""

    capture: CaptureInfo
    side: Side
    position: int


def sides_of(capture: Capture) -> tuple[Batch, Batch]:
    """The host's side and the GPUs', each as one batch."""
    on_host, on_gpu = capture.details, None
    if on_host is not None and (capture.gpu.op_frames >= 0).any():
        on_gpu = Details(on_host.frames.used_by(capture.gpu.op_frames))
        on_host = on_host.part(None, None, capture.cpu.frames)
    return (
        Batch(capture.info, 0, FOREVER_NS, capture.cpu, on_host),
        Batch(capture.info, 0, FOREVER_NS, capture.gpu, on_gpu),
    )


def batches_of(capture: Capture, rows: int = BATCH_EVENTS) -> Iterator[Batch]:
    """Yield both sides in the order to publish them: the side that is behind goes next."""
    batches = [batch for side in sides_of(capture) for batch in side.split(rows)]
    yield from sorted(batches, key=lambda b: int(b.events.start_ns[0]) if len(b.events) else 0)
