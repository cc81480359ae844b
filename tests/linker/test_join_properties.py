"""The linker against a plain per-event join, however its input is cut up and ordered."""

import random

import pytest

from kerneltide.events.batch import FOREVER_NS, Batch, EndMarker
from kerneltide.events.raw import CpuKind
from kerneltide.linker.capture import CaptureLinker, link
from kerneltide.linker.config import LinkerConfig
from kerneltide.wire.codec import decode, encode
from tests.support.random_captures import random_capture, rows_of

SEEDS = range(80)


def random_config(rng):
    return LinkerConfig(
        window_ns=rng.choice([1, 7, 50, 1000]) * 1000,
        retention_ns=rng.choice([0, 30, 150, 1000]) * 1000,
        skew_ns=rng.choice([0, 10, 100]) * 1000,
        max_window_events=rng.choice([1, 10, 1000, 1000]),
    )


def end_of(row):
    return row["start_ns"] + row["dur_ns"]


def identity(row):
    return row and tuple(row[key] for key in ("start_ns", "dur_ns", "thread", "name", "shapes"))


def plain_join(capture, config):
    cpu = rows_of(capture.cpu)
    ids = [row["correlation"] for row in cpu if row["correlation"]]
    owned = {}
    for event in rows_of(capture.gpu):
        earliest, latest = (
            event["start_ns"] - config.retention_ns,
            event["start_ns"] + config.skew_ns,
        )
        found = [
            at
            for at, row in enumerate(cpu)
            if row["correlation"] == event["correlation"] != 0
            and earliest <= row["start_ns"] <= latest
        ]
        if not found:
            yield plain_reason(event, ids), None, None, None, None, -1
            continue
        at, launch = found[0], cpu[found[0]]
        around = [
            r for r in cpu[:at] if r["thread"] == launch["thread"] and end_of(r) >= end_of(launch)
        ]
        op, note = (
            next((r for r in reversed(around) if r["kind"] == kind), None)
            for kind in (CpuKind.OP, CpuKind.ANNOTATION)
        )
        steps = [
            r for r in cpu[:at] if "step" in r["name"].lower() and end_of(r) > launch["start_ns"]
        ]
        steps = [r for r in steps if r["thread"] == launch["thread"]] or steps or [None]
        if launch["name"] == "cudaGraphLaunch":
            owned[at] = owned.get(at, -1) + 1
        yield "linked", *map(identity, (launch, op, note, steps[-1])), owned.get(at, -1)


def plain_reason(event, ids):
    if not ids:
        return "no_launches"
    if not event["correlation"]:
        return "no_correlation"
    return "before_capture" if event["correlation"] < min(ids) else "launch_not_found"


def joined(windows):
    for window in windows:
        host = [*rows_of(window.host), None]
        for event in rows_of(window.gpu):
            launch = host[event["launch"]]
            op, note, step = (launch and host[launch[key]] for key in ("op", "annotation", "step"))
            assert (event["op_name"], event["op_shapes"]) == (
                (op["name"], op["shapes"]) if op else ("", "")
            )
            assert window.t0_ns <= event["start_ns"] < window.t1_ns
            yield (
                event["outcome"],
                *map(identity, (launch, op, note, step)),
                event["graph_position"],
            )


def cut_at_random(rng, info, events, stop=None):
    """Batches that cover `events[:stop]`, with overlaps and repeats."""
    batches, at = [], 0
    stop = len(events) if stop is None else stop
    while at < stop or not batches:
        first = max(at - rng.choice([0, 0, 3]), 0)
        at = min(at + rng.randint(1, rng.choice([2, 40])), stop)
        watermark_ns = int(events.start_ns[at]) if at < len(events) else FOREVER_NS
        batches.append(Batch(info, first, watermark_ns, events.take(slice(first, at))))
        if rng.random() < 0.2:
            batches.append(rng.choice(batches))
    return batches


def feed(rng, info, config, sides):
    linker, windows = CaptureLinker(info, config), []
    weight = rng.choice([0.02, 0.5, 0.98])
    while any(sides):
        side = sides[0] if sides[0] and (not sides[1] or rng.random() < weight) else sides[1]
        message = decode(encode(side.pop(0)))
        windows += linker.add(message) if isinstance(message, Batch) else linker.end(message)
    assert linker.done
    return windows


@pytest.mark.parametrize("seed", SEEDS)
def test_equals_a_plain_join(seed):
    capture, config = random_capture(seed), random_config(random.Random(seed))
    windows = list(link(capture, config))
    assert list(joined(windows)) == list(plain_join(capture, config))
    own = [r for w in windows for r in rows_of(w.host) if w.t0_ns <= r["start_ns"] < w.t1_ns]
    assert list(map(identity, own)) == list(map(identity, rows_of(capture.cpu)))
    assert [(w.index, w.last) for w in windows] == [
        (at, at == len(windows) - 1) for at in range(len(windows))
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_batching_interleaving_and_repeats_change_no_byte(seed):
    rng = random.Random(seed)
    capture, config = random_capture(seed), random_config(rng)
    sides = [cut_at_random(rng, capture.info, events) for events in (capture.cpu, capture.gpu)]
    windows = feed(rng, capture.info, config, sides)
    assert list(map(encode, windows)) == list(map(encode, link(capture, config)))


@pytest.mark.parametrize("seed", SEEDS[:40])
def test_a_capture_cut_short_accounts_for_every_event_and_is_deterministic(seed):
    rng = random.Random(seed)
    capture, config = random_capture(seed), random_config(rng)
    tables = {"cpu": capture.cpu, "gpu": capture.gpu}
    stops = {side: rng.randint(0, len(events)) for side, events in tables.items()}

    def run():
        sides = [
            [*cut_at_random(rng, capture.info, tables[side], at), EndMarker(capture.info, side, at)]
            for side, at in stops.items()
        ]
        return feed(rng, capture.info, config, sides)

    windows = run()
    assert list(map(encode, windows)) == list(map(encode, run()))
    assert sum(len(window.gpu) for window in windows) == stops["gpu"]
    assert windows[-1].lost_gpu.get("never_arrived", 0) == len(capture.gpu) - stops["gpu"]
    assert windows[-1].lost_cpu.get("never_arrived", 0) == len(capture.cpu) - stops["cpu"]
