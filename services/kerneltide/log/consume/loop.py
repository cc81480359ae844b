"""The one consume loop. Every stage runs in it, and `Loop.commit` is the only commit order."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

import msgspec

from kerneltide.events.delivery import Loss, Origin, undecodable
from kerneltide.log.consume import checkpoint as loop_checkpoint
from kerneltide.log.consume.checkpoint import Checkpoint, Slot
from kerneltide.log.consume.inbox import Inbox
from kerneltide.log.consume.stage import Outbox, Stage, Status, origin_of
from kerneltide.log.consume.topic_watch import TopicWatch
from kerneltide.log.protocol import (
    Consumer,
    Expired,
    Log,
    LogError,
    LogUnavailable,
    Partition,
    Polled,
    Record,
    TopicsChanged,
)
from kerneltide.wire import codec
from kerneltide.wire.parts import Assembler

_IDLE_POLL_S = 0.5
_TURN_S = 0.2
_TURN_OUTPUT_BYTES = 8 << 20
_FLUSH_TIMEOUT_S = 10.0
_RETRY_S = 1.0
#: Time that passed in one step is a stall of this process, and says nothing of the agents.
_LONGEST_STEP_S = 2.0
#: Large state is written less often, so that checkpoints stay within this rate.
_CHECKPOINT_BYTES_PER_S = 500_000
_MADE_ANEW = "a topic was made anew; reading it again. What was unread in the old one is lost"
_LATE_START = "the log had removed its oldest messages, by age or size, before this first read"

logger = logging.getLogger(__name__)


class LoopConfig(msgspec.Struct, frozen=True, kw_only=True):
    checkpoint_interval_s: float = 5.0
    #: How long the group waits for a silent member before it gives its partitions to others.
    session_timeout_s: float = 10.0


@dataclass
class _Owned:
    inbox: Inbox
    slot: Slot
    #: Records before these offsets are read again only for the parts among them.
    read_through: dict[str, int]
    parts: Assembler = field(default_factory=Assembler)
    changed: bool = False
    leaving: bool = False
    last_time_ms: int = 0

    def resume_offsets(self) -> dict[Partition, int]:
        oldest = self.parts.oldest_offset
        return {p: at if oldest is None else oldest for p, at in self.inbox.positions.items()}


class Loop:
    def __init__(self, log: Log, stage: Stage, config: LoopConfig) -> None:
        self.stage = stage
        self.status = Status(stage.name, turned_s=time.monotonic())
        self._log = log
        self._config = config
        self._outbox = Outbox(self.status, stage.loss_topic)
        self._owned: dict[int, _Owned] = {}
        self._to_load: set[int] = set()
        #: Whether the last turn left work that needs no waiting.
        self.busy = False
        self._checkpoint_due_s = 0.0
        self._producer = log.producer(timeout_s=_FLUSH_TIMEOUT_S)
        self._topics = TopicWatch(log, (*stage.topics, stage.checkpoint_topic))
        self._consumer = self._join()

    def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set, riding out outages; then checkpoint and leave the group."""
        with closing(self):
            while not stop.is_set():
                try:
                    self.turn()
                except LogUnavailable as error:
                    self._note_outage(error)
                    stop.wait(_RETRY_S)
            self.finish()

    def finish(self) -> None:
        self.status.problem = "stopping"
        try:
            self._hand_over(list(self._owned))
        except LogUnavailable as error:
            # Nothing is lost: the next owner starts from the checkpoint before.
            self._note_outage(error)

    @property
    def positions(self) -> dict[Partition, int]:
        return {p: at for o in self._owned.values() for p, at in o.inbox.positions.items()}

    def close(self) -> None:
        self._consumer.close()
        self._producer.close()
        if self.stage.trials:
            self.stage.trials.end(self._owned)

    def turn(self) -> None:
        """Fetch, work for a moment, and commit."""
        now_s = time.monotonic()
        step_s, self.status.turned_s = now_s - self.status.turned_s, now_s
        if changed := self._topics.changes():
            self._rejoin(changed)
        # Output left by a failed flush goes first, so nothing piles up during an outage.
        self.flush_output()
        self._take(self._consumer.poll(0 if self.busy else _IDLE_POLL_S))
        self._load()
        self.busy = self._work()
        caught_up = [n for n, owned in self._owned.items() if owned.inbox.caught_up]
        steps = dict.fromkeys(caught_up, min(step_s, _LONGEST_STEP_S))
        self.busy |= self.stage.tick(steps if self._consumer.connected else {}, self._outbox)
        if self.stage.trials:
            self.stage.trials.end(() if self.busy else caught_up)
        self.commit(self._owned if time.monotonic() >= self._checkpoint_due_s else ())
        self._update_status()

    def commit(self, numbers: Iterable[int]) -> None:
        """A crash between any two of these steps causes repeats, and never a loss."""
        changed = [number for number in numbers if self._owned[number].changed]
        self.flush_output()
        self.write_checkpoints(changed)
        self.commit_offsets(changed)

    def flush_output(self) -> None:
        if self._outbox.waiting:
            for topic, value, key, partition in self._outbox.waiting:
                self._producer.send(topic, value, key=key, partition=partition)
            self._producer.flush()
            self._outbox.clear()

    def write_checkpoints(self, numbers: list[int]) -> None:
        if not numbers:
            return
        written_bytes = loop_checkpoint.store(
            self._producer, [(self._owned[n].slot, self._checkpoint(n)) for n in numbers]
        )
        for number in numbers:
            self._owned[number].changed = False
        pause_s = max(self._config.checkpoint_interval_s, written_bytes / _CHECKPOINT_BYTES_PER_S)
        self._checkpoint_due_s = time.monotonic() + pause_s
        self.status.checkpoint_time_s = time.time()

    def commit_offsets(self, numbers: list[int]) -> None:
        """Only tools that watch lag read these; a stage resumes from its checkpoint."""
        offsets = {p: at for n in numbers for p, at in self._owned[n].resume_offsets().items()}
        if offsets:
            self._consumer.commit(offsets)

    def _checkpoint(self, number: int) -> Checkpoint:
        owned = self._owned[number]
        return Checkpoint(
            {partition.topic: at for partition, at in owned.resume_offsets().items()},
            {
                partition.topic: max(at, owned.read_through.get(partition.topic, 0))
                for partition, at in owned.inbox.positions.items()
            },
            self.stage.snapshot(number),
            working=bool(self.stage.trials) and not owned.leaving,
        )

    def _join(self) -> Consumer:
        timeout_s = self._config.session_timeout_s
        return self._log.consumer(self.stage.name, self.stage.topics, session_timeout_s=timeout_s)

    def _rejoin(self, changed: Sequence[str]) -> None:
        """Start again from checkpoints, with new clients, since the topics are no longer theirs."""
        logger.warning("topics have changed", extra={"stage": self.stage.name, "topics": changed})
        self._producer.close()
        for owned in self._owned.values():
            # Written whole, in case the checkpoints were among those topics.
            owned.slot.forget_stored()
            owned.changed = True
        self._to_load.clear()
        with suppress(LogError):
            self._release(list(self._owned))
        self._consumer.close()
        self._consumer = self._join()
        self._topics.accept()

    def _take(self, polled: Polled) -> None:
        if polled.revoked or polled.assigned:
            changes = {"revoked": polled.revoked, "assigned": polled.assigned}
            logger.info("partitions moved", extra={"stage": self.stage.name, **changes})
            self._to_load = self._to_load.difference(polled.revoked).union(polled.assigned)
            self._release([number for number in polled.revoked if number in self._owned])
        for expired in polled.expired:
            self._note_expired(expired)
        for record in polled.records:
            self._owned[record.partition.number].inbox.put(record)

    def _release(self, numbers: list[int]) -> None:
        try:
            # The next owner may have started; if it has not, this spares it some repeats.
            self._hand_over(numbers)
        finally:
            for number in numbers:
                del self._owned[number]
                self.stage.revoke(number)

    def _hand_over(self, numbers: list[int]) -> None:
        for number in numbers if self.stage.trials else ():
            self._owned[number].changed = self._owned[number].leaving = True
        self.commit(numbers)

    def _load(self) -> None:
        if not self._to_load:
            return
        stage = self.stage
        self.status.problem = "reading checkpoints"
        loaded = loop_checkpoint.load(self._log, stage.checkpoint_topic, stage.name, self._to_load)
        oldest = self._log.beginning_offsets(
            [Partition(topic, number) for number in loaded for topic in stage.topics]
        )
        for number, (slot, found) in loaded.items():
            resume, read_through, pieces, working = found or Checkpoint({}, {}, [])
            if working and stage.trials:
                stage.trials.begin(number)
            stage.assign(number, pieces)
            for topic in slot.made_anew:
                stage.start_over(number, topic)
                logger.warning(_MADE_ANEW, extra={"topic": topic, "number": number})
            positions = {
                p: resume.get(p.topic, at) for p, at in oldest.items() if p.number == number
            }
            if found is None and (removed := sum(positions.values())):
                logger.warning(_LATE_START, extra={"stage": stage.name, "messages": removed})
            inbox = Inbox(self._consumer, positions)
            # A first checkpoint is written even when idle, so that later expiry is noticed.
            is_first = found is None or bool(slot.made_anew)
            self._owned[number] = _Owned(inbox, slot, read_through, changed=is_first)
            self._to_load.remove(number)
        if stage.trials:
            # Before any work, so that the next owner can tell if that work was our death.
            self.write_checkpoints(list(loaded))
        logger.info("resumed", extra={"stage": stage.name, "partitions": sorted(loaded)})

    def _work(self) -> bool:
        """Give the partitions one record each in turn. True if time ran out before they did."""
        deadline_s = time.monotonic() + _TURN_S
        queue = list(self._owned)
        while queue and time.monotonic() < deadline_s and self._outbox.nbytes < _TURN_OUTPUT_BYTES:
            number = queue.pop(0)
            owned = self._owned[number]
            if record := owned.inbox.take():
                # Moved to the end, so that the next turn starts with those left out of this one.
                self._owned[number] = self._owned.pop(number)
                self._handle(owned, record)
                queue.append(number)
        for owned in self._owned.values():
            owned.inbox.apply_backpressure()
        return bool(queue)

    def _handle(self, owned: _Owned, record: Record) -> None:
        owned.changed = True
        owned.last_time_ms = record.time_ms
        self.status.note_message_time(record.time_ms)
        self.status.messages[record.partition.topic] += 1
        self.status.message_bytes[record.partition.topic] += len(record.value)
        is_new = record.offset >= owned.read_through.get(record.partition.topic, 0)
        try:
            value: bytes | None = record.value
            if self.stage.takes_parts:
                value = owned.parts.add(record.value, record.offset)
            if value is not None and is_new and not self.stage.pass_on(value, self._outbox):
                self.stage.handle(codec.decode(value), record, self._outbox)
        except MemoryError:
            raise
        except Exception as error:
            if not isinstance(error, codec.WireError):
                logger.exception("a message broke the stage", extra={"stage": self.stage.name})
            if is_new:
                self._outbox.dead_letter(record, undecodable(origin_of(record), error))

    def _note_expired(self, expired: Expired) -> None:
        partition, wanted, oldest = expired
        owned = self._owned[partition.number]
        owned.inbox.skip_to(partition, oldest)
        owned.changed = True
        if oldest < wanted:
            owned.read_through.pop(partition.topic, None)
            owned.parts = Assembler()
            logger.warning(_MADE_ANEW, extra=partition._asdict())
            return
        origin = Origin(partition.topic, partition.number, wanted)
        loss = Loss(origin=origin, reason="expired", count=oldest - wanted, unit="messages")
        self._outbox.report(loss)

    def _note_outage(self, error: LogUnavailable) -> None:
        self.status.problem = str(error)
        self.status.log_errors += 1
        what = (
            "a topic cannot be used"
            if isinstance(error, TopicsChanged)
            else "the log is unavailable"
        )
        logger.warning(what, extra={"stage": self.stage.name, "cause": error})

    def _update_status(self) -> None:
        status, owned = self.status, self._owned.values()
        status.problem = "" if self._consumer.connected else f"not joined to {self._log.name}"
        status.partitions = len(owned)
        lags = {p: o.inbox.lag(p) for o in owned for p in o.inbox.positions}
        status.lag = {partition: lag for partition, lag in lags.items() if lag is not None}
        behind = {p.number for p, lag in status.lag.items() if lag}
        times_ms = [ms for number in behind if (ms := self._owned[number].last_time_ms)]
        status.delay_s = max(0.0, time.time() - min(times_ms) / 1000) if times_ms else 0.0
        waiting_bytes = sum(o.inbox.nbytes + o.parts.nbytes for o in owned)
        status.state_bytes = self.stage.state_bytes + waiting_bytes
        status.checkpoint_bytes = sum(o.slot.size_bytes for o in owned)
