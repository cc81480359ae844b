"""Group membership on Kafka: a client of its own that joins, commits and never fetches."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, errors
from kafka.coordinator.assignors.range import RangePartitionAssignor

from kerneltide.log.group import Share
from kerneltide.log.kafka.cluster import Cluster
from kerneltide.log.protocol import LogError, Partition
from kerneltide.log.topics import Topic

_POLL_MS = 500
_COMMIT_TIMEOUT_MS = 2000
#: How long the group waits for a member that is alive but does not rejoin.
_REBALANCE_TIMEOUT_MS = 60_000


class KafkaMembership(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self, cluster: Cluster, group: str, topics: Sequence[Topic], session_timeout_s: float
    ) -> None:
        self.share = Share()
        self._cluster = cluster
        self._session_ms = round(session_timeout_s * 1000)
        self._first_topic = cluster.prefix + topics[0]
        self.joined = False
        self._member_id = ""
        self._closing = threading.Event()
        self._client = cluster.connect(
            KafkaConsumer,
            group_id=cluster.prefix + group,
            partition_assignment_strategy=(RangePartitionAssignor,),
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            session_timeout_ms=self._session_ms,
            # Heartbeats also bring the news of a rebalance, so they set the pace of a hand-over.
            heartbeat_interval_ms=min(1000, self._session_ms // 4),
            max_poll_interval_ms=max(_REBALANCE_TIMEOUT_MS, self._session_ms),
            # Also how often a client with nothing to fetch wakes up.
            retry_backoff_ms=250,
            metrics_enabled=False,
        )
        self._client.subscribe([cluster.prefix + topic for topic in topics], listener=self)
        self._thread = threading.Thread(target=self._run, name=f"group {group}", daemon=True)
        self._thread.start()

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        """Each rebalance revokes everything; the assignment that ends it tells what moved."""

    def on_partitions_lost(self, lost: Iterable[Any]) -> None:
        self.joined = False
        self.share.update(())

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        for partition in assigned:
            self._client.pause(partition)
            self._client.seek(partition, 0)
        member_id = self._client.group_metadata().member_id
        if member_id != self._member_id:
            # Evicted during the rebalance, so others may have had our partitions meanwhile.
            self.share.update(())
        self._member_id = member_id
        self.share.update(p.partition for p in assigned if p.topic == self._first_topic)
        self.joined = True

    def commit(self, offsets: dict[Partition, int]) -> bool:
        theirs = {self._cluster.theirs(p): OffsetAndMetadata(o, "", -1) for p, o in offsets.items()}
        try:
            self._client.commit(theirs, timeout_ms=_COMMIT_TIMEOUT_MS)
        except errors.KafkaError:
            return False
        return True

    def close(self) -> None:
        self._closing.set()
        self.joined = False
        # A poll that overlapped our leaving could join again, and the group would wait for it.
        self._thread.join(_COMMIT_TIMEOUT_MS / 1000)
        with suppress(Exception):
            self._client.close(autocommit=False, timeout_ms=_COMMIT_TIMEOUT_MS)

    def _run(self) -> None:
        # kafka-python takes part in a rebalance only inside `poll`, so someone must always be.
        while not self._closing.is_set():
            if self.share.abandoned:
                # The client leaves the group by itself once nobody polls it.
                self._closing.wait(_POLL_MS / 1000)
                continue
            try:
                self._resume_rejoin()
                self._client.poll(timeout_ms=_POLL_MS)
            except Exception as error:
                if not (self._cluster.may_pass(error) or self._closing.is_set()):
                    self.share.fail(self._explain(error))
                    return
                self._closing.wait(0.1)

    def _resume_rejoin(self) -> None:
        """kafka-python forgets a rejoin that new metadata caused, if a poll ends in the middle.

        The member would keep its old share, which at first is empty, and send no heartbeat.
        """
        coordinator = self._client._coordinator
        if coordinator.rejoining:
            coordinator.request_rejoin()

    def _explain(self, error: Exception) -> LogError:
        if isinstance(error, errors.InvalidSessionTimeoutError):
            return LogError(
                f"{self._cluster.name} refuses a session timeout of {self._session_ms} ms: keep it "
                "within the broker's group.min.session.timeout.ms and group.max.session.timeout.ms"
            )
        return self._cluster.explain(error)
