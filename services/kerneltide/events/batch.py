"""What the raw topics hold: batches of one side of a capture, and end markers."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from kerneltide.events.capture import Capture, CaptureInfo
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

    @property
    def side(self) -> Side:
        return "cpu" if isinstance(self.events, CpuEvents) else "gpu"

    def split(self, rows: int) -> list["Batch"]:
        """Cut into batches of at most `rows` events; an empty batch stays one batch."""
        total = len(self.events)
        return [
            Batch(
                self.capture,
                self.first + at,
                int(self.events.start_ns[at + rows]) if at + rows < total else self.watermark_ns,
                self.events.take(slice(at, at + rows)),
            )
            for at in range(0, max(total, 1), rows)
        ]


class EndMarker(msgspec.Struct, frozen=True):
    """Ends a side that fell silent at `position`. Ignored if the side has moved past that."""

    capture: CaptureInfo
    side: Side
    position: int


def batches_of(capture: Capture, rows: int = BATCH_EVENTS) -> Iterator[Batch]:
    """Yield both sides in the order to publish them: the side that is behind goes next."""
    sides = [Batch(capture.info, 0, FOREVER_NS, events) for events in (capture.cpu, capture.gpu)]
    batches = [batch for side in sides for batch in side.split(rows)]
    yield from sorted(batches, key=lambda b: int(b.events.start_ns[0]) if len(b.events) else 0)
