"""`kerneltide drift` and `kerneltide baseline`, as users run them."""

import gzip
import json
import random
import shlex
from collections import Counter
from contextlib import closing

import pytest

from kerneltide.agent.publish import publish_capture
from kerneltide.demo.faults import KernelDrift
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_kineto
from kerneltide.log.embedded import EmbeddedLog
from kerneltide.wire import codec
from tests.support.summaries import demo_rounds, flat

FAULT = KernelDrift(ranks=(1,), from_round=20, ratio=1.1)
JOB = DemoJob(ranks=2, layers=2, faults=(FAULT,), workload="it's a job")


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """Every capture has a pid of its own, and file names run against time."""
    folder = tmp_path_factory.mktemp("traces")
    for index in range(24):
        for rank, capture in enumerate(JOB.round(index)):
            path = folder / f"{99 - index}-{rank}.json"
            write_kineto(capture.with_source(pid=5_000 + 2 * index + rank), path)
    (folder / "notes.txt").write_text("not a trace")
    return folder


def test_a_folder_of_traces_is_backtested_in_time_order(cli, traces):
    result = json.loads(cli("drift", traces, "--format", "json").stdout)
    (alert,) = result["alerts"]
    assert result["windows"] == 48
    assert (alert["kind"], alert["ranks"], alert["first_window"]) == ("kernel", [1], 22)
    assert "flash_bwd" in alert["name"]
    assert alert["ratio"] == pytest.approx(1.1, abs=0.02)
    assert (alert["severity"], alert["lost_share"] > 0.01) == ("page", True)
    assert [warning["code"] for warning in result["warnings"]] == ["skipped_file"]


def test_real_traces_whose_clocks_all_agree_are_taken_in_the_order_of_their_names(
    cli, shared, tmp_path
):
    """From the 21st file on, the largest kernel is replaced by one that is 20% slower."""
    trace = json.loads(gzip.decompress((shared / "traces/kineto/h100-bert.json.gz").read_bytes()))
    kept = ("kernel", "cpu_op", "cuda_runtime", "cuda_driver", "user_annotation")
    events = [event for event in trace["traceEvents"] if event.get("cat") in kept]
    times = Counter()
    for event in events:
        times[event["name"]] += event["dur"] * (event["cat"] == "kernel")
    largest, noise = times.most_common(1)[0][0], random.Random(0)
    for index in range(23):
        factors = {name: noise.gauss(1, 0.01) for name, time in times.items() if time}
        changed = [e | {"dur": round(e["dur"] * factors.get(e["name"], 1), 3)} for e in events]
        for event in changed:
            if index >= 20 and event["name"] == largest:
                event |= {"name": "another_gemm", "dur": round(event["dur"] * 1.2, 3)}
        (tmp_path / f"run{index}.json").write_text(json.dumps(trace | {"traceEvents": changed}))
    (alert,) = json.loads(cli("drift", ".", "--format", "json").stdout)["alerts"]
    assert (alert["kind"], alert["name"], alert["first_window"]) == ("op", "aten::addmm", 22)


def test_thresholds_come_from_options_and_from_the_file(cli, traces, tmp_path):
    (tmp_path / "kerneltide.toml").write_text("[drift]\npage_share = 0.5\ngrace_seconds = 10\n")
    text = cli("drift", traces).stdout
    assert "48 windows (simulated): 0 pages, 1 notice." in text
    assert "release: v1 -> v2" in text
    assert "kernel" not in cli("drift", traces, "--min-ratio", "1.2").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["missing"], "missing: No such file"), ([".", "--min-ratio", "nan"], "must be above 1")],
)
def test_bad_input_is_one_message(cli, arguments, cause):
    done = cli("drift", *arguments, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_a_bad_file_hides_no_result(cli, traces, tmp_path):
    (tmp_path / "rank0.json").write_text("")
    done = cli("drift", traces / "99-0.json", "rank0.json", "--format", "json", check=False)
    assert (done.returncode, json.loads(done.stdout)["windows"]) == (2, 1)
    assert "rank0.json" in done.stderr


def test_a_recording_is_backtested_and_its_alerts_replay_command_runs(cli, tmp_path):
    with closing(EmbeddedLog(tmp_path / "log")) as log:
        log.ensure_topics()
        producer = log.producer()
        for capture in flat(JOB.round(index) for index in range(24)):
            publish_capture(producer, capture)
        producer.flush()
    cli("record", "--data", "log", "--output", "week.avro")
    (alert,) = json.loads(cli("drift", "week.avro", "--format", "json").stdout)["alerts"]
    assert (alert["workload"], alert["first_window"]) == (JOB.workload, 22)
    replayed = cli(*shlex.split(alert["replay"])[1:], "--data", "log", "--format", "json")
    assert [gpu["rank"] for gpu in json.loads(replayed.stdout)["gpus"]] == [1, 1, 1]


def test_a_baseline_is_shown_and_accepted_through_the_log(cli, tmp_path):
    with closing(EmbeddedLog(tmp_path / "log")) as log:
        log.ensure_topics()
        producer = log.producer()
        for summary in flat(demo_rounds(24, FAULT, ranks=2)):
            producer.send("summaries", codec.encode(summary), key=b"demo-simulated")
        producer.flush()

    def show():
        shown = cli("baseline", "show", "--data", "log", "--format", "json")
        return json.loads(shown.stdout)["workloads"][0]

    (alert,) = show()["alerts"]
    assert "2 x Simulated H100: 100% of" in cli("baseline", "show", "--data", "log").stdout
    accept = ("baseline", "accept", "--data", "log", "--workload")
    for wrong in (["nobody"], ["demo-simulated", "--name", "nothing"]):
        refused = cli(*accept, *wrong, check=False)
        assert refused.returncode == 2
        assert repr(wrong[-1]) in refused.stderr
    for near in ("flash", "flash_bwd_kernl#c7100f"):
        refused = cli(*accept, "demo-simulated", "--name", near, check=False)
        assert f"did you mean {alert['short_name']!r}" in refused.stderr
    cli(*accept, "demo-simulated", "--name", alert["short_name"], "--reason", "new release")
    after = show()
    assert after["alerts"] == []
    captures = {series["name"]: series["captures"] for series in after["models"][0]["series"]}
    assert alert["name"] not in captures
    assert max(captures.values()) == 20
