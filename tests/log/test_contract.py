"""What `Log` promises, on the embedded log and on Kafka."""

import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import msgspec
import pytest

from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.location import LogLocation
from kerneltide.log.partitioner import partition_for
from kerneltide.log.protocol import Expired, LogError, Partition
from kerneltide.log.scan import all_partitions, scan
from kerneltide.log.topics import MAX_RECORD_BYTES, TOPICS, TopicsConfig
from tests.support.logs import (
    CPU0,
    CPU1,
    GPU0,
    Watcher,
    append,
    committed,
    latest_values,
    read_partition,
    values_of,
)
from tests.support.processes import Process

MEMBER = """
import sys, msgspec
from kerneltide.log.location import LogLocation
log = msgspec.json.decode(sys.argv[1], type=LogLocation).open()
consumer = log.consumer("g", ["cpu", "gpu"], session_timeout_s=3)
while True:
    polled = consumer.poll(1)
    if polled.revoked or polled.assigned:
        print("revoked", polled.revoked, "assigned", polled.assigned, flush=True)
"""


@pytest.fixture(params=["embedded", "kafka"])
def location(request, tmp_path, prefix):
    kafka = None
    if request.param == "kafka":
        kafka = KafkaConfig(request.getfixturevalue("kafka").bootstrap, timeout_s=60)
    topics = TopicsConfig(partitions=2)
    return LogLocation(kafka=kafka, data=str(tmp_path / "data"), prefix=prefix, topics=topics)


@pytest.fixture
def keep():
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def log(location, keep):
    log = keep(location.open())
    log.ensure_topics()
    return log


def test_topics_are_created_once_by_processes_that_start_together(location, keep):
    logs = [keep(location.open()) for _ in range(3)]
    assert logs[0].partitions("cpu") == 0
    with pytest.raises(LogError, match="does not exist"):
        append(logs[0], CPU0, b"early")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda log: log.ensure_topics(), logs))
    append(logs[0], CPU0, b"kept")

    later = keep(msgspec.structs.replace(location, topics=TopicsConfig(partitions=5)).open())
    later.ensure_topics()
    single = {"control": 1, "dead-letter": 1}
    assert {t: later.partitions(t) for t in TOPICS} == dict.fromkeys(TOPICS, 2) | single
    assert values_of(later, CPU0) == [b"kept"]


def test_records_keep_their_order_key_partition_and_append_time(log, keep):
    sent = [(f"source-{n % 7}".encode(), f"value-{n}".encode()) for n in range(3000)]
    producer = keep(log.producer())
    before_ms = time.time_ns() // 1_000_000
    for key, value in sent:
        producer.send("cpu", value, key=key)
    producer.flush()
    after_ms = time.time_ns() // 1_000_000
    for partition in (CPU0, CPU1):
        records = list(read_partition(log, partition))
        expected = [pair for pair in sent if partition_for(pair[0], 2) == partition.number]
        assert expected and [(r.key, r.value) for r in records] == expected
        assert [r.offset for r in records] == list(range(len(expected)))
        assert all(before_ms <= r.time_ms <= after_ms for r in records)


def test_the_largest_record_passes_and_a_refused_one_does_no_harm(log, keep):
    largest = random.Random(0).randbytes(MAX_RECORD_BYTES - 1)
    producer = keep(log.producer())
    producer.send("cpu", b"small", partition=0)
    with pytest.raises(LogError, match=f"over {MAX_RECORD_BYTES}"):
        producer.send("cpu", largest, key=b"kk")
    with pytest.raises(LogError, match="no partition 2"):
        producer.send("cpu", b"lost", partition=2)
    for _ in range(7):
        producer.send("cpu", largest, key=b"k", partition=0)
    producer.flush()
    assert values_of(log, CPU0) == [b"small", *[largest] * 7]

    watcher = Watcher(keep(log.reader()))
    watcher.cursor.seek(CPU0, 0)
    watcher.until(lambda: watcher.records)
    assert len(watcher.records) < 8


def test_a_full_buffer_makes_send_wait_for_the_log(log, keep):
    producer = keep(log.producer(buffer_bytes=25_000))
    for sent in range(1, 11):
        producer.send("cpu", bytes(10_000))
        assert log.end_offsets([CPU0])[CPU0] >= sent - 2


def test_offsets_by_position_and_by_time(log, wait_until):
    append(log, CPU0, b"a", b"b")
    first_ms = max(record.time_ms for record in read_partition(log, CPU0))
    wait_until(lambda: time.time() * 1000 > first_ms + 2, interval_s=0.001)
    append(log, CPU0, b"c")
    both = [CPU0, CPU1]
    assert all_partitions(log, "cpu") == both
    assert log.beginning_offsets(both) == {CPU0: 0, CPU1: 0}
    assert log.end_offsets(both) == {CPU0: 3, CPU1: 0}
    assert log.offsets_for_time(both, 0) == {CPU0: 0, CPU1: 0}
    assert log.offsets_for_time(both, first_ms + 1) == {CPU0: 2, CPU1: 0}
    assert log.offsets_for_time(both, first_ms + 10**9) == {CPU0: 3, CPU1: 0}
    assert [r.value for r in scan(log, {CPU0: (1, 2), CPU1: (0, 0)})] == [b"b"]


