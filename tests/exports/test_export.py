import gzip
import json
from collections import Counter, defaultdict

import pytest

from kerneltide.analysis import whole_captures
from kerneltide.analysis.result import Options
from kerneltide.analysis.sources import Loader
from kerneltide.base.errors import InputError
from kerneltide.chakra.convert import convert
from kerneltide.chakra.export import et_paths
from kerneltide.chakra.link import trace_of_window
from kerneltide.chakra.simulation import simulate
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_job
from kerneltide.events.capture import seal
from kerneltide.linker.capture import link
from kerneltide.readers.files import read_file
from kerneltide.reports.exports.perfetto.tracks import Lane
from tests.support.chakra_reader import check_runnable, read_et
from tests.support.execution_pair import write_pair

HOUR_NS = 3600 * 10**9


def tracks(path):
    """Slices by process and track name, having checked what Perfetto demands of them."""
    data = path.read_bytes()
    events = json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"].endswith("_name")}
    found = defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        found[names[event["pid"], 0], names[event["pid"], event["tid"]]].append(event)
    for slices in found.values():
        open_ends = []
        for start, end in ((round(s["ts"] * 1000), round(end_of(s) * 1000)) for s in slices):
            open_ends = [other for other in open_ends if other > start]
            assert 0 <= start <= end <= min(open_ends, default=end)
            open_ends.append(end)
    starts = {(e["tid"], e["ts"]) for e in events if e["ph"] == "X"}
    arrows = [event for event in events if event["ph"] in "sf"]
    assert all((event["tid"], event["ts"]) in starts for event in arrows)
    assert set(Counter(event["id"] for event in arrows).values()) == {2}
    return found


def end_of(event):
    return event["ts"] + event["dur"]


def test_perfetto_shows_the_critical_path_and_a_what_if(cli, tmp_path):
    _, device = write_pair(tmp_path)
    cli("export", device, "-o", "out.json.gz", "--scale", "gemm=0.5", check=True)
    found = tracks(tmp_path / "out.json.gz")
    measured, simulated = (
        found[f"rank 0: {run}", "GPU 0 stream 7"] for run in ("measured", "simulated")
    )
    assert [(s["name"], s["ts"], s["dur"]) for s in measured] == [
        ("gemm", 15, 200),
        ("relu", 215, 20),
        ("add", 337, 10),
    ]
    assert [s["dur"] for s in simulated] == [100, 20, 10]
    assert simulated[-1]["ts"] == pytest.approx(237, abs=8)
    assert [s["args"].get("critical", False) for s in simulated] == [True, False, True]
    assert measured[0]["args"]["operator"] == "aten::mm"
    on_path = [s["name"] for s in found["rank 0: simulated", "critical path: GPU"]]
    assert on_path == ["gemm", "ncclDevKernel_AllReduce_Sum_f32", "add"]


def test_perfetto_aligns_ranks_whose_clocks_differ(cli, tmp_path):
    first, second = DemoJob(ranks=2, steps=2, layers=2).round(0)
    late = [side.replace(start_ns=side.start_ns + HOUR_NS) for side in (second.cpu, second.gpu)]
    write_job([first, seal(second.info, *late)], tmp_path / "job")
    done = cli("export", "job", "--format", "perfetto", "--output", "out", check=True)
    assert "warning" not in done.stderr
    ends = defaultdict(list)
    for (process, _), slices in tracks(tmp_path / "out").items():
        assert "(simulated data)" in process
        if process.endswith("measured"):
            ends[process] += [end_of(s) for s in slices if s["cat"] == "comm"]
    ours, theirs = map(sorted, ends.values())
    assert len(ours) > 2
    assert ours == pytest.approx(theirs, abs=20)


def test_perfetto_names_the_operators_of_a_graph_launch(cli, shared, tmp_path):
    run, captured = shared / "traces/kineto/vllm-decode.json.gz", shared / "traces/graph-capture"
    cli("export", run, "--graph-capture", captured, "-o", "out.json", check=True)
    found = tracks(tmp_path / "out.json")
    slices = [
        s
        for (run, track), own in found.items()
        for s in own
        if "measured" in run and track.startswith("GPU")
    ]
    assert sum(s["args"].get("operator") == "aten::addmm" for s in slices) == 72


