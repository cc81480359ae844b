"""The linker for one capture: batches and end markers in, windows out."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from kerneltide.events.batch import FOREVER_NS, Batch, EndMarker, Side, sides_of
from kerneltide.events.capture import Capture, CaptureInfo
from kerneltide.events.raw import Spans
from kerneltide.events.window import Window, lost_window
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.cost import Allowance
from kerneltide.linker.windows import WindowCutter

#: The year 2116. Below it, sums of times stay inside 64 bits.
LATEST_NS = 2**62
_extent = attrgetter("start_ns", "cpu_events", "gpu_events", "first_correlation")


class InvalidBatchError(ValueError):
    """A batch contradicts itself, its capture or an earlier batch. Nothing was changed."""


class _SideState:
    def __init__(self, total: int, limit: int, start_ns: int) -> None:
        self.wanted = min(total, limit)
        self.position = 0
        self.watermark_ns = start_ns
        self.waiting: list[Batch] = []
        self.lost = {"gap": 0, "never_arrived": 0, "over_limit": total - self.wanted}

    @property
    def ended(self) -> bool:
        return self.watermark_ns == FOREVER_NS

    def add(self, batch: Batch) -> Batch | None:
        """Keep and return the part of the batch that is new."""
        stop = batch.first + len(batch.events)
        if self.ended or (stop <= self.position < self.wanted):
            return None
        first = min(max(batch.first, self.position), self.wanted)
        stop = min(stop, self.wanted)
        new = batch.part(max(first - batch.first, 0), max(stop - batch.first, 0))
        watermark_ns = FOREVER_NS if stop == self.wanted else batch.watermark_ns
        if stop < self.wanted and not self.watermark_ns <= watermark_ns < LATEST_NS:
            raise InvalidBatchError("the watermark goes back, or ends the side early")
        check_times(new.events, self.watermark_ns, watermark_ns)
        self.lost["gap"] += first - self.position
        self.position, self.watermark_ns = stop, watermark_ns
        self.waiting.append(new)
        return new

    def end(self) -> None:
        self.lost["never_arrived"] += self.wanted - self.position
        self.watermark_ns = FOREVER_NS

    def losses(self) -> dict[str, int]:
        return {reason: count for reason, count in self.lost.items() if count}


class CaptureLinker:
    """The windows depend on what each side holds, never on batch sizes or interleaving."""

    def __init__(self, info: CaptureInfo, config: LinkerConfig) -> None:
        self._config = config
        self._cutter = WindowCutter(info, config)
        self._sides: dict[Side, _SideState] = {
            "cpu": _SideState(info.cpu_events, config.max_events, info.start_ns),
            "gpu": _SideState(info.gpu_events, config.max_events, info.start_ns),
        }
        self._allowance = Allowance(info.events, config)
        #: Events that are in no window yet.
        self._cpu_left, self._gpu_left = info.cpu_events, info.gpu_events
        self._waiting_rows = 0
        self._waiting_bytes = 0
        self._kept_bytes = 0
        self.done = False

    @property
    def info(self) -> CaptureInfo:
        return self._cutter.info

    @property
    def nbytes(self) -> int:
        return self._waiting_bytes + self._kept_bytes

    def add(self, batch: Batch) -> list[Window]:
        self.accept(batch)
        return list(self.windows())

    def end(self, marker: EndMarker) -> list[Window]:
        side = self._sides[marker.side]
        if not side.ended and side.position <= marker.position:
            side.end()
        return list(self.windows())

    def accept(self, batch: Batch) -> None:
        """Do the first half of `add`, for a caller that wants the windows one at a time."""
        side = self._sides[batch.side]
        is_first = side.position == 0
        check_message(batch, self.info)
        if (new := side.add(batch)) is None:
            return
        self._waiting_rows += len(new.events)
        if not all(each.ended for each in self._sides.values()):
            self._waiting_bytes += new.events.nbytes + (new.details.nbytes if new.details else 0)
        if is_first and batch.side == "cpu":
            # Two publishers may label one capture differently. Taking one side's word keeps
            # the output independent of which topic was read first.
            self._cutter.info = batch.capture

    def windows(self) -> Iterator[Window]:
        """Yield the windows that can be closed now. Run it to its end."""
        for window in () if self.done else self._closed():
            if not self._allowance.covers(window):
                self.done, self._waiting_bytes, self._kept_bytes = True, 0, 0
                left = self._cpu_left, self._gpu_left
                yield lost_window(self.info, window.index, "too_costly", *left)
                return
            if not window.last:
                self._cpu_left -= window.own_host_events
                self._gpu_left -= len(window.gpu)
            yield window

    def _closed(self) -> Iterator[Window]:
        cpu, gpu = self._sides["cpu"], self._sides["gpu"]
        watermark_ns = min(cpu.watermark_ns, gpu.watermark_ns)
        if watermark_ns == FOREVER_NS:
            yield from self._finish()
            return
        until_ns = self._cutter.grid_floor(watermark_ns - self._config.skew_ns)
        # A cut works through all retained launches, so it waits for a fair share of new events.
        if until_ns > self._cutter.closed_ns and 2 * self._waiting_rows >= self._cutter.rows:
            yield from self._cutter.cut(cpu.waiting, gpu.waiting, until_ns, final=False)
            self._waiting_rows = self._waiting_bytes = 0
            self._kept_bytes = self._cutter.nbytes

    def _finish(self) -> Iterator[Window]:
        cpu, gpu = self._sides["cpu"], self._sides["gpu"]
        # After a loss, the last window with events may have gone out before the loss was known.
        # A separate closing window makes the output the same whether it had or not.
        whole = not (cpu.losses() or gpu.losses())
        yield from self._cutter.cut(cpu.waiting, gpu.waiting, FOREVER_NS, final=whole)
        if not (whole and self._cutter.has_emitted):
            yield self._cutter.closing(cpu.losses(), gpu.losses())
        self.done = True
        self._waiting_bytes = self._kept_bytes = 0


def link(capture: Capture, config: LinkerConfig | None = None) -> Iterator[Window]:
    """Link a capture that is at hand whole."""
    linker = CaptureLinker(capture.info, config or LinkerConfig())
    for side in sides_of(capture):
        linker.accept(side)
    return linker.windows()


def check_message(message: Batch | EndMarker, first_said: CaptureInfo) -> None:
    """Refuse a message that cannot be true, or that contradicts its capture's first message."""
    info = message.capture
    if abs(info.start_ns) >= LATEST_NS or min(info.cpu_events, info.gpu_events) < 0:
        raise InvalidBatchError("the capture's start or size is out of range")
    total = info.cpu_events if message.side == "cpu" else info.gpu_events
    first = message.first if isinstance(message, Batch) else message.position
    end = first + len(message.events) if isinstance(message, Batch) else first
    if not 0 <= first <= end <= total:
        raise InvalidBatchError(f"events {first} to {end} of a side of {total}")
    if _extent(info) != _extent(first_said):
        raise InvalidBatchError("the message describes its capture differently from the first")


def check_times(events: Spans, earliest_ns: int, watermark_ns: int) -> None:
    if not len(events):
        return
    start_ns = events.start_ns
    in_order = not np.count_nonzero(start_ns[1:] < start_ns[:-1])
    if not (in_order and earliest_ns <= start_ns.item(0) and start_ns.item(-1) <= watermark_ns):
        raise InvalidBatchError("events are out of time order, or outside the watermarks")
    # Read as unsigned, a negative duration is a huge one.
    dur_ns = events.dur_ns.view(np.uint64)
    if max(start_ns.item(-1), dur_ns.item(dur_ns.argmax())) >= LATEST_NS:
        raise InvalidBatchError("a start or duration is out of range")
