"""A group consumer is a plain reader plus a membership that is kept up in the background.

Keeping the two apart is what lets rebalances finish while the caller is busy, and lets the
caller hear of them on its own thread.
"""

import threading
import time
from collections.abc import Iterable, Sequence
from typing import Protocol

from kerneltide.log.protocol import LogError, Partition, Polled, Reader
from kerneltide.log.topics import Topic

#: A caller that does not poll for this long is stuck, and its partitions go to others.
MAX_POLL_INTERVAL_S = 300.0
_REBALANCE_CHECK_S = 0.25


class Share:
    """A member's partition numbers: set by the membership's thread, collected by the caller's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._owned: set[int] = set()
        self._told: set[int] = set()
        self._interrupted: set[int] = set()
        self._collected_at = time.monotonic()
        self._failure: LogError | None = None

    def update(self, numbers: Iterable[int]) -> None:
        with self._lock:
            self._owned = set(numbers)
            self._interrupted |= self._told - self._owned

    def fail(self, error: LogError) -> None:
        self._failure = error

    def collect(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """What was revoked and assigned since the last call."""
        if self._failure:
            raise self._failure
        with self._lock:
            revoked, self._interrupted = self._interrupted, set()
            assigned = self._owned - (self._told - revoked)
            self._told = set(self._owned)
            self._collected_at = time.monotonic()
        return tuple(sorted(revoked)), tuple(sorted(assigned))

    def holds(self, numbers: Iterable[int]) -> bool:
        with self._lock:
            return set(numbers) <= self._told - self._interrupted

    @property
    def abandoned(self) -> bool:
        return time.monotonic() - self._collected_at > MAX_POLL_INTERVAL_S


class Membership(Protocol):
    share: Share

    @property
    def joined(self) -> bool: ...

    def commit(self, offsets: dict[Partition, int]) -> bool: ...

    def close(self) -> None: ...


class GroupConsumer:
    def __init__(self, reader: Reader, membership: Membership, topics: Sequence[Topic]) -> None:
        self._reader = reader
        self._membership = membership
        self._topics = tuple(topics)
        # Positions are the reader's business alone.
        self.seek, self.position, self.lag = reader.seek, reader.position, reader.lag
        self.pause, self.resume = reader.pause, reader.resume

    def poll(self, timeout_s: float) -> Polled:
        deadline = time.monotonic() + timeout_s
        while True:
            revoked, assigned = self._membership.share.collect()
            if revoked or assigned:
                for number in revoked:
                    for topic in self._topics:
                        self._reader.drop(Partition(topic, number))
                return Polled(revoked, assigned)
            left_s = max(deadline - time.monotonic(), 0.0)
            polled = self._reader.poll(min(left_s, _REBALANCE_CHECK_S))
            if polled.records or polled.expired or time.monotonic() >= deadline:
                return polled

    @property
    def connected(self) -> bool:
        return self._reader.connected and self._membership.joined

    def commit(self, offsets: dict[Partition, int]) -> bool:
        owned = self._membership.share.holds(partition.number for partition in offsets)
        return owned and self._membership.commit(offsets)

    def close(self) -> None:
        self._membership.close()
        self._reader.close()
