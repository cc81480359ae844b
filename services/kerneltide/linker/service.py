"""The linker as a stage: the cpu and gpu topics in, the linked topic out."""

import heapq
import logging
from collections import OrderedDict
from collections.abc import Iterator, Mapping

import msgspec

from kerneltide.events.batch import SIDES, Batch, EndMarker
from kerneltide.events.capture import Source
from kerneltide.events.delivery import Loss, Origin
from kerneltide.linker import checkpoint
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.partition import (
    REMEMBER_CAPTURES,
    REMEMBER_MS,
    OpenCapture,
    Output,
    PartitionLinker,
)
from kerneltide.linker.progress import Progress
from kerneltide.log import set_aside
from kerneltide.log.consume.reread import read_offsets
from kerneltide.log.consume.stage import Outbox, Stage, origin_of
from kerneltide.log.consume.trials import Trials
from kerneltide.log.protocol import Log, Partition, Record
from kerneltide.log.topics import RAW_TOPICS
from kerneltide.wire import codec
from kerneltide.wire.pulses import is_pulse, node_of

#: The most messages to read again in one turn, unless one capture has more.
_REFILL_MESSAGES = 256

logger = logging.getLogger(__name__)


class LinkerLimits(msgspec.Struct, frozen=True, kw_only=True):
    #: Connected, caught-up time after which a capture that has stopped arriving is ended.
    silence_s: float = 600.0
    #: Past either of these, captures are spilled: let go, and read again once they are whole.
    state_bytes: int = 1 << 30
    source_state_bytes: int = 512 << 20
    #: Past this, a source's oldest unfinished captures are ended without waiting for silence.
    source_captures: int = 1000
    remember_ms: int = REMEMBER_MS
    remember_captures: int = REMEMBER_CAPTURES


class _Owned:
    """A partition's core, and the timers that stay out of it."""

    def __init__(self, core: PartitionLinker) -> None:
        self.core = core
        self.caught_up_s = 0.0
        #: When each open capture last moved, by `caught_up_s`; the longest silent first.
        self.heard_s = OrderedDict.fromkeys(core.open, 0.0)
        #: Sources whose number of open captures has grown since it was last checked.
        self.grown: set[Source] = set(core.sources)


