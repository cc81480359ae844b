"""The log's clock is 60 days ahead for a moment, and nothing stays wrong afterwards."""

import time
from contextlib import closing

import pytest

from kerneltide.agent.control import ControlFeed
from kerneltide.agent.remote import ask, set_pause
from kerneltide.base.steady_time import LEAP_MS, SteadyTime
from kerneltide.demo.job import DemoJob
from kerneltide.events.control import PAUSE_MS, CaptureRequest, Pause
from kerneltide.events.window import Window
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.service import LinkerLimits, LinkerStage
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.log.protocol import Partition
from kerneltide.log.topics import TopicsConfig
from tests.services.test_loop import Recorder, message
from tests.support.logs import CPU0, GPU0, append, latest_values, read_partition, values_of
from tests.support.pipeline import drain, publish, stored

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
JUMP_MS = 60 * DAY_MS
CHECKPOINTS = Partition("checkpoints", 0)
(CAPTURE,) = DemoJob(ranks=1, steps=1, layers=1).round(0)


class Clock:
    def __init__(self):
        self.now_ms = time.time_ns() // 10**6

    def __call__(self):
        return self.now_ms

    def __enter__(self):
        self.now_ms += JUMP_MS

    def __exit__(self, *_):
        self.now_ms -= JUMP_MS


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def log(tmp_path, clock):
    with closing(EmbeddedLog(tmp_path, topics=TopicsConfig(partitions=1), clock_ms=clock)) as log:
        log.ensure_topics()
        yield log


def start_a_process(log, clock):
    """Which applies retention."""
    with closing(EmbeddedLog(log._directory, clock_ms=clock)) as other:
        other.ensure_topics()


def test_append_times_are_right_again_and_time_ranges_find_every_record(log, clock):
    began_ms = clock.now_ms
    for hour in range(6):
        clock.now_ms = began_ms + hour * HOUR_MS + (JUMP_MS if hour == 2 else 0)
        append(log, CPU0, b"%d" % hour)
    hours = [(record.time_ms - began_ms) // HOUR_MS for record in read_partition(log, CPU0)]
    assert hours == [0, 1, 2 + 60 * 24, 3, 4, 5]
    starts = [log.offsets_for_time([CPU0], began_ms + hour * HOUR_MS)[CPU0] for hour in range(6)]
    assert starts == [0, 1, 2, 2, 4, 5]


def test_retention_deletes_nothing_in_the_jump_and_goes_on_after_it(log, clock):
    append(log, CPU0, b"before")
    append(log, CHECKPOINTS, b"kept", key=b"a")
    with clock:
        append(log, CPU0, b"during")
        append(log, CHECKPOINTS, b"deleted", key=b"b")
        start_a_process(log, clock)
        start_a_process(log, clock)
    append(log, CPU0, b"after")
    append(log, CHECKPOINTS, b"", key=b"b")
    start_a_process(log, clock)
    assert values_of(log, CPU0) == [b"before", b"during", b"after"]

    clock.now_ms += 15 * DAY_MS
    start_a_process(log, clock)
    clock.now_ms += LEAP_MS
    append(log, CPU0, b"new")
    append(log, CHECKPOINTS, b"new", key=b"c")
    start_a_process(log, clock)
    assert values_of(log, CPU0) == [b"new"]
    assert values_of(log, CHECKPOINTS) == [b"kept", b"new"]
    assert b"b" not in latest_values(log, CHECKPOINTS)


@pytest.mark.parametrize(
    ("hours", "believed"),
    [
        ([1, 2, 1440, 1440.5, 3], [1, 2, 2, 2, 3]),
        ([1, 1440, 1440.5, 1441, 1442], [1, 1, 1, 1441, 1442]),
        ([1, 168, 336, 504], [1, 1, 169, 337]),
        ([1, 1440, 1.5, 1441], [1, 1, 1.5, 1.5]),
    ],
    ids=["brief", "lasting", "weekly", "twice"],
)
def test_a_leap_is_believed_once_it_has_lasted(hours, believed):
    steady, seen = SteadyTime(), []
    for hour in hours:
        steady = steady.after(int(hour * HOUR_MS))
        seen.append(steady.time_ms / HOUR_MS)
    assert seen == believed


def test_the_linker_still_knows_repeats_and_still_forgets_them_in_time(log, clock):
    def link(*pids):
        for pid in pids:
            clock.now_ms += HOUR_MS // 2
            publish(log, [CAPTURE.with_source(pid=pid)])
        drain(log, stage := LinkerStage(log, LinkerConfig(), LinkerLimits()))
        return stage.cores[0].closed

    link(1, 2, 3, 4)
    with clock:
        link(5, 6)
    link(1, 5, 7)
    assert [w.capture.source.pid for w in stored(log, "linked", Window)] == [1, 2, 3, 4, 5, 6, 7]
    assert len(link(*range(100, 160))) == 49


def test_a_backlog_behind_the_jump_is_still_read_in_order(log, clock):
    with clock:
        append(log, CPU0, message())
    for partition in [CPU0, GPU0] * 20:
        clock.now_ms += 1
        append(log, partition, message())
    status = drain(log, stage := Recorder())
    assert len(stage.times_ms) == 41 and stage.times_ms[1:] == sorted(stage.times_ms[1:])
    assert status.last_message_time_s == clock.now_ms / 1000


def test_pauses_keep_their_length_and_a_request_is_acted_on_once(log, clock, wait_until):
    set_pause(log, Pause(workload="before", paused=True))
    with closing(ControlFeed(log)) as running, closing(ControlFeed(log)) as later:
        running.poll(0)
        with clock:
            set_pause(log, Pause(workload="during", paused=True))
            ask(log, CaptureRequest(id="0123456789abcdef", workload="w", ttl_ms=60_000))
        (request,) = wait_until(lambda: running.poll(0.05))
        assert request.expires_ms < clock.now_ms + HOUR_MS
        set_pause(log, Pause(workload="after", paused=True))
        running.poll(1)
        assert later.poll(0) == []
        for feed in (running, later):
            assert feed.until_ms.keys() == {"before", "during", "after"}
            assert max(feed.until_ms.values()) < clock.now_ms + PAUSE_MS + HOUR_MS
