import random

import numpy as np
import pytest

from kerneltide.analysis.pipeline import analyze_captures, analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.demo.faults import Straggler
from kerneltide.demo.job import DemoJob
from kerneltide.events.capture import CaptureInfo, Source
from kerneltide.events.summary import Collectives
from kerneltide.ranks.alignment import Series, agreeing_shifts
from kerneltide.ranks.rounds import group_rounds
from kerneltide.ranks.stragglers import compare_ranks
from tests.support.random_captures import table

MS = 1_000_000
HOUR = 3_600_000 * MS


class Job:
    """Ranks that compute and meet. Each has a clock of its own, hours from the others'."""

    def __init__(self, ranks, jitter=True):
        self.now = [0] * ranks
        self.rows = [[] for _ in range(ranks)]
        self.rng = random.Random(0) if jitter else None
        self.sequence = {}

    def meet(self, work_ms, names="allreduce", group="0", **columns):
        """`work_ms` gives each rank of the group its computation before the collective."""
        extra = self.rng.randrange(MS) if self.rng else 0
        arrivals = {rank: self.now[rank] + ms * MS + extra for rank, ms in work_ms.items()}
        self.sequence[group] = self.sequence.get(group, 99) + 1
        for rank, arrival in arrivals.items():
            self.now[rank] = max(arrivals.values()) + MS
            self.rows[rank].append(
                {
                    "start_ns": arrival + rank * HOUR,
                    "dur_ns": self.now[rank] - arrival,
                    "device": 0,
                    "name": names if isinstance(names, str) else names[rank],
                    "group": group,
                    "sequence": self.sequence[group],
                    **{k: v[rank] if isinstance(v, dict) else v for k, v in columns.items()},
                }
            )

    def compare(self, kept=None, **overridden):
        ranks = []
        for rank, cut in (kept or dict.fromkeys(range(len(self.rows)), slice(None))).items():
            info = CaptureInfo(
                source=Source(rank=rank), world_size=len(self.rows), end_ns=max(self.now)
            )
            ranks.append((info, table(Collectives, [r | overridden for r in self.rows[rank][cut]])))
        return compare_ranks(ranks)


def slow_rank_two(jitter=True):
    job = Job(4, jitter)
    for _ in range(10):
        job.meet({0: 5, 1: 5, 2: 8, 3: 5}, size_bytes=10**7, group_size=4)
    return job


def test_transfer_and_wait_are_split_without_the_clocks():
    found = slow_rank_two().compare()
    worst, (transfer,) = found.culprit, found.transfers
    assert (worst.rank, worst.collectives_last) == (2, 10)
    assert (worst.wait_caused_ns, worst.first_wait_ns, worst.delay_ns) == (90 * MS, 9 * MS, 27 * MS)
    assert (transfer.transfer_ns, transfer.wait_ns) == (10 * MS, 90 * MS)
    assert (transfer.size_bytes, transfer.bus_bytes) == (10**8, 15 * 10**7)


@pytest.mark.parametrize("overridden", [{}, {"sequence": -1}, {"sequence": -1, "group": ""}])
def test_captures_that_start_at_different_collectives_with_a_rank_missing(overridden):
    found = slow_rank_two().compare({0: slice(0, 8), 2: slice(2, 10), 3: slice(1, 9)}, **overridden)
    assert (found.ranks, found.matched, found.unmatched) == ((0, 2, 3), 8, 2)
    assert (found.culprit.rank, found.culprit.collectives_last) == (2, 7)
    assert found.culprit.wait_caused_ns == (6 * 6 + 3) * MS


def test_an_ambiguous_match_stays_unmatched():
    found = slow_rank_two(jitter=False).compare({0: slice(0, 10), 2: slice(3, 8)}, sequence=-1)
    assert (found.matched, found.unmatched, found.stragglers) == (0, 15, ())


def test_a_late_start_is_shown_but_names_nobody():
    job = Job(3)
    job.meet({0: 1, 1: 500, 2: 1})
    for _ in range(5):
        job.meet({0: 5, 1: 5, 2: 5})
    found = job.compare()
    assert (found.stragglers[0].rank, found.stragglers[0].first_wait_ns) == (1, 998 * MS)
    assert found.culprit is None


