"""Steps that the tests of the logs share."""

import time

from kerneltide.analysis.log_messages import records
from kerneltide.log.embedded import EmbeddedLog, retention
from kerneltide.log.protocol import Partition

CPU0, CPU1, GPU0 = Partition("cpu", 0), Partition("cpu", 1), Partition("gpu", 0)


def append(log, partition, *values, key=None):
    producer = log.producer()
    try:
        for value in values:
            producer.send(partition.topic, value, key=key, partition=partition.number)
        producer.flush()
    finally:
        producer.close()


def values_of(log, partition):
    return [record.value for record in read_partition(log, partition)]


def committed(log, group, partition):
    """The group's offset, as a tool that watches lag finds it. No stage reads it."""
    group = log._prefix + group
    if isinstance(log, EmbeddedLog):
        query = "SELECT pos FROM commits WHERE grp = ? AND topic = ? AND number = ?"
        with log._lock, log._database.reading() as db:
            return next((pos for (pos,) in db.execute(query, (group, *partition))), None)
    offsets = log._ask(lambda admin: admin.list_group_offsets(group))[group]
    found = offsets.get(log._cluster.theirs(partition))
    return found and found.offset


def stored_bytes(embedded_log):
    with embedded_log._lock, embedded_log._database.reading() as db:
        return retention.stored_bytes(db)


class Watcher:
    """Polls a cursor and keeps all that it is told. Reads assigned `cpu` partitions from 0."""

    def __init__(self, cursor):
        self.cursor = cursor
        self.owned, self.revoked, self.expired, self.records = set(), [], [], []

    def poll(self, timeout_s=0.05):
        polled = self.cursor.poll(timeout_s)
        self.owned = (self.owned - set(polled.revoked)) | set(polled.assigned)
        self.revoked += polled.revoked
        self.expired += polled.expired
        self.records += polled.records
        for number in polled.assigned:
            self.cursor.seek(Partition("cpu", number), 0)

    @property
    def values(self):
        return [record.value for record in self.records]

    def until(self, condition, *others, timeout_s=90):
        deadline = time.monotonic() + timeout_s
        while True:
            for watcher in (self, *others):
                watcher.poll()
            if condition():
                return
            assert time.monotonic() < deadline, f"timed out with {vars(self)}"[:2000]


def read_partition(log, partition):
    """Yield what a partition holds now, from its oldest record."""
    span = log.beginning_offsets([partition])[partition], log.end_offsets([partition])[partition]
    return records(log, partition, *span)


def latest_values(log, partition):
    """The newest record of each key of a compacted partition, without the deleted keys."""
    latest = {}
    for record in read_partition(log, partition):
        latest.pop(record.key or b"", None)
        if record.value:
            latest[record.key or b""] = record
    return latest
