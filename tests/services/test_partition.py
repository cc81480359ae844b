"""The linker of a whole partition, with no log behind it."""

import random

import msgspec
import pytest

from kerneltide.demo.job import DemoJob
from kerneltide.events.batch import FOREVER_NS, SIDES, Batch, EndMarker, batches_of
from kerneltide.events.delivery import Loss, Origin
from kerneltide.events.window import Window
from kerneltide.linker import checkpoint
from kerneltide.linker.capture import CaptureLinker, link
from kerneltide.linker.config import LinkerConfig
from kerneltide.linker.partition import PartitionLinker
from kerneltide.wire.codec import encode
from tests.support.pipeline import outcomes

CONFIG = LinkerConfig(window_ns=5_000_000, skew_ns=1_000_000)
HOUR_MS = 3_600_000
JOB = DemoJob(ranks=3, steps=2, layers=2)


def feed(core, messages, time_ms=0):
    return [
        output
        for offset, message in enumerate(messages)
        for output in core.add(message, Origin(message.side, 0, offset, time_ms))
    ]


def windows_in(outputs):
    return [output for output in outputs if isinstance(output, Window)]


def losses_in(outputs):
    return [(o.reason, o.unit, o.count) for o in outputs if isinstance(o, Loss)]


def troubled_topics(rng):
    """Captures that are resent in other batchings, cut short, ended, late, and malformed."""
    topics = {side: [] for side in SIDES}
    streams = []
    for capture in (c for index in range(3) for c in JOB.round(index)):
        first = list(batches_of(capture, rng.randint(20, 200)))
        relabelled = capture.with_info(labels={"publisher": "second"})
        again = list(batches_of(relabelled, rng.randint(20, 200)))
        stream = [batch for batch in first[: rng.randint(1, len(first))] if rng.random() > 0.1]
        if stream and rng.random() < 0.3:
            stream.append(msgspec.structs.replace(rng.choice(first[:2]), watermark_ns=1))
        if rng.random() < 0.5:
            totals = (len(capture.cpu), len(capture.gpu))
            stream += [
                EndMarker(capture.info, side, rng.randint(0, total))
                for side, total in zip(SIDES, totals, strict=True)
            ]
        streams.append(stream + again)
    while streams:
        stream = rng.choice(streams)
        message = stream.pop(0)
        topics[message.side].append(message)
        streams = [stream for stream in streams if stream]
    return topics


def run(topics, rng, *, upsets, config=CONFIG):
    """Interleave the topics at random; with `upsets`, also spill and restart at random."""
    core, outputs, positions = PartitionLinker(config), [], dict.fromkeys(SIDES, 0)
    while waiting := [side for side in SIDES if positions[side] < len(topics[side])]:
        side = rng.choice(waiting)
        for _ in range(min(rng.choice([1, 1, 30]), len(topics[side]) - positions[side])):
            outputs += core.add(topics[side][positions[side]], Origin(side, 0, positions[side]))
            positions[side] += 1
        if upsets and core.open and rng.random() < 0.2:
            core.spill(rng.choice(list(core.open.values())))
        if upsets and rng.random() < 0.1:
            pieces, core = checkpoint.snapshot(core), PartitionLinker(config)
            checkpoint.restore(core, pieces)
        for capture in list(core.ready.values()):
            places = [(s, at) for s in SIDES for at in capture.progress.side(s).offsets]
            outputs += core.refill(capture, [(topics[s][at], Origin(s, 0, at)) for s, at in places])
    assert (core.open, core.sources, core.nbytes) == ({}, {}, 0)
    return outputs


@pytest.mark.parametrize("seed", range(12))
def test_interleaving_spills_and_restarts_change_no_byte(seed):
    rng = random.Random(seed)
    topics = troubled_topics(rng)
    config = LinkerConfig(window_ns=5_000_000, skew_ns=1_000_000, max_events=[10**6, 150][seed % 2])
    calm = run(topics, rng, upsets=False, config=config)
    upset = run(topics, rng, upsets=True, config=config)
    assert sorted(map(encode, upset)) == sorted(map(encode, calm))
    made = sum(len(capture.gpu) for index in range(3) for capture in JOB.round(index))
    assert outcomes(windows_in(calm)).total() == made


def test_windows_are_those_of_the_one_capture_linker_and_a_repeat_counts_once():
    captures = JOB.round(0)
    core = PartitionLinker(CONFIG)
    batches = [batch for capture in captures for batch in batches_of(capture, 64)]
    expected = [window for capture in captures for window in link(capture, CONFIG)]
    assert list(map(encode, feed(core, batches))) == list(map(encode, expected))
    assert feed(core, batches) == []
    assert core.repeats == len(batches)