def test_a_real_job_as_perfetto_and_as_chakra(cli, shared, chakra_python, tmp_path):
    job = shared / "traces/jobs/dlrm"
    cli("export", job, "-o", "job.json", check=True)
    counts, last_ends = Counter(), {}
    for (process, track), slices in tracks(tmp_path / "job.json").items():
        counts[process.split(": ")[1]] += len(slices) * track.startswith("GPU")
        if process.endswith("measured") and slices[-1]["cat"] == "comm":
            last_ends[process] = end_of(slices[-1])
    assert counts == {"measured": 2244, "simulated": 2244}
    assert len(last_ends) == 8
    assert max(last_ends.values()) - min(last_ends.values()) < 200
    cli("export", job, "-o", "job.et", check=True)
    written = read_et(chakra_python, *(tmp_path / f"job.{rank}.et" for rank in range(8)))
    assert [file["metadata"]["rank"] for file in written] == list(range(8))
    assert sum(not node["is_cpu_op"] for file in written for node in file["nodes"]) == 2244
    for file in written:
        check_runnable(file["nodes"])
        assert sum(node["type"] == "COMM_COLL_NODE" for node in file["nodes"]) == 8


@pytest.mark.parametrize(
    "name", ["alexnet", "event-sync-multi-stream", "h100-bert", "mi250-minitoy", "mi210-gpu-only"]
)
def test_real_traces_convert_without_cycles_and_simulate_closely(shared, name):
    (window,) = link(read_file(shared / f"traces/kineto/{name}.json.gz").captures[0])
    conversion = convert(trace_of_window(window))
    assert conversion.broken_dependencies == 0
    assert sum(not node.attributes["is_cpu_op"] for node in conversion.nodes) == len(window.gpu)
    assert abs(simulate(conversion.nodes).error) < 0.05


def test_files_the_log_and_a_recording_export_the_same(cli, tmp_path):
    write_job(DemoJob(ranks=2, steps=1, layers=1).round(0), tmp_path / "job")
    cli("agent", "job", "--workload", "demo-simulated", "--data", "log", check=True)
    cli("record", "--data", "log", "--output", "job.avro", check=True)
    exported = []
    for source in (["job"], ["--data", "log"], ["job.avro"]):
        cli("export", *source, "--rank", 1, "-o", "out.et", check=True)
        exported.append((tmp_path / "out.et").read_bytes())
    assert exported[0] == exported[1] == exported[2]
    assert b"nccl" in exported[0]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-o", "out.bin"], "add --format"),
        (["-o", "out.json", "--rank", 5], "no capture with events matches"),
        (["-o", "out.json", "--scale", "nothing=2"], "matches no GPU event"),
        (["-o", "out.et", "--scale", "gemm=2"], "are for Perfetto"),
        (["-o", "kineto.json"], "also an input"),
    ],
)
def test_bad_usage_writes_nothing(cli, tmp_path, flags, cause):
    inputs = write_pair(tmp_path)
    done = cli("export", "kineto.json", *flags)
    assert done.returncode == 2
    assert cause in done.stderr
    assert sorted(tmp_path.iterdir()) == list(inputs)


def test_too_many_events_are_refused(tmp_path, monkeypatch):
    _, device = write_pair(tmp_path)
    monkeypatch.setattr(whole_captures, "MAX_EVENTS", 10)
    with pytest.raises(InputError, match="over 10 events"):
        whole_captures.whole_captures(Loader([device], Options()))


@pytest.mark.parametrize(
    ("ranks", "output", "expected"),
    [
        ([3], "a.et", ["a.et"]),
        ([0, 1], "a.et.gz", ["a.0.et.gz", "a.1.et.gz"]),
        ([0, 0, 1], "a.et", ["a-1.0.et", "a-2.0.et", "a-1.1.et"]),
        ([-1], "folder", ["folder/chakra.0.et"]),
    ],
)
def test_names_of_chakra_files(tmp_path, ranks, output, expected):
    assert et_paths(ranks, tmp_path / output) == [tmp_path / name for name in expected]


def test_spans_that_do_not_nest_move_to_another_track():
    spans = [(0, 10), (2, 5), (4, 12), (10, 11), (3, 4)]
    host, stream = Lane(nest=True), Lane(nest=False)
    assert [host.place(*span) for span in spans] == [0, 0, 1, 0, 2]
    assert [stream.place(*span) for span in spans] == [0, 1, 2, 0, 3]


def test_perfetto_keeps_input_shapes(shared, kt, tmp_path):
    trace = shared / "traces/kineto/h100-bert.json.gz"
    kt("export", trace, "--output", "bert.json")
    events = json.loads((tmp_path / "bert.json").read_text())["traceEvents"]
    given = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    expected = {str(e["args"]["Input Dims"]) for e in given if e["name"] == "aten::addmm"}
    for is_own in (lambda e: e["name"], lambda e: e.get("args", {}).get("operator")):
        shapes = {str(e["args"]["Input Dims"]) for e in events if is_own(e) == "aten::addmm"}
        assert shapes == expected != set()
