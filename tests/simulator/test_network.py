"""The array steps of the simulation, each against the plain loop that it replaces."""

import random

import numpy as np
import pytest

from kerneltide.columns import scans
from kerneltide.linker.capture import link
from kerneltide.simulator.lanes.streams import Streams
from kerneltide.simulator.lanes.threads import Threads
from kerneltide.simulator.network import Network, Shape, Timing
from tests.support.machine import World
from tests.support.programs import overlapped_comm
from tests.support.random_captures import random_capture


def ints(values):
    return np.array(list(values), np.int64)


def random_network(seed):
    rng = random.Random(seed)
    lengths = [rng.randint(1, 15) for _ in range(rng.randint(1, 5))]
    points, firsts = sum(lengths), np.cumsum([0, *lengths[:-1]])
    ranks = rng.sample(range(points), points)
    order = ints(r for f, n in zip(firsts, lengths, strict=True) for r in sorted(ranks[f : f + n]))
    pairs = [(rng.randrange(points), rng.randrange(points)) for _ in range(rng.randrange(40))]
    pairs = [pair for pair in pairs if order[pair[0]] < order[pair[1]]]
    source, target = ints(s for s, _ in pairs), ints(t for _, t in pairs)
    held = ints([*(f for f in firsts if f not in target), *rng.choices(range(points), k=2)])
    held_ns = ints(rng.randrange(300) for _ in held)
    timing = Timing(
        ints(rng.randrange(40) for _ in range(points)), ints(rng.randint(-5, 30) for _ in pairs)
    )
    return Shape(points, firsts, source, target, held, held_ns, target), order, timing


def plain_times(shape, order, timing):
    times = [None] * shape.points
    for point in np.argsort(order):
        options = [ns for held, ns in zip(shape.held, shape.held_ns, strict=True) if held == point]
        if point not in shape.lane_firsts:
            options.append(times[point - 1] + timing.step_ns[point])
        for source, target, delay in zip(shape.source, shape.target, timing.delay_ns, strict=True):
            if target == point:
                options.append(times[source] + delay)
        times[point] = max(options)
    return ints(times)


@pytest.mark.parametrize("ordered", [True, False], ids=["order given", "order searched for"])
def test_times_equal_a_plain_longest_path(ordered):
    for seed in range(300):
        shape, order, timing = random_network(seed)
        solution = Network(shape, order if ordered else None).solve(timing)
        times = plain_times(shape, order, timing)
        assert solution.time_ns.tolist() == times.tolist(), seed
        edges = solution.deciding
        offered = times[shape.source[edges]] + timing.delay_ns[edges]
        free = ~np.isin(shape.target[edges], shape.held)
        assert (offered == times[shape.target[edges]])[free].all(), seed


def test_halving_equals_solving_again():
    for seed in range(100):
        shape, order, timing = random_network(seed)
        label = np.random.default_rng(seed).integers(-1, 3, shape.points)
        lasts = np.append(shape.lane_firsts[1:], shape.points) - 1
        found = Network(shape, order).times_if_halved(timing, label, 3, lasts)
        for chosen in range(3):
            steps = timing.step_ns - (label == chosen) * (timing.step_ns // 2)
            expected = plain_times(shape, order, Timing(steps, timing.delay_ns))[lasts]
            assert found[chosen].tolist() == expected.tolist(), seed


def test_a_cycle_through_two_joins_is_broken():
    # Two lanes pass the joins 8 and 9 in opposite orders, as a wrong match would have it.
    source, target = ints([0, 6, 2, 4, 8, 8, 9, 9]), ints([8, 8, 9, 9, 1, 7, 3, 5])
    shape = Shape(10, ints([0, 4, 8, 9]), source, target, ints([0, 4]), ints([0, 0]), target)
    times = Network(shape, None).solve(Timing(np.full(10, 10), np.zeros(8, np.int64))).time_ns
    assert times.min() == 0
    assert 30 <= times.max() <= 60


def test_scans_equal_plain_loops():
    rng = np.random.default_rng(0)
    for size, top in ((0, 1), (7, 5), (400, 50), (400, 10**12)):
        keys = rng.integers(0, top, size)
        distinct, place = scans.groups(keys)
        assert distinct.tolist() == sorted(set(keys.tolist()))
        assert (distinct[place] == keys).all()
        firsts = np.arange(0, size, 5)
        expected = [max(keys[i - i % 5 : i + 1]) for i in range(size)]
        assert scans.running_max(keys, firsts).tolist() == expected
    rows, owner = scans.expand_ranges(ints([5, 9, 2]), ints([7, 9, 5]))
    assert (rows.tolist(), owner.tolist()) == ([5, 6, 2, 3, 4], [0, 0, 2, 2, 2])
    assert scans.sum_by(ints([1, 1]), ints([2**60, 1]), 2).tolist() == [0, 2**60 + 1]


def test_spreading_equals_a_plain_loop():
    firsts, values = [0, 0, 3, 4, 9], ints([5, 6, 7, 8, 9])
    for size in (9, 12):
        expected = [values[sum(first <= row for first in firsts) - 1] for row in range(size)]
        assert scans.spread(values, ints(firsts), size).tolist() == expected


def test_covered_rows_equal_a_union_of_ranges():
    for seed in range(50):
        rng = np.random.default_rng(seed)
        firsts = rng.integers(0, 60, seed % 8)
        stops = firsts + rng.integers(0, 20, len(firsts))
        expected = set().union(*map(range, firsts, stops))
        assert scans.covered_rows(firsts, stops).tolist() == sorted(expected)


def test_each_step_belongs_to_the_innermost_open_row():
    (window,) = link(World().run(overlapped_comm).hosts[0].capture())
    threads, host = Threads(window), window.host
    thread = host.thread[threads.row_of(np.arange(threads.points))]
    steps = [p for p in range(1, threads.points) if threads.time_ns[p] > threads.time_ns[p - 1]]
    for point in (p for p in steps if thread[p] == thread[p - 1]):
        around = (threads.start_ns <= threads.time_ns[point - 1]) & (host.thread == thread[point])
        rows = np.flatnonzero(around & (threads.end_ns >= threads.time_ns[point]))
        assert threads.owner[point] == rows.max(initial=-1)


def test_last_ended_equals_a_plain_search():
    for seed in range(20):
        (window,) = link(random_capture(seed))
        streams = Streams(window, 0)
        for lane, first in enumerate(streams.lane_firsts):
            times = np.arange(-1000, 500_000, 7000)
            ends = streams.end_ns[streams.lane == lane]
            expected = [first - 1 + (ends <= time).sum() for time in times]
            assert streams.last_ended(np.full(len(times), lane), times).tolist() == expected
