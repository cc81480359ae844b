"""What every stage may assume of a log. Kafka and the embedded log both keep this contract.

A `Log` may be shared between threads. A producer, reader or consumer belongs to one thread at a
time. None survives a fork.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from kerneltide.base.errors import KerneltideError
from kerneltide.log.topics import Topic


class LogError(KerneltideError):
    """The log refused or failed. The message says what to do."""


class LogUnavailable(LogError):
    """The log cannot be reached or written now, and the same call may succeed later."""


class LogFull(LogUnavailable):
    """The embedded log's disk is full. What was flushed before is intact."""


class TopicsChanged(LogUnavailable):
    """A topic is gone, or no longer fits the others. The log itself answers."""


class TopicState(NamedTuple):
    #: 0 if the topic does not exist.
    partitions: int
    #: Differs once a topic is deleted and made anew. Empty if the log does not tell.
    id: str = ""


class Partition(NamedTuple):
    topic: Topic
    number: int


class Record(NamedTuple):
    partition: Partition
    offset: int
    #: When the log appended the record, in milliseconds since the epoch.
    time_ms: int
    key: bytes | None
    #: Empty for a tombstone, which deletes its key from a compacted topic.
    value: bytes


class Expired(NamedTuple):
    """Offsets [wanted, oldest) were removed before they were read. Reading goes on at `oldest`.

    `oldest` is below `wanted` if the position was past the end, as when a topic is made anew.
    """

    partition: Partition
    wanted: int
    oldest: int


class Polled(NamedTuple):
    """The result of one poll, to be handled in the order of its fields.

    `revoked` and `assigned` are partition numbers, each standing for that partition of all the
    group's topics. A poll that has either has no records. Partitions that stay through a
    rebalance are in neither; those of an evicted member that it wins back are in both.
    """

    revoked: tuple[int, ...] = ()
    assigned: tuple[int, ...] = ()
    expired: tuple[Expired, ...] = ()
    #: In offset order within each partition.
    records: Sequence[Record] = ()


class Producer(Protocol):
    def send(
        self, topic: Topic, value: bytes, *, key: bytes | None = None, partition: int | None = None
    ) -> None:
        """Queue a record for `partition`, else for its key's partition, else for partition 0.

        Order is kept within a partition. When the buffer is full this flushes first, so it
        blocks, and raises what `flush` raises. A record over `MAX_RECORD_BYTES` is a `LogError`.
        """

    def flush(self) -> None:
        """Return once everything sent is stored, or raise `LogError`.

        After an error any of the unflushed records may or may not be stored, and the producer
        has forgotten them: it can be used again, and the caller sends them again.
        """

    def close(self) -> None:
        """Let go without flushing. Never raises and never waits long."""


class Cursor(Protocol):
    """Reads partitions from positions that the caller chooses."""

    def poll(self, timeout_s: float) -> Polled:
        """Wait up to `timeout_s` for news; a few MiB at most. An outage gives empty polls."""

    def seek(self, partition: Partition, offset: int) -> None:
        """Read `partition` from `offset`. Nothing is read from a partition before its seek."""

    def position(self, partition: Partition) -> int:
        """The offset after the last record that `poll` returned, or that of the last seek."""

    def pause(self, partition: Partition) -> None: ...

    def resume(self, partition: Partition) -> None: ...

    def lag(self, partition: Partition) -> int | None:
        """Offsets between the position and the end, without blocking; 0 means caught up.

        None unless the log has told the end within the last few seconds, so it is None during
        an outage and may be None just after a seek. Kept fresh by `poll`, even while paused.
        """

    @property
    def connected(self) -> bool:
        """The log answered within the last few seconds and, in a group, this is a member."""

    def close(self) -> None:
        """Never raises. Leaves the group, so that others take over at once."""


class Reader(Cursor, Protocol):
    """A cursor in no group: `seek` adds a partition, and nobody else notices."""

    def drop(self, partition: Partition) -> None:
        """Stop reading `partition`."""


class Consumer(Cursor, Protocol):
    """A member of a group, which shares out partition numbers in ranges.

    Membership is kept up in the background, so slow work between polls does not end it. A
    revocation is told after the fact: the next owner may have started already.
    """

    def commit(self, offsets: dict[Partition, int]) -> bool:
        """Store the group's offsets. False if refused (a rebalance, an outage); never raises."""


class Log(Protocol):
    """Topics under one prefix. Calls raise `LogUnavailable` after about ten seconds' silence."""

    @property
    def name(self) -> str:
        """Where this log is, for messages. Holds no secret."""

    @property
    def prefix(self) -> str: ...

    def describe(self) -> dict[Topic, TopicState]:
        """Ask what the topics are now. `partitions` and producers go by the last answer."""

    def ensure_topics(self) -> None:
        """Create the missing topics. `LogError` if `cpu` and `gpu` differ in partition count."""

    def partitions(self, topic: Topic) -> int:
        """How many partitions `topic` has; 0 if it does not exist.

        `checkpoints` is created with as many as `cpu`, and `snapshots` as `summaries`.
        """

    def beginning_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]: ...

    def end_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]: ...

    def offsets_for_time(
        self, partitions: Iterable[Partition], time_ms: int
    ) -> dict[Partition, int]:
        """The first offset appended at or after `time_ms`, or the end where there is none.

        A record that a wrong clock stamped ahead of its successors may be passed over.
        """

    def producer(self, *, buffer_bytes: int = 16 << 20, timeout_s: float = 30.0) -> Producer:
        """`timeout_s` is how long a flush keeps trying."""

    def reader(self) -> Reader: ...

    def consumer(
        self, group: str, topics: Sequence[Topic], *, session_timeout_s: float = 10.0
    ) -> Consumer:
        """Join `group`, which is prefixed like a topic. `topics` have equal partition counts."""

    def close(self) -> None: ...
