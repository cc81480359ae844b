"""The ranks of a large job take turns."""

import random
from collections import defaultdict
from contextlib import closing

import pytest

from kerneltide.agent.job.rotation import block_size, next_turn
from kerneltide.events.control import FollowUp
from kerneltide.wire.codec import encode
from tests.agent.helpers import JOBS, reports, step_numbers, traces
from tests.support.processes import run
from tests.support.waiting import wait_until


@pytest.mark.parametrize("seed", range(40))
def test_every_rank_has_its_turn_within_the_hour_though_gaps_vary(seed):
    chance = random.Random(seed)
    ranks, block = chance.choice([33, 50, 64, 1_000, 2_048]), chance.choice([8, 12, 16])
    usual_s, turn, now_s, captures = chance.choice([60, 150, 360, 700]), None, 0, 0
    last_s = [0] * ranks
    while now_s < 4 * 3_600:
        now_s += (gap_s := usual_s * chance.uniform(0.8, 1.25))
        turn = next_turn(turn, ranks, block, gap_s, 2_400)
        for rank in (rank for rank in range(ranks) if turn.includes(rank, ranks)):
            last_s[rank], captures = now_s, captures + 1
        assert last_s[0] == now_s and min(last_s) > now_s - 3_600
    assert captures / (now_s / usual_s) < 1 + block + 1.5 * ranks * usual_s / 2_400


@pytest.mark.parametrize(
    ("ranks", "gap_s", "cycle_s"), [(32, 60, 2_400), (64, 1_300, 2_400), (64, 60, 0)]
)
def test_small_jobs_and_rare_rounds_take_all_ranks(ranks, gap_s, cycle_s):
    assert next_turn(None, ranks, 8, gap_s, cycle_s) is None


@pytest.mark.parametrize(
    ("groups", "block"),
    [
        ([range(1_440)], 8),
        ([range(4), range(0, 1_440, 4)], 8),
        ([range(6, 12)], 12),
        ([range(8), range(72, 144), range(720)], 72),
    ],
)
def test_a_group_of_neighbours_is_never_split(groups, block):
    assert block_size(groups, 1_440) == block


def test_real_ranks_take_turns_and_a_suspect_stays(torch_python, location, log, spool, tmp_path):
    with closing(log.producer()) as producer:
        producer.send("control", encode(FollowUp(workload="w", ranks=(7,), ttl_ms=600_000)))
        producer.flush()
    env = torch_python.env | {"KERNELTIDE_DATA": location.data, "KERNELTIDE_SPOOL": spool}
    done = run([torch_python, JOBS / "rotating.py"], env=env, cwd=tmp_path, timeout=280)
    assert done.returncode == 0 and "could not" not in done.stderr, done.stderr
    wait_until(lambda: not [*spool.glob("*/inbox/*.entry"), *spool.glob("*/queue/*.spool")], 120)
    rounds = defaultdict(dict)
    for info, cpu in traces(location):
        assert info.turn_ms > 0
        rounds[info.round_id][info.source.rank] = step_numbers(cpu)
    assert len(rounds) >= 4 and set().union(*rounds.values()) == set(range(8))
    for steps in list(rounds.values())[1:-1]:
        assert {0, 6, 7} <= steps.keys() and len(steps) < 8
        assert (2 in steps, 4 in steps) == (3 in steps, 5 in steps)
        assert all(own == steps[0] for own in steps.values())

    # A rank that sits a round out is slowed by it too, so those steps are no normal ones.
    profiled = defaultdict(set)
    for own in reports(location):
        if times := own.step_times:
            numbered = enumerate(times.profiled, times.first_step)
            profiled[own.source.rank] |= {number for number, is_so in numbered if is_so}
    assert all(set(steps[0]) <= profiled[3] for steps in rounds.values())
