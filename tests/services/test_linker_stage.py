"""The linker in the consume loop, on the embedded log."""

from contextlib import closing

import pytest

from kerneltide.demo.job import DemoJob
from kerneltide.events.batch import EndMarker
from kerneltide.events.delivery import DeadLetter, Loss
from kerneltide.events.window import Window
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.service import LinkerLimits, LinkerStage
from kerneltide.log.consume.loop import Loop
from kerneltide.log.embedded.log import EmbeddedLog
from kerneltide.log.topics import MAX_RECORD_BYTES, TopicsConfig
from kerneltide.wire.codec import encode
from tests.support.pipeline import (
    EAGER,
    by_id,
    catch_up,
    drain,
    messages_of,
    outcomes,
    publish,
    records_of,
    send,
    stored,
    stored_values,
    turn_until,
)

CONFIG = LinkerConfig(window_ns=10_000_000, skew_ns=1_000_000)
JOB = DemoJob(ranks=3, steps=2, layers=2)
DAY_MS = 86_400_000


def linker(log, config=CONFIG, **limits):
    return LinkerStage(log, config, LinkerLimits(**limits))


def expected_windows(captures, config=CONFIG):
    return by_id([encode(w) for capture in captures for w in link(capture, config)], Window)


def linked(log):
    return by_id(stored_values(log, "linked"), Window)


def interleaved(captures, rows):
    streams = [messages_of(capture, rows) for capture in captures]
    return [s[at] for at in range(max(map(len, streams))) for s in streams if at < len(s)]


def test_a_clean_restart_in_mid_capture_repeats_and_loses_nothing(log):
    captures = JOB.round(0)
    messages = interleaved(captures, 40)
    for at in range(0, len(messages), 17):
        send(log, messages[at : at + 17])
        drain(log, linker(log))
    publish(log, captures)
    status = drain(log, linker(log))
    assert sorted(stored_values(log, "linked")) == sorted(expected_windows(captures).values())
    assert status.repeats == 2 * len(captures)
    assert not status.lost


def test_a_silent_capture_is_ended_through_the_log_and_its_rest_is_late(log):
    capture = JOB.round(0)[0]
    messages = messages_of(capture, 40)
    send(log, messages[:6])
    with closing(Loop(log, linker(log, silence_s=0.3), EAGER)) as loop:
        turn_until(loop, lambda: any(window.last for window in stored(log, "linked", Window)))
        send(log, messages)
        catch_up(log, loop)
    counts = outcomes(stored(log, "linked", Window))
    assert counts.total() == len(capture.gpu)
    assert [marker.side for marker in stored(log, "gpu", EndMarker)] == ["gpu"]
    late = [loss for loss in stored(log, "linked", Loss) if loss.unit == "gpu_events"]
    assert {loss.reason for loss in late} == {"late"}
    assert sum(loss.count for loss in late) == counts["never_arrived"] > 0
    assert loop.status.lost["late", "gpu_events"] == counts["never_arrived"]
    assert loop.status.lost["never_arrived", "gpu_events"] == counts["never_arrived"]


def test_a_linker_an_hour_behind_ends_nothing_and_holds_little(log, clock):
    job = DemoJob(ranks=2, steps=10, layers=8)
    captures = [capture for index in range(60) for capture in job.round(index)]
    for capture in captures:
        for message in messages_of(capture, 4000):
            clock.now_ms += 10_000
            send(log, [message])
    stage, most_open = linker(log, LinkerConfig(), silence_s=0.0), 0
    handle = stage.handle

    def handle_and_watch(*arguments):
        nonlocal most_open
        handle(*arguments)
        most_open = max(most_open, len(stage.cores[0].open))

    stage.handle = handle_and_watch
    status = drain(log, stage)
    assert (stage.markers, status.lost, most_open) == (0, {}, 1)
    assert linked(log) == expected_windows(captures, LinkerConfig())


def test_messages_that_cannot_be_used_go_to_the_dead_letter_topic(log):
    capture = JOB.round(0)[0]
    messages = messages_of(capture)
    good = messages[0][1]
    bad = [b"", b"garbage", good[:-5], good, encode(next(link(capture))), b"x" * MAX_RECORD_BYTES]
    send(log, [("gpu", value, None) for value in bad] + messages)
    status = drain(log, linker(log))
    letters = stored(log, "dead-letter", DeadLetter)
    assert [(letter.origin.offset, letter.size_bytes) for letter in letters] == [
        (offset, len(value)) for offset, value in enumerate(bad)
    ]
    assert [letter.value for letter in letters[:-1]] == bad[:-1]
    assert "cpu side is on the gpu topic" in letters[3].cause
    assert status.lost == {("undecodable", "messages"): len(bad)}
    assert [loss.origin for loss in stored(log, "linked", Loss)] == [x.origin for x in letters]
    assert linked(log) == expected_windows([capture])


