"""What only the embedded log does: its own retention, its file, and surviving a crash."""

import gzip
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from kerneltide.base.errors import InputError
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.embedded.database import FILE_NAME
from kerneltide.log.embedded.membership import range_of
from kerneltide.log.protocol import LogUnavailable, Partition
from kerneltide.log.topics import TopicsConfig
from tests.support.logs import (
    CPU0,
    CPU1,
    GPU0,
    Watcher,
    append,
    committed,
    latest_values,
    read_partition,
    stored_bytes,
    values_of,
)
from tests.support.processes import Process, run

FROZEN = Path(__file__).parents[1] / "frozen" / "embedded-log.v1.sqlite3.gz"
DAY_MS = 86_400_000
SUMMARIES, CHECKPOINTS = Partition("summaries", 0), Partition("checkpoints", 0)

WRITER = """
import itertools, sys
from kerneltide.log.embedded import EmbeddedLog
producer = EmbeddedLog(sys.argv[1]).producer()
for n in itertools.count():
    for topic in ("cpu", "gpu"):
        producer.send(topic, f"{sys.argv[2]} {n} ".encode() + bytes(20_000))
    producer.flush()
    print(n, flush=True)
"""
FILLER = """
import itertools, resource, sys
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.protocol import LogFull
producer = EmbeddedLog(sys.argv[1]).producer()
unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, unlimited[1]))
try:
    for n in itertools.count():
        producer.send("cpu", bytes([n]) * 150_000)
        producer.flush()
except LogFull as error:
    print(n, error)
resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
producer.send("cpu", b"room again")
producer.flush()
"""


class Clock:
    now_ms = 1_000 * DAY_MS

    def __call__(self):
        return self.now_ms


def new_log(directory, *, topics=None, **options):
    log = EmbeddedLog(directory, topics=topics or TopicsConfig(partitions=2), **options)
    log.ensure_topics()
    return log


def integrity(directory):
    with closing(sqlite3.connect(directory / FILE_NAME)) as db:
        return db.execute("PRAGMA integrity_check").fetchone()[0]


def test_each_topic_expires_at_its_own_age_and_offsets_go_on(tmp_path):
    clock = Clock()
    log = new_log(tmp_path, clock_ms=clock)
    for partition in (CPU0, SUMMARIES, CHECKPOINTS):
        append(log, partition, *[b"old"] * 600, key=b"k")
    clock.now_ms += 14 * DAY_MS
    append(log, CPU0, b"new")
    log.sweep()
    assert len(values_of(log, CPU0)) == 601
    clock.now_ms += 1
    log.sweep()
    assert values_of(log, CPU0) == [b"new"] and len(values_of(log, SUMMARIES)) == 600
    clock.now_ms += 1000 * DAY_MS
    log.sweep()
    assert log.beginning_offsets([CPU0]) == log.end_offsets([CPU0]) == {CPU0: 601}
    assert values_of(log, SUMMARIES) == [] and values_of(log, CHECKPOINTS) == [b"old"]
    assert stored_bytes(log) == len(b"kold")


def test_retention_runs_by_itself_while_a_consumer_idles(tmp_path, monkeypatch, wait_until):
    monkeypatch.setattr("kerneltide.log.embedded.log._SWEEP_INTERVAL_S", 0.05)
    clock = Clock()
    log = new_log(tmp_path, clock_ms=clock, topics=TopicsConfig(retention_ms={"cpu": 60_000}))
    append(log, CPU0, b"old")
    with closing(log.consumer("g", ["cpu"])):
        clock.now_ms += 60_001
        wait_until(lambda: stored_bytes(log) == 0)


def test_a_chosen_retention_lasts_when_a_process_with_defaults_starts(tmp_path):
    clock = Clock()
    append(new_log(tmp_path, clock_ms=clock), CPU0, b"kept")
    new_log(tmp_path, clock_ms=clock, topics=TopicsConfig(retention_ms={"cpu": -1}))
    clock.now_ms += 1000 * DAY_MS
    assert values_of(new_log(tmp_path, clock_ms=clock), CPU0) == [b"kept"]


def test_the_size_limit_drops_the_oldest_and_spares_summaries_and_state(tmp_path):
    log = new_log(tmp_path, max_bytes=3_500_000)
    append(log, SUMMARIES, bytes(500_000))
    append(log, CHECKPOINTS, bytes(500_000), key=b"k")
    for n in range(40):
        append(log, (CPU0, GPU0)[n % 2], bytes([n]) * 800_000)
    log.sweep()
    assert [value[0] for p in (CPU0, GPU0) for value in values_of(log, p)] == [38, 37, 39]
    assert values_of(log, SUMMARIES) and values_of(log, CHECKPOINTS)
    log.close()
    assert (tmp_path / FILE_NAME).stat().st_size < 8_000_000


def test_compaction_keeps_a_replaced_value_until_its_replacement_has_settled(tmp_path):
    clock = Clock()
    log = new_log(tmp_path, clock_ms=clock)
    append(log, CHECKPOINTS, b"a1", b"a2", key=b"a")
    append(log, CHECKPOINTS, b"b1", key=b"b")
    clock.now_ms += DAY_MS
    append(log, CHECKPOINTS, b"a3", key=b"a")
    append(log, CHECKPOINTS, b"", key=b"b")
    log.sweep()
    assert values_of(log, CHECKPOINTS) == [b"a2", b"b1", b"a3", b""]
    clock.now_ms += DAY_MS
    log.sweep()
    assert values_of(log, CHECKPOINTS) == [b"a3"]


