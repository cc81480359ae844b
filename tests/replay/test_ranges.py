"""Which messages a range takes from the log, and that replaying them equals linking directly."""

import time
import tracemalloc

import pytest

from kerneltide.analysis.replay import replay_windows
from kerneltide.base.errors import InputError
from kerneltide.base.times import parse_time_ns
from kerneltide.base.wording import utc_text
from kerneltide.events.batch import EndMarker
from kerneltide.linker.config import LinkerConfig
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.recording.selection import Selection
from kerneltide.log.topics import TopicsConfig
from kerneltide.wire.batches import encode_capture
from kerneltide.wire.codec import decode, encode
from tests.support.logs import CPU0, append, stored_bytes
from tests.support.recordings import (
    EVERYTHING,
    MINUTE_NS,
    START_NS,
    as_bytes,
    job,
    linked,
    new_log,
    publish,
    record,
    send,
)

DAY_MS = 86_400_000


@pytest.fixture
def log(tmp_path):
    return new_log(tmp_path / "data")


@pytest.fixture(params=["live", "recorded in part", "recorded whole"])
def replay(request, tmp_path):
    def run(log, selection=EVERYTHING, config=None):
        source, notices = log, []
        if request.param != "live":
            source = tmp_path / "r.avro"
            record(log, source, selection if request.param == "recorded in part" else EVERYTHING)
        return list(replay_windows(source, selection, config or LinkerConfig(), notices)), notices

    return run


