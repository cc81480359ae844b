"""How far an open capture has come: all that is needed to rebuild it from the log."""

import msgspec

from kerneltide.events.batch import FOREVER_NS, Batch, EndMarker, Side
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.window import Window, lost_window
from kerneltide.linker.capture import LATEST_NS, InvalidBatchError, check_times
from kerneltide.linker.config import LinkerConfig


class SideProgress(msgspec.Struct):
    total: int
    watermark_ns: int
    position: int = 0
    ended: bool = False
    #: The batches that brought something new, within the limit on events.
    offsets: list[int] = []
    #: Events in the windows emitted so far.
    emitted: int = 0

    def accept(self, message: Batch | EndMarker, offset: int, max_events: int) -> bool:
        """Move past `message`. False if it changes nothing: a repeat, or a stale marker.

        A batch is checked here, so that it is refused whether or not its capture is in memory.
        """
        if self.ended:
            return False
        if isinstance(message, EndMarker):
            self.ended = message.position >= self.position
            return self.ended
        end = message.first + len(message.events)
        if end <= self.position < self.total:
            return False
        watermark_ns = FOREVER_NS if end == self.total else message.watermark_ns
        if end < self.total and not self.watermark_ns <= watermark_ns < LATEST_NS:
            raise InvalidBatchError("the watermark goes back, or ends the side early")
        events, overlap = message.events, self.position - message.first
        fresh = events.take(slice(overlap, None)) if overlap > 0 else events
        check_times(fresh, self.watermark_ns, watermark_ns)
        if self.position < max_events:
            self.offsets.append(offset)
        self.position, self.watermark_ns, self.ended = end, watermark_ns, end == self.total
        return True


class Progress(msgspec.Struct):
    info: CaptureInfo
    cpu: SideProgress
    gpu: SideProgress
    #: A capture keeps the settings that cut it into windows, even if the service's change.
    window_ns: int
    max_events: int
    time_ms: int = 0
    windows: int = 0
    #: The last window is out, so what still comes needs no linking.
    finished: bool = False

    @classmethod
    def start(cls, info: CaptureInfo, config: LinkerConfig) -> "Progress":
        cpu, gpu = (SideProgress(n, info.start_ns) for n in (info.cpu_events, info.gpu_events))
        return cls(info, cpu, gpu, config.window_ns, config.max_events)

    def accept(self, message: Batch | EndMarker, offset: int) -> bool:
        is_first_on_cpu = message.side == "cpu" and not self.cpu.offsets
        accepted = self.side(message.side).accept(message, offset, self.max_events)
        if accepted and is_first_on_cpu:
            # Two publishers of one capture may label it differently, and either topic may be
            # read first. No window comes before the first cpu message, so that one decides.
            self.info = message.capture
        return accepted

    def start_over(self, side: Side) -> None:
        setattr(self, side, SideProgress(self.side(side).total, self.info.start_ns))

    def side(self, side: Side) -> SideProgress:
        return self.cpu if side == "cpu" else self.gpu

    @property
    def ended(self) -> bool:
        return self.cpu.ended and self.gpu.ended

    def emit(self, windows: list[Window]) -> list[Window]:
        """Note and return the windows that have not been emitted before."""
        fresh = [window for window in windows if window.index >= self.windows]
        for window in fresh:
            self.windows = window.index + 1
            self.finished = window.last
            if not window.last:
                self.cpu.emitted += window.own_host_events
                self.gpu.emitted += len(window.gpu)
        return [
            w if w.capture is self.info else msgspec.structs.replace(w, capture=self.info)
            for w in fresh
        ]

    def give_up(self, reason: str) -> Window:
        """End with an empty last window that counts all events not yet emitted as lost."""
        lost_cpu, lost_gpu = (side.total - side.emitted for side in (self.cpu, self.gpu))
        self.windows += 1
        self.finished = True
        return lost_window(self.info, self.windows - 1, reason, lost_cpu, lost_gpu)
