"""The simulate and fleet stages in the consume loop, on the embedded log."""

from contextlib import closing

import pytest

from kerneltide.demo.job import DemoJob
from kerneltide.events.delivery import DeadLetter, Loss, Origin
from kerneltide.events.fleet import AcceptBaseline
from kerneltide.events.summary import Summary
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.service import FleetStage, latest_fleet_state
from kerneltide.linker.capture import link
from kerneltide.log.consume.loop import Loop
from kerneltide.log.protocol import LogUnavailable, Partition
from kerneltide.simulator import service as simulator_service
from kerneltide.simulator.service import SimulateStage
from kerneltide.simulator.summary import simulate
from kerneltide.wire import parts
from kerneltide.wire.codec import encode
from tests.support.logs import append, committed
from tests.support.pipeline import EAGER, catch_up, drain, stored, stored_values, turn_until

LINKED, SUMMARIES = Partition("linked", 0), Partition("summaries", 0)
JOB = DemoJob(ranks=2, steps=2, layers=1)


def windows_of(index):
    return [window for capture in JOB.round(index) for window in link(capture)]


def summaries_of(windows):
    return [encode(simulate(window)[1]) for window in windows]


def test_a_restart_between_parts_loses_and_repeats_nothing(log, monkeypatch):
    (large, other), (small, _) = windows_of(0), windows_of(1)
    with monkeypatch.context() as patch:
        patch.setattr(parts, "MAX_MESSAGE_BYTES", 1000)
        patch.setattr(parts, "PART_BYTES", 1000)
        first, second = parts.split(encode(large)), parts.split(encode(other))
    append(log, LINKED, second[0], first[0], *second[1:], encode(small), b"garbage", first[1])
    drain(log, SimulateStage())
    assert committed(log, "simulate", LINKED) == 1
    append(log, LINKED, *first[2:])
    drain(log, SimulateStage())
    assert list(map(encode, stored(log, "summaries", Summary))) == summaries_of(
        [other, small, large]
    )
    assert len(stored(log, "dead-letter", DeadLetter)) == 1


def test_a_window_that_breaks_the_simulator_is_set_aside_and_counted(log, monkeypatch):
    poison, good = windows_of(0)

    def simulate_or_fail(window):
        return 1 / 0 if window.capture == poison.capture else simulate(window)

    monkeypatch.setattr(simulator_service, "simulate", simulate_or_fail)
    append(log, LINKED, encode(poison), encode(good), encode(good))
    status = drain(log, SimulateStage())
    (letter,) = stored(log, "dead-letter", DeadLetter)
    assert (letter.stage, letter.value) == ("simulate", encode(poison))
    assert letter.cause.startswith("ZeroDivisionError")
    assert status.lost["undecodable", "gpu_events"] == len(poison.gpu)
    assert status.repeats == 1
    assert list(map(encode, stored(log, "summaries", Summary))) == summaries_of([good])


def test_the_linkers_losses_reach_the_summaries(log):
    loss = Loss(origin=Origin("gpu", 0, 7), reason="late", count=3, unit="gpu_events")
    append(log, LINKED, encode(loss))
    drain(log, SimulateStage())
    assert stored(log, "summaries", Loss) == [loss]
    assert not drain(log, FleetStage(FleetConfig())).dead_letters


def test_nothing_is_read_or_checkpointed_past_output_that_could_not_be_stored(log, monkeypatch):
    first, second = windows_of(0)
    with closing(Loop(log, SimulateStage(), EAGER)) as loop:
        turn_until(loop, lambda: loop.status.checkpoint_time_s)
        checkpoints = stored_values(log, "checkpoints")

        def refuse(*arguments, **options):
            raise LogUnavailable("the disk is full")

        with monkeypatch.context() as patch:
            patch.setattr(loop._producer, "send", refuse)
            for window in (first, second):
                append(log, LINKED, encode(window))
                with pytest.raises(LogUnavailable):
                    turn_until(loop, lambda: False)
        assert loop.positions == {LINKED: 1}
        assert stored_values(log, "checkpoints") == checkpoints
        catch_up(log, loop)
    assert stored_values(log, "summaries") == summaries_of([first, second])


def test_the_fleet_is_the_same_across_restarts_and_repeats(log, clock):
    config, accept = FleetConfig(), AcceptBaseline(workload=JOB.workload, id="1")
    undisturbed = Fleet(config)
    for index in range(4):
        for summary in (simulate(window)[1] for window in windows_of(index)):
            undisturbed.add(summary, clock.now_ms)
        append(log, SUMMARIES, *summaries_of(windows_of(index) + windows_of(0)))
        if index == 2:
            undisturbed.accept(accept, clock.now_ms)
            append(log, SUMMARIES, encode(accept))
        assert drain(log, FleetStage(config)).repeats == 2
    (found,) = latest_fleet_state(log, JOB.workload)
    assert found == (undisturbed.snapshot(), SUMMARIES, 17)
