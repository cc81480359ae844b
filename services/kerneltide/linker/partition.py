"""Links all the captures of one partition of the raw topics. No I/O and no clock.

What comes out depends on the order of messages within each topic, never on how the two topics
interleave. A capture's events can be let go at any time (`spill`), since the log still has them:
its progress is tracked all the same, and `refill` links it once both sides have ended.
"""

import dataclasses
from collections.abc import Iterable

import msgspec

from kerneltide.base.steady_time import SteadyTime
from kerneltide.events.batch import SIDES, Batch, EndMarker, Side
from kerneltide.events.capture import Source
from kerneltide.events.delivery import Loss, Origin, undecodable
from kerneltide.events.window import Window
from kerneltide.linker.capture import CaptureLinker, InvalidBatchError, check_message
from kerneltide.linker.closed import Closed, ClosedCaptures
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.progress import Progress

Output = Window | Loss

REMEMBER_MS = 24 * 3_600_000
REMEMBER_CAPTURES = 100_000
#: About what a capture's linker takes besides its events, so that many tiny ones count too.
_LINKER_BYTES = 16_384


class OpenCapture(msgspec.Struct, eq=False):
    id: str
    progress: Progress
    #: None while the capture is spilled, and after its last window.
    linker: CaptureLinker | None = None
    nbytes: int = 0


class SourceState(msgspec.Struct):
    #: Oldest first.
    captures: dict[str, OpenCapture] = {}
    nbytes: int = 0


