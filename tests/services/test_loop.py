"""How the consume loop reads: order, backpressure, and the time that counts as silence."""

import random
from contextlib import closing

from kerneltide.events.delivery import Loss, Origin
from kerneltide.log.consume.checkpoint import Checkpoint, load, store
from kerneltide.log.consume.loop import Loop
from kerneltide.log.consume.stage import Stage
from kerneltide.log.protocol import Partition
from kerneltide.wire.codec import encode
from tests.support.logs import append
from tests.support.pipeline import EAGER, catch_up, drain, turn_until

CPU, GPU = Partition("cpu", 0), Partition("gpu", 0)


class Recorder(Stage):
    name = "recorder"
    topics = ("cpu", "gpu")

    def __init__(self):
        self.times_ms = []
        self.caught_up_s = 0.0

    def handle(self, message, record, out):
        self.times_ms.append(record.time_ms)

    def tick(self, caught_up_s, out):
        self.caught_up_s += sum(caught_up_s.values())
        return False


def message(size_bytes=0):
    cause = "x" * size_bytes
    return encode(
        Loss(origin=Origin("cpu", 0, 0), reason="", count=0, unit="messages", cause=cause)
    )


def test_a_backlog_is_read_in_append_order_and_the_side_ahead_is_paused(log, clock):
    rng = random.Random(0)
    # All of one topic's 40 MB is newer than all of the other's, and then they mix.
    for partition in [GPU] * 80 + [CPU] * 80 + rng.choices([CPU, GPU], k=40):
        clock.now_ms += 1
        append(log, partition, message(500_000))
    stage, held_bytes = Recorder(), []
    with closing(Loop(log, stage, EAGER)) as loop:
        turn_until(
            loop, lambda: held_bytes.append(loop.status.state_bytes) or len(stage.times_ms) == 200
        )
    assert stage.times_ms == sorted(stage.times_ms)
    assert 0 < max(held_bytes) < 10 << 20


def test_a_side_never_waits_for_one_that_is_caught_up(log):
    append(log, CPU, message(), message())
    assert drain(log, Recorder()).messages == {"cpu": 2}


def test_time_without_a_connection_is_not_silence(log, monkeypatch):
    stage = Recorder()
    with closing(Loop(log, stage, EAGER)) as loop:
        turn_until(loop, lambda: stage.caught_up_s)
        before_s = stage.caught_up_s
        monkeypatch.setattr(type(loop._consumer), "connected", False)
        loop.turn()
    assert stage.caught_up_s == before_s
    assert "not joined" in loop.status.problem


def test_a_topic_that_was_made_anew_is_read_from_its_start(log):
    offsets = {"cpu": 1000, "gpu": 0}
    slot, _ = load(log, "checkpoints", Recorder.name, [0])[0]
    with closing(log.producer()) as producer:
        store(producer, [(slot, Checkpoint(offsets, offsets, []))])
    append(log, CPU, message(), message())
    stage = Recorder()
    with closing(Loop(log, stage, EAGER)) as loop:
        catch_up(log, loop)
    assert len(stage.times_ms) == 2
    assert load(log, "checkpoints", Recorder.name, [0])[0][1].read_through == {"cpu": 2, "gpu": 0}
