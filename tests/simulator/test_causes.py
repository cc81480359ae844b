"""Time goes to its true cause: polling, overhead, lost records and late events."""

import json

import pytest

from kerneltide.analysis.pipeline import analyze_captures
from kerneltide.analysis.result import Options
from kerneltide.events.graph import EdgeKind
from kerneltide.events.raw import CpuKind
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig
from kerneltide.measure.operators import HOST_TIMES
from kerneltide.measure.scope import Scope
from kerneltide.readers.files import read_file
from kerneltide.reports.sections.findings import findings
from kerneltide.simulator.run import run_window, simulate_window
from kerneltide.simulator.what_if import WhatIf
from tests.support import programs
from tests.support.machine import World
from tests.support.simulation_checks import check_sums, judged_windows, totals


def simulated(capture):
    (window,) = link(capture)
    graph, simulation = run_window(window)
    check_sums(window, graph, simulation)
    return int((graph.edges.kind == EdgeKind.POLL).sum()), simulation


def recorded(program, **options):
    return World().run(program).hosts[0].capture(**options)


@pytest.mark.parametrize("skew_us", [-700, 0, 15])
@pytest.mark.parametrize(
    "name", ["polls_an_event", "polls_a_stream_and_sleeps", "reads_a_pinned_flag", "spins"]
)
def test_polling_is_waiting(name, skew_us):
    polls, simulation = simulated(recorded(getattr(programs, name), gpu_skew_us=skew_us))
    (gpu,) = simulation.replays
    assert polls == 4
    assert gpu.critical_path_ns["host"] < 0.1 * gpu.simulated_ns
    assert gpu.baseline_ns == pytest.approx(gpu.measured_ns, rel=0.005)


def test_polling_across_windows():
    windows = list(link(recorded(programs.spins), LinkerConfig(window_ns=10_000_000)))
    assert len(windows) > 1
    gpus = []
    for window in windows:
        graph, simulation = run_window(window)
        check_sums(window, graph, simulation)
        gpus += simulation.replays
    measured_ns = sum(gpu.measured_ns for gpu in gpus)
    assert sum(gpu.baseline_ns for gpu in gpus) == pytest.approx(measured_ns, rel=0.005)
    assert sum(gpu.critical_path_ns["host"] for gpu in gpus) < 0.15 * measured_ns


def test_work_between_two_loops_stays_work():
    def program(t):
        for kernel_us in (1000, 6000):
            yield from t.op("aten::mm", "gemm", kernel_us)
        first, second = t.host.streams[0, 7]
        yield from t.poll([first], 5)
        yield 3000
        yield from t.poll([second], 5)
        yield from t.op("aten::add", "add", 10)

    (window,) = link(recorded(program))
    (gpu,) = simulate_window(window, WhatIf.parse(["gemm=0"])).replays
    assert gpu.simulated_ns == pytest.approx(3_000_000, rel=0.03)


def test_a_loop_that_loses_a_time_slice_is_one_wait():
    def program(t):
        yield from t.op("aten::mm", "gemm", 6000)
        for _ in range(100):
            yield from t.poll([], 0)
            yield 5
        yield 3000
        yield from t.poll(t.host.streams[0, 7], 5)
        yield from t.op("aten::add", "add", 10)

    (window,) = link(recorded(program))
    assert simulate_window(window, WhatIf.parse(["gemm=0"])).replays[0].simulated_ns < 100_000


@pytest.mark.parametrize("scope", ["aten::sort", "enumerate(DataLoader)#_Iter.__next__"])
def test_known_work_is_no_spin_however_well_it_fits(scope):
    def program(t):
        for _ in range(5):
            yield from t.op("aten::mm", "gemm", 5000)
            with t.span(scope):
                yield from t.spin(t.host.streams[0, 7][-1:])

    assert simulated(recorded(program))[0] == 0


def test_the_real_traces_hold_no_polling(shared):
    graphs = [run_window(window)[0] for _, window in judged_windows(shared / "traces")]
    assert len(graphs) > 20
    assert not any((graph.edges.kind == EdgeKind.POLL).any() for graph in graphs)