def test_replay_equals_linking_the_captures_at_any_window(log, replay):
    captures = [*job().round(0), *job().round(1)]
    publish(log, *captures, rows=37)
    publish(log, captures[0], rows=50)
    narrow = LinkerConfig(window_ns=(captures[0].info.end_ns - captures[0].info.start_ns) // 5)
    for config in (LinkerConfig(), narrow):
        windows, notices = replay(log, config=config)
        assert (as_bytes(windows), notices) == (linked(*captures, config=config), [])
    assert len(windows) > len(captures)


def test_a_range_takes_whole_captures_that_straddle_its_edges(log, replay):
    captures = [job().round(n)[0] for n in range(4)]
    publish(log, *reversed(captures))
    second, third = captures[1].info, captures[2].info
    inside = Selection(since_ns=second.end_ns, until_ns=third.start_ns + 1)
    assert as_bytes(replay(log, inside)[0]) == linked(*captures[1:3])
    between = Selection(since_ns=second.end_ns + 1, until_ns=third.start_ns)
    windows, notices = replay(log, between)
    assert (windows, [notice.code for notice in notices]) == ([], ["nothing_selected"])


def test_a_capture_from_a_host_whose_clock_is_ahead_is_found(log, replay):
    ahead_ns = time.time_ns() + 30 * MINUTE_NS
    capture = job(start_ns=ahead_ns).round(0)[0]
    publish(log, capture)
    assert as_bytes(replay(log, Selection(since_ns=ahead_ns))[0]) == linked(capture)


def test_workload_host_and_rank_each_narrow_the_selection(log, replay):
    train, serve = job().round(0), [c.with_source(host="far") for c in job("serve").round(0)]
    publish(log, *train, *serve)
    for selection, expected in [
        (Selection(workload="train"), train),
        (Selection(host="far"), serve),
        (Selection(rank=0), [train[0], serve[0]]),
        (Selection(workload="serve", rank=1), [serve[1]]),
    ]:
        assert as_bytes(replay(log, selection)[0]) == linked(*expected)


def test_a_mistyped_workload_is_told_what_there_is(log):
    publish(log, *job().round(0))
    notices = []
    assert not list(replay_windows(log, Selection(workload="trian"), LinkerConfig(), notices))
    assert "'train'" in notices[0].message and "2026-01-01T00:00:00Z" in notices[0].message


def test_an_end_marker_is_kept_so_that_replay_sees_what_live_saw(log, replay):
    capture = job().round(0)[0]
    messages = list(encode_capture(capture, 10))
    gpu = [message for message in messages if message[0] == "gpu"]
    marker = ("gpu", encode(EndMarker(capture.info, "gpu", 10)))
    send(log, capture, [*(m for m in messages if m[0] == "cpu"), gpu[0], marker, *gpu[1:]])
    windows, notices = replay(log, Selection(since_ns=START_NS, workload="train"))
    missing = len(capture.gpu) - 10
    assert sum(len(window.gpu) for window in windows) == 10
    assert windows[-1].lost_gpu == {"never_arrived": missing}
    assert [(notice.code, notice.count) for notice in notices] == [("late", missing)]


def test_a_capture_that_is_still_arriving_is_ended_and_its_rest_counted(log, replay):
    capture = job().round(0)[0]
    sent = list(encode_capture(capture, 10))[:8]
    send(log, capture, sent)
    windows, _ = replay(log)
    arrived = sum(len(decode(value).events) for side, value in sent if side == "gpu")
    assert sum(len(window.gpu) for window in windows) == arrived
    assert windows[-1].lost_gpu == {"never_arrived": len(capture.gpu) - arrived}


def test_what_the_reader_dropped_is_still_warned_of(log, replay):
    publish(log, *(capture.with_info(dropped={"zero_timestamp": 3}) for capture in job().round(0)))
    assert [(notice.code, notice.count) for notice in replay(log)[1]] == [("zero_timestamp", 6)]


def test_garbage_is_counted_and_changes_nothing_else(log, replay):
    capture = job().round(0)[0]
    batch = next(encode_capture(capture))[1]
    append(log, CPU0, b"garbage", b"", batch[:50], batch[:-9] + bytes(9))
    publish(log, capture)
    windows, notices = replay(log)
    assert as_bytes(windows) == linked(capture)
    assert [(notice.code, notice.count) for notice in notices] == [("undecodable", 4)]


def test_a_capture_published_again_days_later_counts_once(tmp_path, replay):
    now_ms = [START_NS // 10**6]
    log = new_log(tmp_path / "data", clock_ms=lambda: now_ms[0])
    first, second = (job().round(n)[0] for n in range(2))
    publish(log, first)
    now_ms[0] += 3 * DAY_MS
    publish(log, second)
    now_ms[0] += 1
    publish(log, first)
    assert as_bytes(replay(log)[0]) == linked(first, second)


def test_an_expired_range_is_an_error_that_names_a_time_that_works(tmp_path):
    now_ms = [START_NS // 10**6 + 60_000]
    log = new_log(tmp_path / "data", clock_ms=lambda: now_ms[0])
    publish(log, *job().round(0))
    long_before = Selection(since_ns=0)
    assert len(record(log, tmp_path / "whole.avro", long_before).captures) == 2

    now_ms[0] += 15 * DAY_MS
    log.sweep()
    with pytest.raises(InputError, match="retention has left no data"):
        record(log, tmp_path / "r.avro", long_before)

    kept = job().round(15 * 24 * 60)
    publish(log, *kept)
    oldest = utc_text(min(capture.info.start_ns for capture in kept))
    for expired in (Selection(since_ns=START_NS), Selection(until_ns=START_NS + MINUTE_NS)):
        with pytest.raises(InputError, match=f"expired.* oldest data .* is from {oldest}"):
            record(log, tmp_path / "r.avro", expired)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "whole.avro"]
    for retained in (Selection(since_ns=parse_time_ns(oldest)), EVERYTHING):
        notices = []
        assert as_bytes(replay_windows(log, retained, LinkerConfig(), notices)) == linked(*kept)
        assert notices == []


def test_a_partition_that_was_trimmed_sooner_than_the_others_gives_a_warning(log, tmp_path):
    publish(log, job().round(0)[1], *(job().round(n)[0] for n in range(20)), rows=10_000)
    limit = TopicsConfig(retention_bytes={"cpu": stored_bytes(log) // 8})
    EmbeddedLog(tmp_path / "data", topics=limit).ensure_topics()
    notices = []
    assert list(replay_windows(log, Selection(since_ns=START_NS), LinkerConfig(), notices))
    assert [notice.code for notice in notices] == ["expired"]


def test_recording_holds_a_small_part_of_the_log_in_memory(log, tmp_path):
    append(log, CPU0, *[bytes(500_000)] * 80)
    tracemalloc.start()
    try:
        record(log, tmp_path / "r.avro")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < (tmp_path / "r.avro").stat().st_size / 3
