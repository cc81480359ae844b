"""Collectives that ranks do not leave together, exchanges among experts, and late profilers."""

import numpy as np
import pytest

from kerneltide.analysis.pipeline import analyze_captures, analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.events.capture import CaptureInfo, Source
from kerneltide.events.summary import Collectives
from kerneltide.ranks.skew import Skew, skew_alone
from kerneltide.ranks.stragglers import compare_ranks
from tests.support.machine import World
from tests.support.programs import steps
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
    [
        ("conclusions/rooted-collective-a.job", 1),
        ("conclusions/start-skew-a.job", None),
        ("conclusions/expert-parallel-kernels-a.job", 2),
        ("conclusions/merged-ranks-a.json", 1),
        ("more-traces/merged-4-ranks.json.gz", 3),
    ],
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


@pytest.mark.parametrize(
    "kernels",
    [
        (
            "void deep_ep::intranode::dispatch<8, 768>(int4*)",
            "void deep_ep::intranode::combine<8>()",
        ),
        (
            "dpsk::ep::internode_ll::dispatch<true>(void*)",
            "dpsk::ep::internode_ll::combine<7168>()",
        ),
        (
            "void mori::moe::EpDispatchAsyncRecv<bf16>()",
            "void mori::moe::EpCombineAsyncSend<bf16>()",
        ),
    ],
)
def test_exchanges_among_experts_name_the_rank_with_the_most_tokens(kernels):
    def run(extra_us):
        def program(t):
            def step():
                for _ in range(3):
                    # Ranks with attention to do have an all-reduce on the same stream.
                    if t.rank < 2:
                        yield from t.all_reduce(20, 7, among=(0, 1))
                    yield from t.all_reduce(100, 7)
                    yield from t.op("aten::mm", "experts", 500 + extra_us * (t.rank == 2))
                    yield from t.all_reduce(100, 7)
                yield from t.sync_stream()

            yield from steps(t, step)

        return World(jitter=0.03).run(program, 4)

    usual, world = run(0), run(400)
    for host in world.hosts:
        exchanges = [row for row in host.gpu if '"0"' in row.get("collective", "")]
        for index, row in enumerate(exchanges):
            row["name"] = kernels[index % 2]
        for row in host.gpu:
            row.update(collective="", sequence=-1)
    (found,) = analyze_captures([host.capture() for host in world.hosts], Options()).rounds
    assert {t.name: t.count for t in found.transfers} == {
        "dispatch": 12,
        "combine": 12,
        "allreduce": 12,
    }
    truth = 1 - usual.hosts[0].span_ns() / world.hosts[0].span_ns()
    assert (named(found), found.culprit.cost.share) == (2, pytest.approx(truth, rel=0.1))