def test_seek_pause_resume_and_lag(log, keep):
    append(log, CPU0, b"c0", b"c1", b"c2")
    append(log, GPU0, b"g0")
    reader = keep(log.reader())
    watcher = Watcher(reader)
    reader.seek(CPU0, 1)
    reader.pause(CPU0)
    reader.seek(GPU0, 0)
    watcher.until(lambda: (reader.lag(CPU0), reader.lag(GPU0)) == (2, 0))
    assert (watcher.values, reader.position(CPU0), reader.connected) == ([b"g0"], 1, True)

    append(log, CPU0, b"c3")
    watcher.until(lambda: reader.lag(CPU0) == 3)
    reader.resume(CPU0)
    watcher.until(lambda: reader.lag(CPU0) == 0)
    assert (watcher.values, reader.position(CPU0)) == ([b"g0", b"c1", b"c2", b"c3"], 4)

    reader.drop(CPU0)
    append(log, CPU0, b"unread")
    reader.seek(GPU0, 0)
    watcher.until(lambda: len(watcher.records) > 4)
    assert watcher.values[4:] == [b"g0"]


def test_latest_values_leave_out_what_was_replaced_or_deleted(log):
    partition = Partition("checkpoints", 1)
    append(log, partition, b"old", b"new", key=b"a")
    append(log, partition, b"gone", b"", key=b"b")
    assert {k: r.value for k, r in latest_values(log, partition).items()} == {b"a": b"new"}
    assert latest_values(log, Partition("checkpoints", 0)) == {}


def test_records_lost_to_retention_are_reported(location, log, keep):
    append(log, CPU0, *[bytes([n]) * 100 for n in range(5)])
    if location.kafka:
        from kafka import KafkaAdminClient, TopicPartition

        admin = keep(KafkaAdminClient(bootstrap_servers=location.kafka.bootstrap))
        admin.delete_records({TopicPartition(location.prefix + "cpu", 0): 3})
    else:
        topics = TopicsConfig(retention_bytes={"cpu": 200})
        keep(msgspec.structs.replace(location, topics=topics).open()).ensure_topics()
    assert log.beginning_offsets([CPU0]) == {CPU0: 3}
    for wanted in (1, 99):
        watcher = Watcher(keep(log.reader()))
        watcher.cursor.seek(CPU0, wanted)
        watcher.until(lambda watcher=watcher: len(watcher.records) == 2)
        assert watcher.expired == [Expired(CPU0, wanted, 3)]
        assert [record.offset for record in watcher.records] == [3, 4]


def test_a_group_shares_partitions_and_hands_over_without_waiting_for_a_timeout(log, keep):
    append(log, CPU0, b"zero")
    append(log, CPU1, b"one")
    append(log, GPU0, b"never sought")
    first = Watcher(keep(log.consumer("g", ["cpu", "gpu"], session_timeout_s=280)))
    first.until(lambda: len(first.records) == 2 and first.cursor.connected)
    assert first.owned == {0, 1} and committed(log, "g", CPU0) is None
    first.until(lambda: first.cursor.commit({CPU0: 1, CPU1: 1}))

    # The first member is busy and does not poll, which must not hold up the second.
    second = Watcher(keep(log.consumer("g", ["cpu", "gpu"], session_timeout_s=280)))
    second.until(lambda: len(second.owned) == 1)
    first.until(lambda: len(first.owned) == 1, second)
    (moved,) = second.owned
    assert first.revoked == [moved] and first.owned == {1 - moved}
    assert not first.cursor.commit({Partition("cpu", moved): 0})
    assert committed(log, "g", Partition("cpu", moved)) == 1

    first.cursor.close()
    second.until(lambda: len(second.records) == 2)
    assert second.owned == {0, 1} and second.revoked == []
    assert sorted(first.values) == sorted(second.values) == [b"one", b"zero"]


def test_a_suspended_member_is_evicted_and_told_and_a_killed_one_replaced(
    location, log, keep, tmp_path
):
    command = [sys.executable, "-c", MEMBER, msgspec.json.encode(location).decode()]
    other = Process(command, tmp_path / "member.log")
    try:
        other.wait_for_output("assigned (0, 1)")
        other.send_signal(signal.SIGSTOP)
        watcher = Watcher(keep(log.consumer("g", ["cpu", "gpu"], session_timeout_s=30)))
        watcher.until(lambda: watcher.owned == {0, 1})
        other.send_signal(signal.SIGCONT)
        watcher.until(lambda: len(watcher.owned) == 1)
        other.wait_for_output("revoked (0, 1)")
    finally:
        other.kill()
    watcher.until(lambda: watcher.owned == {0, 1})