def test_halving_the_kernel_that_a_host_spins_on(shared):
    (window,) = link(read_file(shared / "conclusions/host-polls-gpu-a.json").captures[0])
    (gpu,) = simulate_window(window, WhatIf.parse(["gemm=0.5"])).replays
    assert gpu.simulated_ns == pytest.approx(25_173_000, rel=0.001)


@pytest.mark.parametrize(
    ("name", "gap_us"),
    [
        ("conclusions/kernels-only-critical-path-a.kernel_trace.csv", 403),
        ("more-traces/llama-prefill.kernel_trace.csv.gz", 426),
    ],
)
def test_only_the_pause_before_a_late_event_is_unexplained(shared, name, gap_us):
    (gpu,) = simulated(read_file(shared / name).captures[0])[1].replays
    assert 0.85 * gap_us <= gpu.critical_path_ns["unexplained"] / 1000 <= gap_us


@pytest.mark.parametrize("used_before", [False, True])
def test_a_late_event_among_launched_ones(used_before):
    def program(t):
        if used_before:
            yield from t.op("aten::add", "add", 10, stream=8)
        yield from programs.layers(t, 10, gemm=980)

    host = World().run(program).hosts[0]
    end_us = host.gpu[-1]["end"]
    host.gpu.append(
        {"name": "late", "device": 0, "stream": 8, "start": end_us + 400, "end": end_us + 500}
    )
    (gpu,) = simulated(host.capture())[1].replays
    assert gpu.critical_path_ns["unexplained"] == pytest.approx(400_000, rel=0.01)


def loading(t):
    yield from t.op("aten::mm", "gemm", 50)
    with t.span("aten::bmm"):
        yield 300
        with t.span("Lazy Function Loading", CpuKind.OVERHEAD):
            yield 5000
        yield from t.launch([("gemm", 50)])


def test_overhead_is_not_blamed_on_the_operator():
    _, simulation = simulated(recorded(loading))
    idle, path = simulation.idle, simulation.path
    assert totals(idle, idle.cause)["overhead"] == 5_000_000
    for by_op in (totals(idle, idle.op), totals(path, path.op)):
        assert by_op["Lazy Function Loading"] == 5_000_000
        assert by_op["aten::bmm"] < 400_000


def test_idle_time_after_a_lost_kernel_is_not_blamed_on_the_host():
    def program(t):
        for _ in range(6):
            yield from t.op("aten::mm", "gemm", 1000)
            yield from t.sync_stream()
            yield 200

    host = World().run(program).hosts[0]
    missing = [host.gpu.pop(2)["correlation"] for _ in range(2)]
    for row in host.cpu:
        row["lost"] = int(row.get("correlation") in missing)
    _, simulation = simulated(host.capture())
    idle = totals(simulation.idle, simulation.idle.cause)
    assert idle["lost"] == pytest.approx(2 * 1_220_000, rel=0.02)
    assert idle["host"] == pytest.approx(3 * 215_000, rel=0.05)
    assert idle["sync"] < 20_000


def said(kt, *arguments):
    found = json.loads(kt("analyze", *arguments, "--format", "json").out)["findings"]
    return {finding["kind"]: finding["text"] for finding in found}


def test_a_kernel_on_two_streams_at_once_takes_at_most_all(shared, kt):
    assert said(kt, shared / "conclusions/share-over-whole-a.json")["busy"].endswith(
        "at 100% of all GPU work."
    )


def test_the_report_says_that_a_late_event_hides_savings(shared, kt):
    found = said(kt, shared / "more-traces/llama-prefill.kernel_trace.csv.gz")
    assert "does not show any time saved" in found["replay"]


def test_the_report_names_overhead():
    result = analyze_captures([recorded(loading)], Options())
    scope = Scope(result.captures)
    found = dict(findings(result, scope))
    assert "Lazy Function Loading" in found["idle"]
    assert "aten::bmm" not in found["idle"]
    assert "idle for 5" in found["overhead"]
    assert max(time.exclusive_ns for time in scope[HOST_TIMES]) < 400_000
