"""A topic's specification in Kafka's terms."""

from typing import Any

from kerneltide.log.topics import COMPACTION_GRACE_MS, Topic, TopicsConfig, TopicSpec

_DAY_MS = 86_400_000
_MIN_SEGMENT_MS = 60_000
_MIN_SEGMENT_BYTES = 2 << 20
_MAX_SEGMENT_BYTES = 256 << 20


def creation_requests(spec: TopicSpec, brokers: int) -> list[dict[str, Any]]:
    """What to ask for, best first. Managed clusters refuse some settings, or all but a few."""
    replication = spec.replication if spec.replication > 0 else min(3, brokers)
    required = required_settings(spec)
    wished = {
        **required,
        "min.insync.replicas": 2 if replication >= 3 else 1,
        "max.message.bytes": 1_048_588,
        # Values are compressed already.
        "compression.type": "producer",
    } | (_compaction(spec) if spec.compacted else _deletion(spec))
    ours = {name: str(value) for name, value in wished.items()}
    retention = {name: value for name, value in ours.items() if name.startswith("retention.")}
    choices = [
        (replication, ours),
        (replication, without_segments(ours)),
        (replication, required | retention),
        (replication, required),
        # Unless the user has chosen a number, this is -1 and takes the cluster's default.
        (spec.replication, required | retention),
        (spec.replication, required),
    ]
    return [
        {"num_partitions": spec.partitions, "replication_factor": replicas, "configs": settings}
        for number, (replicas, settings) in enumerate(choices)
        if (replicas, settings) not in choices[:number]
    ]


def without_segments(settings: dict[str, str]) -> dict[str, str]:
    """Leave out what only makes deletion and compaction prompt."""
    tuning = ("segment.", "min.cleanable.")
    return {name: value for name, value in settings.items() if not name.startswith(tuning)}


def required_settings(spec: TopicSpec) -> dict[str, str]:
    return {
        "message.timestamp.type": "LogAppendTime",
        "cleanup.policy": "compact" if spec.compacted else "delete",
    }


def chosen_settings(config: TopicsConfig, topic: Topic) -> dict[str, str]:
    """The settings that follow from a retention that the user set for this topic."""
    chosen = {"ms": topic in config.retention_ms, "bytes": topic in config.retention_bytes}
    settings = _deletion(config.spec(topic)).items()
    return {name: str(value) for name, value in settings if chosen.get(name.rpartition(".")[2])}


def _deletion(spec: TopicSpec) -> dict[str, object]:
    # Kafka deletes whole segments, so a limit holds only if a segment is a small part of it.
    segment_ms = spec.retention_ms // 4 if spec.retention_ms >= 0 else _DAY_MS
    segment_bytes = spec.retention_bytes // 4 if spec.retention_bytes >= 0 else _MAX_SEGMENT_BYTES
    return {
        "retention.ms": spec.retention_ms,
        "retention.bytes": spec.retention_bytes,
        "segment.ms": min(max(segment_ms, _MIN_SEGMENT_MS), _DAY_MS),
        "segment.bytes": min(max(segment_bytes, _MIN_SEGMENT_BYTES), _MAX_SEGMENT_BYTES),
    }


def _compaction(spec: TopicSpec) -> dict[str, object]:
    # A new owner reads the whole partition, and the open segment is never compacted.
    return {
        "segment.ms": spec.compaction_lag_ms,
        "segment.bytes": 16 << 20,
        "min.cleanable.dirty.ratio": 0.1,
        "min.compaction.lag.ms": min(spec.compaction_lag_ms, COMPACTION_GRACE_MS),
    }
