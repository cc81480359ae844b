"""What the consume loop asks of a stage, and how a stage gives its output."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import msgspec

from kerneltide.events.capture import CaptureInfo
from kerneltide.events.delivery import DeadLetter, Loss, Origin
from kerneltide.log import set_aside
from kerneltide.log.consume.trials import Trials
from kerneltide.log.protocol import Partition, Record
from kerneltide.log.topics import Topic
from kerneltide.wire import codec, parts

_LETTER_KEY_BYTES = 4096
_LETTER_VALUE_BYTES = 900_000

logger = logging.getLogger(__name__)


@dataclass
class Status:
    """Written by the loop's thread and read by others, which copy a mapping before using it."""

    stage: str
    #: Why the stage is not ready; empty if it is.
    problem: str = "starting"
    #: By the monotonic clock, when the loop last came round.
    turned_s: float = 0.0
    partitions: int = 0
    lag: dict[Partition, int] = field(default_factory=dict)
    #: The age of the last message handled, in the partition that is furthest behind.
    delay_s: float = 0.0
    last_message_time_s: float = 0.0
    messages: Counter[str] = field(default_factory=Counter)
    message_bytes: Counter[str] = field(default_factory=Counter)
    #: By reason and unit.
    lost: Counter[tuple[str, str]] = field(default_factory=Counter)
    repeats: int = 0
    dead_letters: int = 0
    log_errors: int = 0
    state_bytes: int = 0
    checkpoint_bytes: int = 0
    checkpoint_time_s: float = 0.0

    def note_message_time(self, time_ms: int) -> None:
        """Keep the newest, unless that lies in the future and so came from a wrong clock."""
        if time_ms / 1000 > self.last_message_time_s or self.last_message_time_s > time.time():
            self.last_message_time_s = time_ms / 1000


class Outgoing(NamedTuple):
    topic: Topic
    value: bytes
    key: bytes | None
    partition: int | None


def origin_of(record: Record) -> Origin:
    return Origin(record.partition.topic, record.partition.number, record.offset, record.time_ms)


class Outbox:
    """Holds a turn's output until the log has stored it, so a failed flush can be repeated."""

    def __init__(self, status: Status, loss_topic: Topic | None) -> None:
        self._status = status
        self._loss_topic = loss_topic
        self.waiting: list[Outgoing] = []
        self.nbytes = 0

    def send(
        self,
        topic: Topic,
        message: msgspec.Struct,
        key: bytes | None,
        partition: int | None = None,
    ) -> None:
        self.send_encoded(topic, codec.encode(message), key, partition)

    def send_encoded(
        self, topic: Topic, data: bytes, key: bytes | None, partition: int | None = None
    ) -> None:
        for value in parts.split(data):
            self.waiting.append(Outgoing(topic, value, key, partition))
            self.nbytes += len(value)

    def count_repeat(self) -> None:
        self._status.repeats += 1

    def count_lost(self, reason: str, unit: str, count: int) -> None:
        self._status.lost[reason, unit] += count

    def report(self, loss: Loss) -> None:
        """Count and log a loss, and send it on with the stage's output."""
        self.count_lost(loss.reason, loss.unit, loss.count)
        details = {"stage": self._status.stage, **msgspec.to_builtins(loss)}
        logger.warning("messages or events were not used", extra=details)
        self.forward(loss)

    def forward(self, loss: Loss) -> None:
        key = None
        if source := loss.source:
            key = source.workload.encode() if self._loss_topic == "summaries" else source.key
        if self._loss_topic:
            self.send(self._loss_topic, loss, key)

    def set_aside(self, capture: CaptureInfo, record: Record, cause: str) -> None:
        """Tell the log that a capture must not be worked on. Its last window counts its events."""
        loss = Loss(
            origin=origin_of(record),
            reason=set_aside.REASON,
            count=1,
            unit="messages",
            source=capture.source,
            capture_id=capture.id,
            cause=f"alone in the {self._status.stage} stage, {cause}",
        )
        self.send("control", loss, capture.source.workload.encode(), 0)
        logger.error("set aside a capture that kills this stage", extra=msgspec.to_builtins(loss))

    def dead_letter(self, record: Record, loss: Loss) -> None:
        letter = DeadLetter(
            origin=origin_of(record),
            stage=self._status.stage,
            cause=loss.cause,
            key=(record.key or b"")[:_LETTER_KEY_BYTES],
            value=record.value[:_LETTER_VALUE_BYTES],
            size_bytes=len(record.value),
        )
        self.send("dead-letter", letter, None)
        self._status.dead_letters += 1
        self.report(loss)

    def clear(self) -> None:
        self.waiting = []
        self.nbytes = 0


class Stage:
    """One step of the pipeline. `number` is a partition number of all its `topics`."""

    #: Also the name of its consumer group.
    name: ClassVar[str]
    topics: ClassVar[tuple[Topic, ...]]
    checkpoint_topic: ClassVar[Topic] = "checkpoints"
    #: Where its losses go, to be replayable with its output.
    loss_topic: ClassVar[Topic | None] = None
    #: Whether its topics may hold values in parts.
    takes_parts: ClassVar[bool] = True
    #: In a stage that one capture could kill. The loop turns them on after a death.
    trials: Trials | None = None

    def assign(self, number: int, pieces: list[bytes]) -> None:
        """Take a partition, with what `snapshot` last returned; nothing on a first start."""

    def start_over(self, number: int, topic: str) -> None:
        """Called after `assign` if `topic` was made anew, so that offsets into it are void."""

    def revoke(self, number: int) -> None:
        """Forget a partition."""

    def pass_on(self, value: bytes, out: Outbox) -> bool:
        """Send on a message that needs no decoding here, and return True. Else it is handled."""
        return False

    def handle(self, message: object, record: Record, out: Outbox) -> None:
        """Take the next message. If this raises, the record goes to the dead-letter topic."""
        raise NotImplementedError

    def tick(self, caught_up_s: Mapping[int, float], out: Outbox) -> bool:
        """Do what follows a turn's messages, and return whether more of that is waiting.

        `caught_up_s` has the partitions that are caught up, with the time since the last turn.
        """
        return False

    def snapshot(self, number: int) -> list[bytes]:
        """The partition's state. A piece after the first is written only when it is new."""
        return []

    @property
    def state_bytes(self) -> int:
        return 0