def test_a_marker_ends_a_side_and_what_follows_is_late():
    capture = JOB.round(0)[0]
    cpu = Batch(capture.info, 0, FOREVER_NS, capture.cpu)
    head, *rest = Batch(capture.info, 0, FOREVER_NS, capture.gpu).split(10)
    core = PartitionLinker(CONFIG)
    outputs = feed(core, [cpu, head, EndMarker(capture.info, "gpu", 10), head, *rest])
    assert outcomes(windows_in(outputs)) == {"linked": 10, "never_arrived": len(capture.gpu) - 10}
    assert losses_in(outputs) == [("late", "gpu_events", len(batch.events)) for batch in rest]


def test_a_marker_is_ignored_once_its_side_has_moved_on():
    capture = JOB.round(0)[0]
    batches = list(batches_of(capture, 10))
    messages = [*batches[:20], EndMarker(capture.info, "cpu", 10), *batches[20:]]
    outputs = feed(PartitionLinker(CONFIG), messages)
    assert outcomes(outputs) == {"linked": len(capture.gpu)}


def test_finish_ends_what_is_open():
    capture = JOB.round(0)[0]
    core = PartitionLinker(CONFIG)
    outputs = feed(core, [Batch(capture.info, 0, FOREVER_NS, capture.cpu)]) + core.finish()
    assert outcomes(outputs) == {"never_arrived": len(capture.gpu)}
    assert not core.open


@pytest.mark.parametrize(
    "damage", [{"first": -1}, {"first": 10**6}, {"watermark_ns": 0}, {"watermark_ns": FOREVER_NS}]
)
def test_an_impossible_batch_is_refused_and_harms_nothing(damage):
    capture = JOB.round(0)[0]
    batches = list(batches_of(capture, 10))
    bad = msgspec.structs.replace(batches[0], **damage)
    outputs = feed(PartitionLinker(CONFIG), [bad, *batches])
    assert losses_in(outputs) == [("undecodable", "messages", 1)]
    assert outcomes(windows_in(outputs)) == {"linked": len(capture.gpu)}


def test_a_capture_that_breaks_the_linker_is_counted_in_full(monkeypatch):
    capture = JOB.round(0)[0]
    batches = list(batches_of(capture, 10))
    core = PartitionLinker(CONFIG)
    outputs = feed(core, batches[:-3])
    assert outputs
    monkeypatch.setattr(CaptureLinker, "add", lambda *_: 1 / 0)
    outputs += feed(core, batches[-3:])
    counts = outcomes(windows_in(outputs))
    assert counts.keys() == {"linked", "undecodable"}
    assert counts.total() == len(capture.gpu)
    assert [o.cause for o in outputs if isinstance(o, Loss)] == [
        "ZeroDivisionError: division by zero"
    ]
    assert [window.last for window in windows_in(outputs)].count(True) == 1
    assert not core.open


def test_ids_are_kept_for_a_day_of_log_time():
    old, new, _ = JOB.round(0)
    core = PartitionLinker(CONFIG)
    feed(core, batches_of(old), time_ms=0)
    feed(core, batches_of(new), time_ms=23 * HOUR_MS)
    assert core.closed.get(old.info.id)
    feed(core, batches_of(new), time_ms=25 * HOUR_MS)
    assert not core.closed.get(old.info.id)


def test_a_repeat_that_straddles_the_day_is_still_one_repeat():
    old, new, _ = JOB.round(0)
    first, *rest = batches_of(old, 50)
    core = PartitionLinker(CONFIG)
    feed(core, [first, *rest], time_ms=0)
    assert feed(core, [first], time_ms=24 * HOUR_MS - 1) == []
    feed(core, batches_of(new), time_ms=24 * HOUR_MS + 1)
    assert feed(core, rest, time_ms=24 * HOUR_MS + 2) == []
    assert not core.open


def test_a_capture_keeps_its_grid_when_the_window_setting_changes():
    capture = JOB.round(0)[0]
    batches = list(batches_of(capture, 10))
    before, after = PartitionLinker(CONFIG), PartitionLinker(LinkerConfig())
    origins = [Origin(batch.side, 0, offset) for offset, batch in enumerate(batches)]
    pairs = list(zip(batches, origins, strict=True))
    outputs = [output for pair in pairs[:-1] for output in before.add(*pair)]
    checkpoint.restore(after, checkpoint.snapshot(before))
    after.add(*pairs[-1])
    outputs += after.refill(after.ready[capture.info.id], pairs)
    assert outcomes(outputs) == {"linked": len(capture.gpu)}
    assert len(outputs) == len(list(link(capture, CONFIG)))
