"""Reads partitions of Kafka, in no group."""

import logging
import threading
import time
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer, errors

from kerneltide.log.kafka.cluster import Cluster, is_transient
from kerneltide.log.protocol import Expired, Partition, Polled, Record

_FRESH_S = 5.0
_ASK_ENDS_S = 1.0
# A fetch returns at once when there is data, so its wait delays only a partition that is resumed
# or sought meanwhile. A short wait costs CPU, and is used only for a while after one of those.
_SHORT_WAIT_MS, _LONG_WAIT_MS = 20, 500
_SHORT_WAITS_FOR_S = 1.0
#: Asked about when nothing is being read, to learn whether the cluster answers.
_PROBE = Partition("cpu", 0)

logger = logging.getLogger(__name__)


class KafkaReader:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._client = cluster.connect(
            KafkaConsumer,
            enable_auto_commit=False,
            auto_offset_reset="none",
            allow_auto_create_topics=False,
            fetch_max_bytes=4 << 20,
            max_partition_fetch_bytes=2 << 20,
            max_poll_records=2000,
            metrics_enabled=False,
        )
        self._positions: dict[Partition, int] = {}
        self._paused: set[Partition] = set()
        #: When the ends were asked for, and the answer.
        self._ends: tuple[float, dict[Partition, int]] = (time.monotonic(), {})
        self._ask_now = threading.Event()
        self._closed = False
        self._steered_at = time.monotonic()
        threading.Thread(target=self._follow_ends, name="end offsets", daemon=True).start()

    def poll(self, timeout_s: float) -> Polled:
        steered = time.monotonic() - self._steered_at < _SHORT_WAITS_FOR_S
        wait_ms = _SHORT_WAIT_MS if steered else _LONG_WAIT_MS
        self._client._fetcher.config["fetch_max_wait_ms"] = wait_ms
        try:
            fetched = self._client.poll(timeout_ms=timeout_s * 1000)
        except errors.LogTruncationError as error:
            return self._rewind(error.divergent_offsets)
        except errors.OffsetOutOfRangeError as error:
            return self._rewind(dict.fromkeys(error.args[0]))
        except errors.KafkaError as error:
            if not self._cluster.may_pass(error):
                raise self._cluster.explain(error) from error
            if not is_transient(error):
                time.sleep(timeout_s)  # A refusal comes at once, and again at the next poll.
            return Polled()
        records: list[Record] = []
        for theirs, found in fetched.items():
            ours = self._cluster.ours(theirs)
            records += [Record(ours, r.offset, r.timestamp, r.key, r.value or b"") for r in found]
            self._positions[ours] = found[-1].offset + 1
        if not records:
            self._pass_holes()
        return Polled(records=records)

    def seek(self, partition: Partition, offset: int) -> None:
        self._steered_at = time.monotonic()
        is_new = partition not in self._positions
        self._positions[partition] = offset
        if is_new:
            self._assign()
            if partition in self._paused:
                self.pause(partition)
        self._client.seek(self._cluster.theirs(partition), offset)

    def drop(self, partition: Partition) -> None:
        self._paused.discard(partition)
        if self._positions.pop(partition, None) is not None:
            self._assign()

    def position(self, partition: Partition) -> int:
        return self._positions[partition]

    def pause(self, partition: Partition) -> None:
        if partition not in self._paused:
            self._steered_at = time.monotonic()
        self._paused.add(partition)
        if partition in self._positions:
            self._client.pause(self._cluster.theirs(partition))

    def resume(self, partition: Partition) -> None:
        if partition in self._paused:
            self._steered_at = time.monotonic()
        self._paused.discard(partition)
        if partition in self._positions:
            self._client.resume(self._cluster.theirs(partition))

    def lag(self, partition: Partition) -> int | None:
        end = self._ends[1].get(partition)
        if end is None or partition not in self._positions or not self.connected:
            return None
        fetched_end = self._client.highwater(self._cluster.theirs(partition)) or 0
        return max(max(end, fetched_end) - self._positions[partition], 0)

    @property
    def connected(self) -> bool:
        return time.monotonic() - self._ends[0] < _FRESH_S

    def close(self) -> None:
        self._closed = True
        self._ask_now.set()
        with suppress(Exception):
            self._client.close(autocommit=False, timeout_ms=1000)

    def _assign(self) -> None:
        self._client.assign([self._cluster.theirs(partition) for partition in self._positions])
        self._ask_now.set()

    def _pass_holes(self) -> None:
        """Follow the client over offsets that hold no record, as compaction leaves them."""
        for partition, position in self._positions.items():
            theirs = self._cluster.theirs(partition)
            if partition not in self._paused and position < (self._client.highwater(theirs) or 0):
                with suppress(errors.KafkaError):
                    self._positions[partition] = self._client.position(theirs, 0) or position

    def _rewind(self, resume_at: dict[Any, Any]) -> Polled:
        """Go on where each partition's log diverged, or at its oldest record if that is None."""
        try:
            oldest = self._client.beginning_offsets(list(resume_at), timeout_ms=2000)
        except errors.KafkaError:
            return Polled()  # The next fetch fails in the same way, and we come back here.
        expired = []
        for theirs, diverged in resume_at.items():
            ours = self._cluster.ours(theirs)
            offset = max(diverged.offset if diverged else 0, oldest[theirs])
            expired.append(Expired(ours, self._positions[ours], offset))
            self.seek(ours, offset)
        return Polled(expired=tuple(expired))

    def _follow_ends(self) -> None:
        """Fetches tell nothing of paused partitions, nor whether silence is an outage."""
        reported = False
        while True:
            self._ask_now.wait(_ASK_ENDS_S)
            self._ask_now.clear()
            if self._closed:
                return
            asked_at = time.monotonic()
            wanted = [self._cluster.theirs(p) for p in list(self._positions) or [_PROBE]]
            try:
                ends = self._client.end_offsets(wanted, timeout_ms=_FRESH_S * 1000)
            except Exception as error:
                if not (reported or self._closed or self.connected):
                    topics = [self._cluster.ours(partition).topic for partition in wanted]
                    deletion = self._cluster.deletion(self._client._cluster, topics)
                    logger.warning("%s", deletion or self._cluster.explain(error))
                    reported = True
                continue
            self._ends = asked_at, {self._cluster.ours(p): end for p, end in ends.items()}
            if reported:
                logger.info("%s answers again", self._cluster.name)
                reported = False