def two_pairs(first_pair_ms):
    job = Job(4, jitter=False)
    for _ in range(6):
        job.meet({0: 5, 1: 5}, group="1")
        job.meet({2: 5, 3: 9}, group="2")
        job.meet({0: first_pair_ms, 1: first_pair_ms, 2: 2, 3: 2}, "allgather")
    return job.compare()


def test_a_rank_costs_nothing_if_another_group_takes_as_long():
    found = two_pairs(first_pair_ms=6)
    assert (found.stragglers[0].rank, found.stragglers[0].wait_caused_ns) == (3, 24 * MS)
    assert (found.stragglers[0].lost_ns, found.culprit) == (0, None)


def test_several_process_groups():
    found = two_pairs(first_pair_ms=2)
    assert (found.matched, found.unmatched, found.culprit.rank) == (18, 0, 3)
    assert (found.culprit.lost_ns, found.culprit.stretch_ns) == (5 * 4 * MS, 5 * 13 * MS)
    assert {(t.group, t.name) for t in found.transfers} == {
        ("0", "allgather"),
        ("1", "allreduce"),
        ("2", "allreduce"),
    }


@pytest.mark.parametrize("peers_known", [True, False])
def test_a_pipeline_bubble_is_no_straggler(peers_known):
    job = Job(3)
    for _ in range(6):
        for a, b in [(0, 1), (1, 2), (2, 1), (1, 0)]:
            peer = {a: b, b: a} if peers_known else -1
            job.meet({a: 10, b: 0}, {a: "send", b: "recv"}, peer=peer, members="[0, 1, 2]")
        job.meet({0: 10, 1: 0, 2: 0}, members="[0, 1, 2]")
    found = job.compare()
    assert found.matched == (30 if peers_known else 6)
    assert found.bubble_ns > 100 * MS
    assert (found.culprit, found.stragglers) == (None, ())


def test_rounds_go_by_id_then_by_order_then_by_time():
    def infos(*captures):
        return [
            CaptureInfo(
                source=Source(rank=rank), start_ns=at, end_ns=at + 5, cpu_events=1, round_id=id_
            )
            for rank, at, id_ in captures
        ]

    assert group_rounds(infos((0, 0, "a"), (0, 9, "b"), (1, 8, "b"), (1, 50, "a"))) == [
        [0, 3],
        [1, 2],
    ]
    assert group_rounds(infos((0, 0, ""), (0, 9, ""), (1, 70, ""), (1, 90, ""))) == [[0, 2], [1, 3]]
    assert group_rounds(infos((0, 0, ""), (0, 20, ""), (1, 22, ""))) == [[1, 2]]
    assert group_rounds(infos((0, 0, ""), (1, 0, "")), ["run-a", "run-b"]) == []


def test_the_demos_slow_rank_is_named_and_a_healthy_job_names_none():
    def culprit(*faults):
        return analyze_captures(DemoJob(faults=faults).round(0), Options()).rounds[0].culprit

    assert culprit() is None
    assert culprit(Straggler(ranks=(2,))).rank == 2


def test_dlrm(shared):
    (found,) = analyze_sources([shared / "traces/jobs/dlrm"], Options()).rounds
    worst = found.stragglers[0]
    assert (found.matched, found.unmatched) == (8, 0)
    assert (worst.rank, worst.collectives_last) == (7, 5)
    assert worst.first_wait_ns > worst.wait_caused_ns / 2


def test_agreeing_shifts_equal_a_plain_comparison():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        ours, theirs = (rng.integers(2, size=rng.integers(1, 9)) for _ in range(2))
        shifts = range(1 - len(theirs), len(ours))
        expected = [
            shift
            for shift in shifts
            if all(ours[i] == kind for i, kind in enumerate(theirs, shift) if 0 <= i < len(ours))
        ]
        series = (Series(kind, kind, kind) for kind in (ours, theirs))
        assert agreeing_shifts(*series, shifts) == expected, seed
