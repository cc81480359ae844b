"""The topics, and the settings with which they are created."""

import re
from typing import Literal, NamedTuple, get_args

import msgspec

from kerneltide.base.errors import InputError

#: A topic's name without the prefix. Only the two logs know the prefix.
Topic = Literal[
    "cpu",
    "gpu",
    "linked",
    "graphs",
    "summaries",
    "control",
    "dead-letter",
    "checkpoints",
    "snapshots",
]
TOPICS: tuple[Topic, ...] = get_args(Topic)
RAW_TOPICS: tuple[Topic, Topic] = ("cpu", "gpu")
#: These keep the newest value of each key for ever, and nothing expires from them.
COMPACTED_TOPICS: tuple[Topic, ...] = ("checkpoints", "snapshots")
#: Every other topic has `TopicsConfig.partitions`.
SINGLE_PARTITION_TOPICS: tuple[Topic, ...] = ("control", "dead-letter")

DEFAULT_PREFIX = "kerneltide."
#: The most that a record's key and value may take together.
MAX_RECORD_BYTES = 1_040_000
#: The embedded log removes its oldest records to stay under this.
DEFAULT_EMBEDDED_BYTES = 20 << 30
#: A replaced value outlives its replacement's arrival by this much at least, or a reader that
#: fixed its end offset just before would find neither.
COMPACTION_GRACE_MS = 60_000

_DAY_MS = 86_400_000
DEFAULT_RETENTION_MS: dict[Topic, int] = {
    "cpu": 14 * _DAY_MS,
    "gpu": 14 * _DAY_MS,
    "linked": 3 * _DAY_MS,
    "graphs": 3 * _DAY_MS,
    "summaries": 180 * _DAY_MS,
    "control": 14 * _DAY_MS,
    "dead-letter": 14 * _DAY_MS,
}


class TopicSpec(NamedTuple):
    """How one topic is created. -1 means no limit, or for `replication` the best available."""

    partitions: int
    replication: int
    compacted: bool
    retention_ms: int
    #: For each partition.
    retention_bytes: int
    compaction_lag_ms: int


class TopicsConfig(msgspec.Struct, frozen=True, kw_only=True):
    partitions: int = 12
    #: -1 takes three replicas, or as many as the cluster has brokers.
    replication: int = -1
    #: By topic, in append time; other topics keep `DEFAULT_RETENTION_MS`.
    retention_ms: dict[str, int] = {}
    #: By topic, for each partition.
    retention_bytes: dict[str, int] = {}
    #: About how long a replaced value may stay in a compacted topic.
    compaction_lag_ms: int = 600_000

    def __post_init__(self) -> None:
        if self.partitions < 1:
            raise InputError(f"partitions must be at least 1, not {self.partitions}")
        if self.replication < 1 and self.replication != -1:
            raise InputError(f"replication must be at least 1, not {self.replication}")
        if self.compaction_lag_ms < 1:
            raise InputError("the compaction lag must be at least 1 ms")
        for topic in (*self.retention_ms, *self.retention_bytes):
            if topic not in DEFAULT_RETENTION_MS:
                known = ", ".join(DEFAULT_RETENTION_MS)
                raise InputError(f"retention cannot be set for {topic!r}; it can for {known}")

    def spec(self, topic: Topic) -> TopicSpec:
        return TopicSpec(
            partitions=1 if topic in SINGLE_PARTITION_TOPICS else self.partitions,
            replication=self.replication,
            compacted=topic in COMPACTED_TOPICS,
            retention_ms=self.retention_ms.get(topic, DEFAULT_RETENTION_MS.get(topic, -1)),
            retention_bytes=self.retention_bytes.get(topic, -1),
            compaction_lag_ms=self.compaction_lag_ms,
        )


def checked_prefix(prefix: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{0,200}", prefix):
        raise InputError(
            f"the prefix {prefix!r} cannot start a topic's name: use up to 200 letters, digits, "
            "dots, dashes and underscores"
        )
    return prefix
