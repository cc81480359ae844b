"""Collectives that ranks do not leave together, exchanges among experts, and late profilers."""

import numpy as np
import pytest

from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.events.capture import CaptureInfo, Source
from kerneltide.events.summary import Collectives
from kerneltide.ranks.skew import Skew, skew_alone
from kerneltide.ranks.stragglers import compare_ranks
from tests.support.random_captures import table

US = 1_000
HOUR_US = 3_600 * 10**6
#: Each rank's start and end in microseconds, and the rank that the others wait for.
ROOTED = {
    "an early root": ("broadcast", [(0, 15), (3000, 3020), (0, 3025), (0, 3030)], 1),
    "a late root": ("broadcast", [(3000, 3015), (0, 3020), (0, 3025), (0, 3030)], 0),
    "a late leaf that nobody waits for": (
        "scatter",
        [(0, 15), (0, 20), (0, 20), (3000, 3010)],
        None,
    ),
    "a root that waits for one leaf": ("reduce", [(0, 3030), (0, 12), (3000, 3020), (0, 14)], 2),
    "leaves that come in turn": ("gather", [(0, 3030), (500, 512), (0, 14), (3000, 3020)], 3),
    "a root with a long transfer": ("gather", [(0, 3000), (0, 12), (0, 13), (0, 14)], None),
    "a root that hands over and leaves": ("broadcast", [(0, 15), (0, 3000), (0, 3000)], None),
}


def rooted_round(case, *, clocks_apart, all_reduces, missing=()):
    name, spans, _ = ROOTED[case]
    ranks = []
    for rank, (start_us, end_us) in enumerate(spans):
        rows = []
        for step in range(6):
            at_us = step * 5_000 + rank * HOUR_US * clocks_apart
            rows.append({"name": name, "start_ns": at_us + start_us, "dur_ns": end_us - start_us})
            if all_reduces:
                # Ranks that were held up come here last, and the others wait for them.
                wait_us = 3_030 - end_us
                rows.append(
                    {
                        "name": "allreduce",
                        "start_ns": at_us + 4_000 - wait_us,
                        "dur_ns": 50 + wait_us,
                    }
                )
        rows = [r | {k: r[k] * US for k in ("start_ns", "dur_ns")} | {"device": 0} for r in rows]
        info = CaptureInfo(source=Source(rank=rank), world_size=len(spans), end_ns=30_000 * US)
        if rank not in missing:
            ranks.append((info, table(Collectives, rows)))
    return compare_ranks(ranks)


def named(found):
    return found.culprit and found.culprit.rank


@pytest.mark.parametrize("case", ROOTED)
def test_a_rooted_collective_blames_the_rank_that_was_waited_for(case):
    assert named(rooted_round(case, clocks_apart=False, all_reduces=False)) == ROOTED[case][2]


@pytest.mark.parametrize("case", [case for case in ROOTED if ROOTED[case][2] is not None])
def test_all_reduces_relate_the_clocks_and_without_them_nobody_else_is_blamed(case):
    late = ROOTED[case][2]
    assert named(rooted_round(case, clocks_apart=True, all_reduces=True)) == late
    alone = named(rooted_round(case, clocks_apart=True, all_reduces=False))
    assert alone == (late if case == "a late root" else None)


@pytest.mark.parametrize("clocks_apart", [False, True])
def test_the_early_root_is_not_blamed_for_a_missing_rank(clocks_apart):
    found = rooted_round("an early root", clocks_apart=clocks_apart, all_reduces=False, missing=[1])
    assert [straggler.wait_caused_ns for straggler in found.stragglers] == [0, 0, 0]


@pytest.mark.parametrize(
    ("path", "rank"),
    [("conclusions/rooted-collective-a.job", 1), ("conclusions/start-skew-a.job", None)],
)
def test_known_answers(shared, path, rank):
    (found,) = analyze_sources([shared / path], Options()).rounds
    assert named(found) == rank


def test_skew_is_the_same_with_and_without_the_other_ranks(shared):
    result = analyze_sources([shared / "conclusions/start-skew-a.job"], Options())
    expected = [Skew(17 * 10**9, 17 * 10**9)] * 3 + [Skew()]
    together = [result.rounds[0].skews.get(c.info.id, Skew()) for c in result.captures]
    alone = [skew_alone(c.summaries[0].collectives) for c in result.captures]
    assert np.array(together) == pytest.approx(np.array(expected), rel=1e-4)
    assert alone == together