class LinkerStage(Stage):
    name = "linker"
    topics = RAW_TOPICS
    loss_topic = "linked"
    takes_parts = False

    def __init__(self, log: Log, config: LinkerConfig, limits: LinkerLimits) -> None:
        self._log = log
        self._config = config
        self.limits = limits
        self._owned: dict[int, _Owned] = {}
        self.trials: Trials = Trials()
        self.events = dict.fromkeys(SIDES, 0)
        self.windows = 0
        self.spills = 0
        self.markers = 0

    @property
    def cores(self) -> list[PartitionLinker]:
        return [owned.core for owned in list(self._owned.values())]

    @property
    def state_bytes(self) -> int:
        return sum(core.nbytes for core in self.cores)

    def assign(self, number: int, pieces: list[bytes]) -> None:
        core = PartitionLinker(
            self._config,
            remember_ms=self.limits.remember_ms,
            remember_captures=self.limits.remember_captures,
        )
        if pieces:
            checkpoint.restore(core, pieces)
        self._owned[number] = _Owned(core)

    def start_over(self, number: int, topic: str) -> None:
        owned = self._owned[number]
        owned.core.start_over("cpu" if topic == "cpu" else "gpu")
        self._owned[number] = _Owned(owned.core)

    def revoke(self, number: int) -> None:
        del self._owned[number]

    def snapshot(self, number: int) -> list[bytes]:
        return checkpoint.snapshot(self._owned[number].core)

    def pass_on(self, value: bytes, out: Outbox) -> bool:
        if passes := is_pulse(value):
            # Straight to the fleet stage, so that it does not wait behind a round of captures.
            out.send_encoded("summaries", value, node_of(value).workload.encode())
        return passes

    def handle(self, message: object, record: Record, out: Outbox) -> None:
        if not isinstance(message, Batch | EndMarker):
            raise codec.WireError(f"a {type(message).__name__} does not belong on a raw topic")
        owned = self._owned[record.partition.number]
        repeats = owned.core.repeats
        # A trial needs the whole capture, which a spilled one is when it is read again.
        spill = self.trials.are_on(record.partition.number)
        outputs = owned.core.add(message, origin_of(record), spill)
        self._send(outputs, [record], out)
        if owned.core.repeats > repeats:
            out.count_repeat()
        elif isinstance(message, Batch):
            self.events[message.side] += len(message.events)
        self._watch(owned, message.capture.id)

    def tick(self, caught_up_s: Mapping[int, float], out: Outbox) -> bool:
        for number, step_s in caught_up_s.items():
            self._owned[number].caught_up_s += step_s
            self._end_stalled(number, out)
        self._spill_to_limit()
        self._refill(out)
        return any(core.ready for core in self.cores)

    def _watch(self, owned: _Owned, capture_id: str) -> None:
        owned.heard_s.pop(capture_id, None)
        capture = owned.core.open.get(capture_id)
        if capture is None or capture.progress.ended:
            return
        owned.heard_s[capture_id] = owned.caught_up_s
        source = capture.progress.info.source
        state = owned.core.sources[source]
        if len(state.captures) > self.limits.source_captures:
            owned.grown.add(source)
        if state.nbytes > self.limits.source_state_bytes:
            self._spill(owned.core, capture)

    def _end_stalled(self, number: int, out: Outbox) -> None:
        """Append end markers. The state changes only when they are read, as a replay will."""
        owned = self._owned[number]
        for capture in self._stalled(owned):
            owned.heard_s.pop(capture.id, None)
            for marker in owned.core.markers(capture):
                out.send(marker.side, marker, marker.capture.source.key, number)
                self.markers += 1
                details = {"capture_id": capture.id, "side": marker.side}
                details["source"] = marker.capture.source.key.decode()
                logger.warning("ending a capture that stopped arriving", extra=details)

    def _stalled(self, owned: _Owned) -> list[OpenCapture]:
        core, stalled = owned.core, {}
        for capture_id, heard_s in owned.heard_s.items():
            if owned.caught_up_s - heard_s < self.limits.silence_s:
                break
            stalled[capture_id] = core.open.get(capture_id)
        for source in owned.grown & core.sources.keys():
            oldest = list(core.sources[source].captures.values())[: -self.limits.source_captures]
            stalled.update({c.id: c for c in oldest if c.id in owned.heard_s})
        owned.grown.clear()
        for capture_id in [i for i, capture in stalled.items() if capture is None]:
            del owned.heard_s[capture_id]
        return [capture for capture in stalled.values() if capture]

    def _spill_to_limit(self) -> None:
        excess_bytes = self.state_bytes - self.limits.state_bytes
        if excess_bytes <= 0:
            return
        # Going well below the limit keeps this scan rare.
        excess_bytes += self.limits.state_bytes // 4
        held = [(core, c) for core in self.cores for c in core.open.values() if c.nbytes]
        for core, capture in sorted(held, key=lambda pair: -pair[1].nbytes):
            if excess_bytes <= 0:
                break
            excess_bytes -= capture.nbytes
            self._spill(core, capture)

    def _spill(self, core: PartitionLinker, capture: OpenCapture) -> None:
        if capture.linker is not None:
            core.spill(capture)
            self.spills += 1

    def _refill(self, out: Outbox) -> None:
        chosen = list(self._ready_captures())
        records = read_offsets(self._log, [p for pair in chosen for p in _places(*pair)])
        for number, capture in chosen:
            core = self._owned[number].core
            places = _places(number, capture)
            found = [records[place] for place in places if place in records]
            outputs: list[Output]
            if len(found) < len(places) or not all(_holds(record, capture) for record in found):
                outputs = [core.give_up(capture, "expired")]
            elif found and self.trials.are_on(number) and self._fails(capture, found, out):
                outputs = [core.give_up(capture, set_aside.REASON)]
            else:
                outputs = core.refill(capture, _batches(found))
            self._send(outputs, found, out)

    def _fails(self, capture: OpenCapture, found: list[Record], out: Outbox) -> bool:
        if cause := self.trials.failure(_link_alone, self._config, capture.progress, found):
            out.set_aside(capture.progress.info, found[0], cause)
        return bool(cause)

    def _ready_captures(self) -> Iterator[tuple[int, OpenCapture]]:
        messages = 0
        for number, owned in self._owned.items():
            for capture in owned.core.ready.values():
                if messages >= _REFILL_MESSAGES:
                    return
                messages += len(_places(number, capture))
                yield number, capture

    def _send(self, outputs: list[Output], records: list[Record], out: Outbox) -> None:
        for output in outputs:
            if isinstance(output, Loss):
                refused = [r for r in records if origin_of(r) == output.origin]
                if output.reason == "undecodable" and refused:
                    out.dead_letter(refused[0], output)
                else:
                    out.report(output)
                continue
            out.send("linked", output, output.capture.source.key)
            self.windows += 1
            if "too_costly" in output.lost_cpu or "too_costly" in output.lost_gpu:
                info = output.capture
                details = {"capture_id": info.id, "source": info.source.key.decode()}
                logger.warning("set aside a capture that is too costly", extra=details)
            for unit, lost in (("cpu_events", output.lost_cpu), ("gpu_events", output.lost_gpu)):
                for reason, count in lost.items():
                    out.count_lost(reason, unit, count)


def _link_alone(config: LinkerConfig, progress: Progress, records: list[Record]) -> None:
    core = PartitionLinker(config)
    for output in core.refill(core.adopt(progress), _batches(records)):
        codec.encode(output)


def _places(number: int, capture: OpenCapture) -> list[tuple[Partition, int]]:
    return [
        (Partition(side, number), offset)
        for side in SIDES
        for offset in capture.progress.side(side).offsets
    ]


def _holds(record: Record, capture: OpenCapture) -> bool:
    """False where a topic was made anew, so that an offset now means another message."""
    try:
        kind, fields = codec.peek(record.value)
    except codec.WireError:
        return False
    return kind is Batch and fields["capture"]["content_hash"] == capture.progress.info.content_hash


def _batches(records: list[Record]) -> Iterator[tuple[Batch, Origin]]:
    sides = ([record for record in records if record.partition.topic == side] for side in SIDES)
    for record in heapq.merge(*sides, key=lambda record: record.time_ms):
        yield codec.decode_as(record.value, Batch), origin_of(record)