def test_append_time_does_not_follow_a_short_step_back(tmp_path):
    clock = Clock()
    log = new_log(tmp_path, clock_ms=clock)
    append(log, CPU0, b"a")
    clock.now_ms -= 5000
    append(log, CPU0, b"b")
    assert [record.time_ms for record in read_partition(log, CPU0)] == [Clock.now_ms] * 2


def test_writers_that_are_killed_lose_nothing_flushed_and_leave_no_half_flush(tmp_path):
    data = tmp_path / "data"
    log = new_log(data)
    flushed = {}
    for names in ("ab", "cd", "ef"):
        writers = {n: Process([sys.executable, "-c", WRITER, data, n], tmp_path / n) for n in names}
        try:
            for writer in writers.values():
                writer.wait_until(lambda writer=writer: writer.output)
        finally:
            for writer in writers.values():
                writer.kill()
        flushed |= {name: len(writer.output.split()) for name, writer in writers.items()}
    cpu, gpu = ([r.value.split()[:2] for r in read_partition(log, p)] for p in (CPU0, GPU0))
    assert cpu == gpu and integrity(data) == "ok"
    for name, count in flushed.items():
        stored = [int(number) for writer, number in cpu if writer == name.encode()]
        assert stored in (list(range(count)), list(range(count + 1)))


def test_no_room_to_write_is_reported_and_damages_nothing(tmp_path):
    new_log(tmp_path).close()
    count, message = run([sys.executable, "-c", FILLER, tmp_path], check=True).stdout.split(" ", 1)
    assert "full" in message and str(tmp_path) in message
    stored = [bytes([n]) * 150_000 for n in range(int(count))]
    assert stored and values_of(EmbeddedLog(tmp_path), CPU0) == [*stored, b"room again"]
    assert integrity(tmp_path) == "ok"


def test_a_stuck_writer_delays_others_but_not_readers(tmp_path):
    log = new_log(tmp_path)
    append(log, CPU0, b"before")
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as stuck:
        stuck.execute("BEGIN IMMEDIATE")
        producer = log.producer(timeout_s=0.1)
        producer.send("cpu", b"blocked")
        with pytest.raises(LogUnavailable, match="stayed locked"):
            producer.flush()
        assert values_of(log, CPU0) == [b"before"]


def test_a_member_that_stops_polling_gives_up_its_partitions(tmp_path, monkeypatch):
    monkeypatch.setattr("kerneltide.log.group.MAX_POLL_INTERVAL_S", 1.0)
    log = new_log(tmp_path)
    with closing(log.consumer("g", ["cpu"])) as a, closing(log.consumer("g", ["cpu"])) as b:
        stuck, other = Watcher(a), Watcher(b)
        stuck.until(lambda: len(stuck.owned) == len(other.owned) == 1, other)
        other.until(lambda: other.owned == {0, 1})
        stuck.until(lambda: len(stuck.owned) == len(other.owned) == 1, other)


@pytest.mark.parametrize("members", [1, 2, 5, 12, 13])
def test_ranges_cover_every_partition_once_and_evenly(members):
    ranges = [range_of(member, members, 12) for member in range(members)]
    assert [number for share in ranges for number in share] == list(range(12))
    assert max(map(len, ranges)) - min(map(len, ranges)) <= 1


def test_looking_at_a_missing_log_creates_nothing(tmp_path):
    assert EmbeddedLog(tmp_path / "absent").partitions("cpu") == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("PRAGMA user_version = 2", "upgrade"), ("PRAGMA application_id = 7", "not a kerneltide log")],
)
def test_a_newer_or_foreign_file_is_refused_untouched(tmp_path, statement, cause):
    new_log(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        db.execute(statement)
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(InputError, match=cause):
        new_log(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_a_data_folder_that_is_a_file_or_holds_garbage_is_named(tmp_path):
    (tmp_path / FILE_NAME).write_text("not a database " * 100)
    with pytest.raises(InputError, match="not a kerneltide log"):
        new_log(tmp_path)
    with pytest.raises(InputError, match=f"cannot keep a log in .*{FILE_NAME}"):
        new_log(tmp_path / FILE_NAME)


def test_the_frozen_first_format_opens_and_takes_more(tmp_path):
    (tmp_path / FILE_NAME).write_bytes(gzip.decompress(FROZEN.read_bytes()))
    log = new_log(tmp_path, clock_ms=lambda: 1_800_000_000_000)
    append(log, CPU1, b"third")
    assert [record[1:] for record in read_partition(log, CPU1)] == [
        (0, 1_800_000_000_000, b"source", b"first"),
        (1, 1_800_000_000_000, b"source", b"second"),
        (2, 1_800_000_000_000, None, b"third"),
    ]
    assert latest_values(log, CHECKPOINTS)[b"state"].value == b"checkpoint"
    assert committed(log, "linker", CPU1) == 1