@pytest.mark.parametrize("limit", ["state_bytes", "source_state_bytes"])
def test_a_memory_limit_spills_and_drops_nothing(log, limit):
    captures = JOB.round(0)
    messages = interleaved(captures, 40)
    stage = linker(log, **{limit: 5000})
    with closing(Loop(log, stage, EAGER)) as loop:
        send(log, messages[: len(messages) // 2])
        catch_up(log, loop)
        assert stage.spills and stage.state_bytes <= 5000
        send(log, messages[len(messages) // 2 :])
        catch_up(log, loop)
    assert sorted(stored_values(log, "linked")) == sorted(expected_windows(captures).values())


def test_a_runaway_source_harms_only_itself(log):
    config = LinkerConfig(max_events=1000)
    runaway = DemoJob(ranks=1, steps=40, workload="runaway")
    huge, *unfinished = (runaway.round(index)[0] for index in range(12))
    publish(log, [huge], 500)
    send(log, [messages_of(capture, 500)[0] for capture in unfinished])
    others = interleaved(JOB.round(0), 40)
    send(log, others[:10])
    stage = linker(log, config, source_captures=3, source_state_bytes=100_000)
    with closing(Loop(log, stage, EAGER)) as loop:
        turn_until(loop, lambda: stage.markers)
        catch_up(log, loop)
        held = stage.cores[0].sources[huge.info.source]
        assert len(held.captures) == 3
        assert held.nbytes <= 100_000
        send(log, others[10:])
        catch_up(log, loop)
    assert linked(log).items() >= expected_windows(JOB.round(0), config).items()
    assert loop.status.lost["over_limit", "gpu_events"] == 9 * (len(huge.gpu) - 1000)
    assert loop.status.lost["never_arrived", "gpu_events"] == 8 * 1000


def test_what_retention_removed_is_counted(log, clock):
    begun, unread, fresh = JOB.round(0)
    messages = messages_of(begun, 40)
    send(log, messages[:-1])
    drain(log, linker(log))
    emitted = outcomes(stored(log, "linked", Window)).total()
    publish(log, [unread])
    clock.now_ms += 15 * DAY_MS
    log.sweep()
    send(log, messages[-1:])
    publish(log, [fresh])
    status = drain(log, linker(log))
    assert status.lost["expired", "messages"] == 2
    assert status.lost["expired", "gpu_events"] == len(begun.gpu) - emitted
    assert outcomes(stored(log, "linked", Window)) == {
        "expired": len(begun.gpu) - emitted,
        "linked": len(fresh.gpu),
    }


@pytest.mark.parametrize(
    ("limits", "minutes_apart"), [({"remember_captures": 64}, 0), ({}, 30)], ids=["count", "age"]
)
def test_state_and_checkpoint_stay_flat_with_ten_times_the_captures(
    log, clock, limits, minutes_apart
):
    capture = DemoJob(ranks=1, steps=1, layers=1).round(0)[0]
    sizes = []
    for pids in (range(1000, 1100), range(1100, 2000)):
        for pid in pids:
            clock.now_ms += minutes_apart * 60_000
            publish(log, [capture.with_source(pid=pid)])
        stage = linker(log, LinkerConfig(), **limits)
        status = drain(log, stage)
        log.sweep()
        newest = {record.key: len(record.value) for record in records_of(log, "checkpoints")}
        sizes.append((len(stage.cores[0].closed), sum(newest.values())))
        assert stage.windows == len(pids)
        assert status.state_bytes == 0
    assert sizes[1][0] <= 1.2 * sizes[0][0]
    assert sizes[1][1] <= 1.2 * sizes[0][1]


def test_what_was_removed_before_the_first_start_is_warned_of(tmp_path, caplog):
    with closing(EmbeddedLog(tmp_path, max_bytes=1, topics=TopicsConfig(partitions=1))) as log:
        log.ensure_topics()
        send(log, [("cpu", b"x" * 100, b"key")] * 3)
        log.sweep()
        drain(log, LinkerStage(log, LinkerConfig(), LinkerLimits()))
    assert [r.messages for r in caplog.records if "before this first read" in r.message] == [3]