class PartitionLinker:
    def __init__(
        self,
        config: LinkerConfig,
        *,
        remember_ms: int = REMEMBER_MS,
        remember_captures: int = REMEMBER_CAPTURES,
    ) -> None:
        self._config = config
        self._remember_ms = remember_ms
        self.open: dict[str, OpenCapture] = {}
        self.sources: dict[Source, SourceState] = {}
        #: Spilled captures whose sides have both ended. They wait for `refill`.
        self.ready: dict[str, OpenCapture] = {}
        self.closed = ClosedCaptures(remember_captures)
        #: The append time that each topic has reached.
        self.times = dict.fromkeys(SIDES, SteadyTime())
        self.nbytes = 0
        self.repeats = 0

    def add(self, message: Batch | EndMarker, origin: Origin, spill: bool = False) -> list[Output]:
        """Take the next message of either topic. One that cannot be used gives a `Loss`.

        With `spill`, a capture that it begins is spilled from the start.
        """
        try:
            outputs = self._take(message, origin, spill)
        except InvalidBatchError as error:
            return [undecodable(origin, error)]
        self.times[message.side] = self.times[message.side].after(origin.time_ms)
        self.closed.forget_older(min(self.times.values()).time_ms, self._remember_ms)
        return outputs

    def finish(self) -> list[Window]:
        """End every open capture where it stands, as at the end of a recording."""
        windows: list[Window] = []
        for capture in list(self.open.values()):
            for marker in self.markers(capture):
                origin = Origin(marker.side, 0, -1, self.times[marker.side].time_ms)
                outputs = self.add(marker, origin)
                windows += [output for output in outputs if isinstance(output, Window)]
        return windows

    def markers(self, capture: OpenCapture) -> list[EndMarker]:
        """The markers that would end a capture now."""
        progress = capture.progress
        return [
            EndMarker(progress.info, side, progress.side(side).position)
            for side in SIDES
            if not progress.side(side).ended
        ]

    def spill(self, capture: OpenCapture) -> None:
        capture.linker = None
        self._resize(capture, 0)

    def adopt(self, progress: Progress) -> OpenCapture:
        """Hold a capture as spilled, as when it comes from a checkpoint."""
        capture = OpenCapture(progress.info.id, progress)
        self.open[capture.id] = capture
        self.sources.setdefault(progress.info.source, SourceState()).captures[capture.id] = capture
        if progress.ended:
            self.ready[capture.id] = capture
        return capture

    def start_over(self, side: Side) -> None:
        """The side's topic was made anew. Call this while all captures are spilled.

        A capture that has given no window yet can still be linked, if its agent sends it again.
        The others end as `expired`.
        """
        for capture in self.open.values():
            if not capture.progress.windows and capture.progress.side(side).offsets:
                capture.progress.start_over(side)
                self.ready.pop(capture.id, None)

    def refill(self, capture: OpenCapture, batches: Iterable[tuple[Batch, Origin]]) -> list[Output]:
        """Link a ready capture from the batches at its offsets, each side's in order."""
        progress = capture.progress
        config = self._config
        if (config.window_ns, config.max_events) != (progress.window_ns, progress.max_events):
            config = dataclasses.replace(
                config, window_ns=progress.window_ns, max_events=progress.max_events
            )
        capture.linker = CaptureLinker(progress.info, config)
        outputs: list[Output] = []
        last: dict[Side, Origin] = {}
        for batch, origin in batches:
            outputs += self._link(capture, batch, origin)
            last[batch.side] = origin
        for side in SIDES:
            marker = EndMarker(progress.info, side, progress.side(side).position)
            outputs += self._link(capture, marker, last.get(side, Origin(side, -1, -1)))
        self._close(capture)
        return outputs

    def give_up(self, capture: OpenCapture, reason: str) -> Window:
        """Close a ready capture whose batches cannot be read again."""
        window = capture.progress.give_up(reason)
        self._close(capture)
        return window

    def _take(self, message: Batch | EndMarker, origin: Origin, spill: bool) -> list[Output]:
        if message.side != origin.topic:
            where = f"the {message.side} side is on the {origin.topic} topic"
            raise InvalidBatchError(f"a message of {where}")
        capture_id = message.capture.id
        capture = self.open.get(capture_id)
        check_message(message, capture.progress.info if capture else message.capture)
        if capture is None and (closed := self.closed.get(capture_id)):
            return self._after_close(closed, message, origin)
        progress = capture.progress if capture else Progress.start(message.capture, self._config)
        if not progress.accept(message, origin.offset):
            side = progress.side(message.side)
            return self._passed_over(message, origin, side.position if side.ended else None)
        if capture is None:
            capture = self.adopt(progress)
            capture.linker = None if spill else CaptureLinker(progress.info, self._config)
        progress.time_ms = max(progress.time_ms, origin.time_ms)
        outputs = self._link(capture, message, origin)
        if not progress.ended:
            self._resize(capture, _LINKER_BYTES + capture.linker.nbytes if capture.linker else 0)
        elif progress.finished:
            self._close(capture)
        else:
            self.ready[capture.id] = capture
        return outputs

    def _link(
        self, capture: OpenCapture, message: Batch | EndMarker, origin: Origin
    ) -> list[Output]:
        linker, progress = capture.linker, capture.progress
        if linker is None:
            return []
        outputs: list[Output] = []
        try:
            windows = linker.add(message) if isinstance(message, Batch) else linker.end(message)
            outputs += progress.emit(windows)
        except MemoryError:
            raise
        except Exception as error:
            outputs += [undecodable(origin, error), progress.give_up("undecodable")]
        if progress.finished:
            capture.linker = None
        return outputs

    def _after_close(
        self, closed: Closed, message: Batch | EndMarker, origin: Origin
    ) -> list[Output]:
        # Without this the id could expire in the middle of a repeat, and half would look new.
        if origin.time_ms - closed.time_ms > self._remember_ms // 2:
            self.closed.add(msgspec.structs.replace(closed, time_ms=origin.time_ms))
        position = closed.cpu_position if message.side == "cpu" else closed.gpu_position
        info = message.capture
        if message.side == "cpu" and position == info.cpu_events - info.overhead_events:
            # It came whole before, from an agent that kept no overhead records.
            position = info.cpu_events
        return self._passed_over(message, origin, position)

    def _passed_over(
        self, message: Batch | EndMarker, origin: Origin, ended_at: int | None
    ) -> list[Output]:
        if isinstance(message, EndMarker):
            return []
        end = message.first + len(message.events)
        if ended_at is None or end <= ended_at:
            self.repeats += 1
            return []
        late = Loss(
            origin=origin,
            reason="late",
            count=end - max(message.first, ended_at),
            unit="cpu_events" if message.side == "cpu" else "gpu_events",
            source=message.capture.source,
            capture_id=message.capture.id,
        )
        return [late]

    def _resize(self, capture: OpenCapture, nbytes: int) -> None:
        grown = nbytes - capture.nbytes
        capture.nbytes = nbytes
        self.sources[capture.progress.info.source].nbytes += grown
        self.nbytes += grown

    def _close(self, capture: OpenCapture) -> None:
        self.spill(capture)
        progress = capture.progress
        source = self.sources[progress.info.source]
        del self.open[capture.id], source.captures[capture.id]
        if not source.captures:
            del self.sources[progress.info.source]
        self.ready.pop(capture.id, None)
        self.closed.add(
            Closed(capture.id, progress.time_ms, progress.cpu.position, progress.gpu.position)
        )
