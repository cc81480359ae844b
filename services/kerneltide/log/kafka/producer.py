"""Appends to Kafka, with a bound on the buffer that kafka-python leaves unbounded."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer as Client
from kafka import errors

from kerneltide.log.checks import destination
from kerneltide.log.kafka.cluster import Cluster
from kerneltide.log.protocol import LogError
from kerneltide.log.topics import Topic

_RECORD_OVERHEAD_BYTES = 512
# The client must never give up on one record and go on with the next, which would leave a hole.
# When we give up, we discard the client with all that it holds.
_NEVER_MS = 2**31 - 1
# Lets a burst of small records share a request. A flush does not wait for it.
_LINGER_MS = 100


class KafkaProducer:
    def __init__(
        self,
        cluster: Cluster,
        buffer_bytes: int,
        timeout_s: float,
        partitions: Callable[[Topic], int],
    ) -> None:
        self._cluster = cluster
        self._buffer_bytes = buffer_bytes
        self._timeout_s = timeout_s
        self._partitions = partitions
        self._client: Any = None
        self._unconfirmed: list[Any] = []
        self._unconfirmed_bytes = 0
        self._topics: set[Topic] = set()

    def send(
        self, topic: Topic, value: bytes, *, key: bytes | None = None, partition: int | None = None
    ) -> None:
        name = self._cluster.prefix + topic
        number = destination(name, self._count(topic), value, key, partition)
        size = len(value) + len(key or b"") + _RECORD_OVERHEAD_BYTES
        if self._unconfirmed_bytes + size > self._buffer_bytes:
            self.flush()
        self._client = self._client or self._connect()
        self._topics.add(topic)
        tombstone = not value and key is not None
        try:
            sent = self._client.send(name, None if tombstone else value, key, partition=number)
        except errors.KafkaError as error:
            raise self._give_up(error) from error
        self._unconfirmed.append(sent)
        self._unconfirmed_bytes += size

    def flush(self) -> None:
        try:
            if self._unconfirmed:
                self._client.flush(self._timeout_s)
            for sent in self._unconfirmed:
                sent.get(self._timeout_s)
        except errors.KafkaError as error:
            raise self._give_up(error) from error
        self._unconfirmed, self._unconfirmed_bytes, self._topics = [], 0, set()

    def close(self) -> None:
        client, self._client = self._client, None
        self._unconfirmed, self._unconfirmed_bytes, self._topics = [], 0, set()
        if client:
            # The public `close` flushes first, and leaves the sender running if that times out.
            client._sender.force_close()
            client._sender.join(1.0)
            with suppress(Exception):
                client.close(timeout=0)

    def _give_up(self, error: Exception) -> LogError:
        deletion = self._cluster.deletion(self._client._metadata, sorted(self._topics))
        self.close()
        return deletion or self._cluster.explain(error)

    def _count(self, topic: Topic) -> int:
        try:
            return self._partitions(topic)
        except LogError:
            self.close()
            raise

    def _connect(self) -> Any:
        timeout_s = min(self._timeout_s, self._cluster.config.timeout_s)
        return self._cluster.connect(
            Client,
            timeout_s,
            enable_idempotence=True,
            acks="all",
            delivery_timeout_ms=_NEVER_MS,
            max_block_ms=round(timeout_s * 1000),
            batch_size=256 << 10,
            linger_ms=_LINGER_MS,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )
