"""The replay's rules on made-up captures, and its behaviour on odd ones."""

import random

import numpy as np
import pytest

from kerneltide.base.errors import InputError
from kerneltide.events.capture import seal
from kerneltide.events.graph import EdgeKind, Flag, NodeKind
from kerneltide.events.raw import CpuKind
from kerneltide.linker.capture import link
from kerneltide.linker.config import LONGEST_NS, LinkerConfig
from kerneltide.simulator.job import run_job
from kerneltide.simulator.run import run_window, simulate_window
from kerneltide.simulator.what_if import WhatIf
from kerneltide.wire.codec import decode, encode
from tests.support import programs
from tests.support.machine import Change, World
from tests.support.random_captures import BASE_NS, capture_of, random_capture, rows_of
from tests.support.simulation_checks import check_sums, replay_error, totals

US = 1000


def span(name, start_us, dur_us, **more):
    return {"name": name, "start_ns": BASE_NS + start_us * US, "dur_ns": dur_us * US, **more}


def call(name, start_us, dur_us, correlation, thread="main"):
    return span(name, start_us, dur_us, kind=CpuKind.API, correlation=correlation, thread=thread)


def queued(starts_us, dur_us=100, **more):
    """Kernels that are all launched in the first moments."""
    cpu = [call("cudaLaunchKernel", 6 * i, 5, i + 1) for i in range(len(starts_us))]
    gpu = [span("k", at, dur_us, correlation=i + 1, **more) for i, at in enumerate(starts_us)]
    return cpu, gpu


def checked(capture, what_if=None):
    (window,) = link(capture, LinkerConfig(window_ns=LONGEST_NS))
    graph, simulation = run_window(window, what_if)
    check_sums(window, graph, simulation)
    return graph, simulation


def recorded(program, **options):
    return World().run(program).hosts[0].capture(**options)


def test_a_start_follows_from_its_kind_of_latency_and_not_from_its_own():
    gaps_us = [1, 9, 1, 9, 1, 9, 5]
    graph, _ = checked(capture_of(*queued(10 + np.cumsum([0, *gaps_us]) + 100 * np.arange(8))))
    nodes = graph.nodes
    assert set(np.diff(nodes.simulated_start_ns[nodes.on_gpu]).tolist()) == {105 * US}


def test_a_long_wait_without_a_cause_is_anchored_and_shown():
    capture = capture_of(*queued([10, 111, 212, 5313, 5414, 5515]))
    graph, simulation = checked(capture)
    (replay,) = simulation.replays
    assert replay.anchored_by_cause == {"before_capture": 0, "other_window": 0, "unexplained": 1}
    assert replay.simulated_ns == replay.measured_ns
    assert replay.critical_path_ns["unexplained"] == 5000 * US
    assert replay.critical_path_ns["computation"] == 600 * US
    assert totals(simulation.idle, simulation.idle.cause)["unexplained"] == 5001 * US
    assert graph.nodes.row[graph.nodes.flags & Flag.ANCHORED > 0].tolist() == [3]
    # Only the three kernels after the anchor can save anything.
    assert simulation.savings.saved_ns.tolist() == [150 * US]


def test_a_hiccup_is_replay_error_and_no_anchor():
    starts_us = 10 + 10_001 * np.arange(20) + 80 * (np.arange(20) >= 10)
    (replay,) = checked(capture_of(*queued(starts_us, 10_000)))[1].replays
    assert (replay.anchored, replay.measured_ns - replay.simulated_ns) == (0, 80 * US)


def test_regular_pauses_do_not_pass_for_a_latency():
    (replay,) = checked(capture_of(*queued(10 + 1100 * np.arange(20))))[1].replays
    assert replay.anchored == 19
    assert replay.critical_path_ns["unexplained"] > 0.89 * replay.simulated_ns


def test_a_missing_wait_between_streams_is_inferred():
    cpu, gpu = queued([10, 1012], 1000)
    gpu[1]["stream"] = 1
    graph, simulation = checked(capture_of(cpu, gpu), WhatIf.parse(["k=0.5"]))
    (replay,) = simulation.replays
    assert (replay.anchored, replay.inferred_edges, replay.simulated_ns) == (0, 1, 1002 * US)
    assert totals(simulation.idle, simulation.idle.cause) == {"stream_wait": 2 * US}
    flags = graph.edges.flags[graph.edges.kind == EdgeKind.STREAM_WAIT]
    assert flags.tolist() == [Flag.INFERRED | Flag.CRITICAL]


def test_a_sync_that_waited_for_nothing_recorded_is_anchored():
    cpu = [call("cudaLaunchKernel", 0, 5, 1), call("cudaDeviceSynchronize", 200, 9000, 2)]
    cpu.append(call("cudaLaunchKernel", 9210, 5, 3))
    gpu = [span("k", 10, 100, correlation=1), span("k", 9220, 100, correlation=3)]
    _, simulation = checked(capture_of(cpu, gpu))
    assert simulation.replays[0].anchored == 1
    assert simulation.replays[0].critical_path_ns["unexplained"] == pytest.approx(9e6, rel=0.001)
    assert simulation.idle.strings[simulation.idle.cause[0]] == "sync"


def test_idle_time_is_blamed_on_the_thread_that_was_working():
    def backward(thread):
        with thread.span("SlowBackward"):
            yield from thread.op("aten::mm", "gemm", 20)
            yield from thread.think(5000)

    def program(thread):
        for _ in range(3):
            yield from programs.layers(thread, 2, gemm=20)
            yield from thread.hand_off("autograd", backward)
        yield from programs.layers(thread, 2, gemm=20)

    idle = checked(recorded(program))[1].idle
    assert (idle.strings[idle.op[0]], idle.count[0]) == ("SlowBackward", 3)
    assert idle.total_ns[0] > 0.9 * idle.total_ns.sum()


def test_summing_in_batches_changes_nothing(monkeypatch):
    (window,) = link(recorded(programs.overlapped_comm))
    question = WhatIf.parse(host=["8"])
    whole = simulate_window(window, question)
    monkeypatch.setattr("kerneltide.simulator.results.idle._BATCH_GAPS", 7)
    monkeypatch.setattr("kerneltide.simulator.results.critical_path._STRETCH_POINTS", 7)
    assert simulate_window(window, question) == whole


def test_the_graph_shows_the_changed_run():
    graph, _ = checked(recorded(programs.synchronising), WhatIf.parse(["gemm=0.3"], host=["2"]))
    changed = World(Change(kernels={"gemm": 0.3}, host=2)).run(programs.synchronising)
    capture, nodes = changed.hosts[0].capture(), graph.nodes
    for side, rows in ((capture.gpu, nodes.on_gpu), (capture.cpu, ~nodes.on_gpu)):
        assert abs(nodes.simulated_start_ns[rows] - side.start_ns).max() < 20 * US
        assert abs(nodes.simulated_dur_ns[rows] - side.dur_ns).max() < 20 * US
    assert set(nodes.kind.tolist()) == set(NodeKind) - {NodeKind.COMM}


def test_steps_and_operators():
    _, simulation = checked(recorded(programs.gpu_bound), WhatIf.parse(["gemm=2"]))
    steps, edges = simulation.steps, simulation.edges
    assert steps.number.tolist() == [0, 1, 2, 3]
    assert steps.simulated_ns - steps.baseline_ns == pytest.approx([25 * 120 * US] * 4, rel=0.01)
    assert totals(simulation.path, simulation.path.op)["aten::mm"] == pytest.approx(24e6, rel=0.01)
    assert rows_of(edges) == [
        {"source": a, "target": b, "kind": "stream", "count": count, "total_ns": count * us * US}
        for a, b, count, us in [
            ("aten::layer_norm", "aten::mm", 99, 120),
            ("aten::mm", "aten::layer_norm", 100, 20),
        ]
    ]


def test_work_queued_before_the_capture_can_be_sped_up():
    _, simulation = checked(recorded(programs.gpu_bound, since_us=4000), WhatIf.parse(["gemm=0.8"]))
    (replay,) = simulation.replays
    assert replay.anchored == replay.anchored_by_cause["before_capture"] == 1
    assert replay.simulated_ns / replay.baseline_ns == pytest.approx(119 / 143, rel=0.01)


def test_a_cause_in_another_window_is_an_anchor():
    windows = list(link(recorded(programs.gpu_bound), LinkerConfig(window_ns=1000 * US)))
    cpu, gpu = queued([10, 3000])
    windows += link(capture_of(cpu, gpu), LinkerConfig(window_ns=1000 * US))
    causes = [replay.anchored_by_cause for w in windows for replay in simulate_window(w).replays]
    assert causes[-1]["other_window"] == 1
    assert not any(cause["unexplained"] for cause in causes)


@pytest.mark.parametrize("drift", [-4e-4, 4e-4])
def test_a_drifting_gpu_clock_needs_no_anchors(drift):
    def program(thread):
        yield from programs.steps(thread, lambda: programs.data_loader(thread), 1)
        for _ in range(100):
            yield from programs.layers(thread, 3, gemm=2000, think=400)
            yield from thread.sync_stream()

    capture = recorded(program, gpu_drift=drift)
    (replay,) = checked(capture, WhatIf.parse(["gemm=0.5"]))[1].replays
    changed = World(Change(kernels={"gemm": 0.5})).run(program).hosts[0]
    assert replay.anchored == 0
    assert replay.simulated_ns == pytest.approx(changed.span_ns(), rel=0.002)


def test_events_that_overlap_on_one_stream_are_not_put_in_line():
    (replay,) = checked(capture_of(*queued(10 + 60 * np.arange(30))))[1].replays
    assert (replay.simulated_ns, replay.anchored) == (replay.measured_ns, 0)


def test_a_gap_of_days():
    day_us = 86_400_000_000
    cpu = [call("cudaLaunchKernel", i * day_us, 5, i + 1) for i in range(4)]
    gpu = [span("k", i * day_us + 9, 1, correlation=i + 1) for i in range(4)]
    (replay,) = checked(capture_of(cpu, gpu), WhatIf.parse(host=["2"]))[1].replays
    assert replay.baseline_ns == replay.measured_ns
    assert replay.simulated_ns == 6 * day_us * US + US
    with pytest.raises(InputError, match="too long"):
        checked(capture_of(cpu, gpu), WhatIf.parse(host=["1000", ".*=1000", "1000"]))


def test_one_launch_with_very_many_kernels():
    one = capture_of([call("cudaGraphLaunch", 0, 50, 1)], [span("k", 60, 2, correlation=1)])
    count = 200_000
    gpu = one.gpu.take(np.zeros(count, np.int64))
    gpu = gpu.replace(start_ns=gpu.start_ns + np.arange(count) * 2500)
    graph, simulation = checked(seal(one.info, one.cpu, gpu))
    assert replay_error(simulation.replays[0]) == 0
    assert simulation.savings.saved_ns.tolist() == [count * US]
    assert (graph.edges.kind == EdgeKind.GRAPH_LAUNCH).sum() == 1


def test_windows_with_nothing_to_replay():
    cpu, gpu = queued([10, 111])
    for capture, nodes in [
        (capture_of(), 0),
        (capture_of(cpu), 2),
        (capture_of(cpu, gpu, timed=False), 4),
    ]:
        (window,) = link(capture)
        graph, simulation = run_window(window, WhatIf.parse(["k=2"], host=["2"]))
        assert (len(graph.nodes), simulation.replays) == (nodes, ())
        assert not graph.nodes.shift_ns.any()
        assert run_job([[window], []]) == [[run_window(window)], []]


CALLS = ["LaunchKernel", "GraphLaunch", "MemcpyAsync", "Memcpy", "Free", "EventRecord"]
CALLS += ["StreamWaitEvent", "StreamSynchronize", "EventSynchronize", "DeviceSynchronize"]


def nonsense(seed):
    """A capture whose calls, records and times agree with nothing."""
    rng = random.Random(seed)
    capture = random_capture(seed, span_us=rng.choice([40, 400, 4000]))
    cpu, gpu, stretch = rows_of(capture.cpu), rows_of(capture.gpu), rng.choice([1, 1, 30])
    for row in cpu + gpu:
        row["start_ns"] = BASE_NS + (row["start_ns"] - BASE_NS) * stretch
        row["dur_ns"] *= stretch
    for row in (row for row in cpu if row["kind"] == CpuKind.API):
        row["name"] = "cuda" + rng.choice(CALLS)
        if rng.random() < 0.5:
            row |= {key: rng.randint(-1, 3) for key in ("device", "stream", "wait_stream")}
            row["wait_correlation"] = rng.randint(-1, 30)
    return capture_of(cpu, gpu, rank=seed % 2), stretch * rng.choice([700, 10**6]) * US


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_nonsense_still_adds_up(first_seed):
    question = WhatIf.parse(["gemm=0", "relu=7"], ["op1=0.5"], ["note=3", "0.5"], ["2"])
    for seed in range(first_seed, first_seed + 50):
        capture, window_ns = nonsense(seed)
        windows = list(link(capture, LinkerConfig(window_ns=window_ns)))
        for window in windows:
            check_sums(window, *run_window(window, question if seed % 2 else None))
        if seed % 5 == 0:
            for results in run_job([windows, windows], question):
                for window, result in zip(windows, results, strict=True):
                    check_sums(window, *result)


def test_results_survive_the_wire_and_are_the_same_every_time():
    (window,) = link(recorded(programs.overlapped_comm))
    graph, simulation = run_window(window)
    again, same = run_window(decode(encode(window)))
    assert encode(again) == encode(graph)
    assert decode(encode(graph)) == graph
    assert same == simulation == simulate_window(window)


@pytest.mark.parametrize(
    "text", ["gemm", "=2", "gemm=", "gemm=fast", "gemm=-1", "gemm=nan", "gemm=inf", "(=2", "a=1e9"]
)
def test_a_bad_rule_is_refused_by_name(text):
    with pytest.raises(InputError) as refused:
        WhatIf.parse([text])
    assert f"--scale {text!r}" in str(refused.value)


def test_a_pattern_may_hold_an_equals_sign():
    (rule,) = WhatIf.parse(["(?=gemm)g=0.5"]).rules
    assert (rule.pattern.pattern, rule.factor) == ("(?=gemm)g", 0.5)


def test_rules_that_match_nothing_are_named():
    question = WhatIf.parse(["gemm=2", "conv=2"], ["linear=2", "Launch=2"], ["Loader=2"], ["2"])
    _, simulation = checked(recorded(programs.data_loader), question)
    with pytest.raises(InputError) as refused:
        question.check_matched(simulation.matched)
    missed = [part.split(" matches")[0] for part in str(refused.value).split("; ")]
    assert missed == ["--scale 'conv=2'", "--scale-op 'Launch=2'", "--scale-comm '2'"]


def test_host_time_can_be_scaled_within_one_annotation():
    capture = recorded(programs.data_loader)
    (replay,) = checked(capture, WhatIf.parse(host=["DataLoader=10"]))[1].replays
    loads = capture.cpu.dur_ns[capture.cpu.name == capture.cpu.strings.index("DataLoader")]
    # The host is now the bottleneck: three loads, three rounds of launches, and one step's work.
    assert replay.simulated_ns == pytest.approx(10 * loads[1:].sum() + 3 * 680e3 + 4.46e6, rel=0.01)
