"""The replay on real traces."""

import msgspec
import numpy as np
import pytest

from kerneltide.events.graph import EdgeKind, Flag
from kerneltide.events.window import DeviceSpan
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.readers.files import read_file
from kerneltide.simulator.job import run_job
from kerneltide.simulator.run import run_window, simulate_window
from kerneltide.simulator.what_if import WhatIf
from tests.support import simulation_checks as checks


@pytest.fixture(scope="module")
def runs(shared):
    return [(name, w, *run_window(w)) for name, w in checks.judged_windows(shared / "traces")]


def named(runs, part):
    return [run[1:] for run in runs if part in run[0]]


def test_replay_error(runs):
    errors = {(n, r.device): checks.replay_error(r) for n, *_, s in runs for r in s.replays}
    assert len(errors) >= 26
    assert np.mean(list(errors.values())) <= 0.01
    assert not {key: error for key, error in errors.items() if error > 0.03}


def test_step_error(runs):
    errors = np.concatenate([checks.step_errors(simulation) for *_, simulation in runs])
    assert len(errors) >= 30
    assert errors.mean() <= 0.01
    assert errors.max() <= 0.03


def test_few_nodes_are_anchored(runs):
    shares = {n: checks.anchored_share(r) for n, *_, s in runs for r in s.replays}
    assert not {name: share for name, share in shares.items() if share > 0.02}


def test_everything_adds_up(runs):
    for _, *run in runs:
        checks.check_sums(*run)


def test_a_machine_twice_as_fast_takes_about_half_the_time(runs):
    """A replay that leaned on recorded start times would stay as long as it was."""
    faster = WhatIf.parse([".=0.5"], host=["0.5"])
    for name, window, *_ in runs:
        for replay in simulate_window(window, faster).replays:
            assert 0.48 < replay.simulated_ns / replay.baseline_ns < 0.55, name


@pytest.mark.parametrize(("skew_us", "drift"), [(300, 0), (-20_000, 0), (0, 3e-4), (40, -3e-4)])
def test_a_gpu_clock_that_is_off_changes_little(runs, skew_us, drift):
    faster = WhatIf.parse([".=0.5"], host=["0.5"])
    for trace in ("alexnet", "owlv2", "mi300-bert", "dlrm/rank1", "vllm-decode"):
        ((window, *_),) = named(runs, trace)
        gpu = window.gpu
        start_ns, end_ns = (
            ns + 1000 * skew_us + ((ns - window.t0_ns) * drift).astype(np.int64)
            for ns in (gpu.start_ns, gpu.end_ns)
        )
        moved = msgspec.structs.replace(
            window,
            t0_ns=window.t0_ns + min(1000 * skew_us, 0),
            gpu=gpu.replace(start_ns=start_ns, dur_ns=end_ns - start_ns),
            spans=(DeviceSpan(window.spans[0].device, int(start_ns[0]), int(end_ns.max())),),
        )
        (replay,) = simulate_window(moved, faster).replays
        assert checks.replay_error(replay) <= 0.01, trace
        assert 0.48 < replay.simulated_ns / replay.baseline_ns < 0.55, trace


def test_the_data_loader_leads_the_idle_causes(runs):
    ((_, _, simulation),) = named(runs, "owlv2")
    idle = simulation.idle
    assert idle.strings[idle.cause[0]] == "host"
    assert "DataLoader" in idle.strings[idle.annotation[0]]
    assert idle.count[0] == 4
    name, total_ns = checks.totals(idle, idle.annotation).most_common(1)[0]
    assert "DataLoader" in name
    assert total_ns / idle.total_ns.sum() == pytest.approx(0.96, abs=0.01)


@pytest.mark.parametrize(
    ("trace", "kind", "inferred"),
    [
        ("alexnet", EdgeKind.STREAM_WAIT, False),
        ("alexnet", EdgeKind.STREAM_SYNC, False),
        ("alexnet", EdgeKind.DEVICE_SYNC, False),
        ("nccl", EdgeKind.STREAM_WAIT, True),
        ("nccl", EdgeKind.EVENT_SYNC, True),
        ("nccl", EdgeKind.HAND_OFF, True),
        ("mi300-bert", EdgeKind.BLOCKING_COPY, False),
        ("owlv2", EdgeKind.BLOCKING_COPY, True),
        ("ns-resolution", EdgeKind.LAUNCH_QUEUE, True),
        ("vllm-decode", EdgeKind.GRAPH_LAUNCH, False),
        ("diff/control", EdgeKind.CONTENTION, True),
    ],
)
def test_edge_kinds_are_found(runs, trace, kind, inferred):
    edges = named(runs, trace)[0][1].edges
    assert ((edges.kind == kind) & ((edges.flags & Flag.INFERRED > 0) == inferred)).any()


def test_a_queue_that_never_filled_has_no_edges(runs):
    ((_, graph, _),) = named(runs, "owlv2")
    assert EdgeKind.LAUNCH_QUEUE not in graph.edges.kind


def test_work_from_before_the_capture_needs_one_anchor(runs):
    ((_, _, simulation),) = named(runs, "h100-qwen")
    (replay,) = simulation.replays
    assert replay.anchored == replay.anchored_by_cause["before_capture"] == 1


@pytest.mark.parametrize(
    ("trace", "window_ms"),
    [
        ("jobs/dlrm/rank1", 1),
        ("kineto/h100-qwen", 1),
        ("kineto/vllm-decode", 1),
        ("kineto/alexnet", 100),
        ("jobs/diff/test", 20),
    ],
)
def test_small_windows_add_up(shared, trace, window_ms):
    (capture,) = read_file(shared / "traces" / f"{trace}.json.gz").captures
    measured_ns = simulated_ns = 0
    for window in link(capture, LinkerConfig(window_ns=window_ms * 1_000_000)):
        graph, simulation = run_window(window)
        checks.check_sums(window, graph, simulation)
        measured_ns += sum(replay.measured_ns for replay in simulation.replays)
        simulated_ns += sum(replay.simulated_ns for replay in simulation.replays)
    assert measured_ns == capture.gpu.end_ns.max() - capture.gpu.start_ns[0]
    assert simulated_ns == pytest.approx(measured_ns, rel=0.03)


def test_a_real_job_replays_as_one(runs):
    ranks = [[window] for window, *_ in named(runs, "jobs/dlrm")]
    for [window], [(graph, simulation)] in zip(ranks, run_job(ranks), strict=True):
        checks.check_sums(window, graph, simulation)
        assert checks.replay_error(simulation.replays[0]) <= 0.01
    # Alone, a rank would halve its waiting too. Together, only the transfers shrink.
    question = WhatIf.parse(comm=["0.5"])
    alone = simulate_window(ranks[1][0], question).replays[0]
    together = run_job(ranks, question)[1][0][1].replays[0]
    assert alone.simulated_ns < 0.85 * alone.baseline_ns
    assert 0.9 * together.baseline_ns < together.simulated_ns < together.baseline_ns
