"""The finding `memory`, on simulated pulses. tests/fleet/test_real_failures.py has real ones."""

import math
import random
import re

import pytest

from kerneltide.demo.pulses import PulseJob
from tests.support.pulses import Watch, edited

MIB = 2**20


def watched(added_mib, seconds, memory="host", ranks=1, pulse_s=5):
    """`added_mib` is a function of the job's age in seconds. 56 GiB of host memory are free."""
    job, noise = PulseJob("llm", ranks=ranks, step_s=2, pulse_s=pulse_s), random.Random(1)
    field, start_s = f"{memory}_bytes", job.now_ns / 1e9

    def used(own):
        buffers_mib = noise.choice([0, 0, 30, 200]) + noise.random()
        added = added_mib(own.end_ns / 1e9 - start_s) + buffers_mib
        return getattr(own, field) + round(added * MIB)

    watch = Watch().feed(edited(job.run(seconds), [ranks - 1], **{field: used}))
    after_s = [[at - start_s for at in t.values()] for t in (watch.fired_s, watch.critical_s)]
    return watch, *after_s


@pytest.mark.parametrize("memory", ["host", "device"])
@pytest.mark.parametrize("onset_s", [0, 240, 253])
def test_a_steady_leak_is_found_within_five_minutes(memory, onset_s):
    watch, fired_s, _ = watched(lambda s: 10 * max(s - onset_s, 0), onset_s + 400, memory, ranks=2)
    (leak,) = watch.look()
    assert len(fired_s) == 1
    assert fired_s[0] - onset_s <= 285
    assert (leak.ranks, leak.causes[0].name) == ((1,), f"{memory} memory")
    assert re.match(f"The {memory} memory of rank 1 grows by 3[4-6] GiB an hour", leak.text)


def test_it_is_a_notice_until_the_limit_is_three_hours_away():
    _, fired_s, critical_s = watched(lambda s: 4 * s, 4000, pulse_s=10)
    assert len(fired_s) == 1
    assert critical_s == [pytest.approx(56 * 1024 / 4 - 3 * 3600, abs=400)]


def test_it_resolves_when_growth_stops():
    watch, fired_s, critical_s = watched(lambda s: 10 * min(s, 400), 660)
    assert (len(fired_s), critical_s, watch.look()) == (1, [], [])


@pytest.mark.parametrize(
    "added_mib", [lambda s: 500 * (s // 300), lambda s: s + 4 * (s % 170)], ids=["steps", "teeth"]
)
def test_a_leak_in_rare_steps_or_under_a_sawtooth_is_found_later(added_mib):
    assert watched(added_mib, 2700, pulse_s=10)[0].look()


@pytest.mark.parametrize(
    "added_mib",
    [
        lambda s: 0,
        lambda s: 40 * min(s, 120),
        lambda s: 8000 * (1 - math.exp(-s / 100)),
        lambda s: 2000 * (s > 300) + 2000 * (s > 400) + 500 * (s > 1000),
        lambda s: 20 * (s % 150),
        lambda s: s / 100,
    ],
    ids=["flat", "warm-up", "cache", "steps up", "sawtooth", "months away"],
)
def test_other_growth_is_no_finding(added_mib):
    assert watched(added_mib, 2400, pulse_s=10)[1] == []


def test_growth_that_keeps_slowing_is_never_critical():
    assert watched(lambda s: 800 * math.log(1 + s), 2400)[2] == []


def test_a_long_sawtooth_is_a_notice_only_the_first_time():
    _, fired_s, critical_s = watched(lambda s: 10 * (s % 600), 3000, pulse_s=10)
    assert (len(fired_s), critical_s) == (1, [])
