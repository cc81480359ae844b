"""A capture with bad records gets the same warning everywhere, and decides no gate or alert."""

import json
import random

import pytest

from kerneltide import publish_columns
from tests.support.trace_text import event, kernel, trace


def run(seed, fault="", slowdown=1.0, steps=False, start_s=0):
    """Eight iterations, each of a multiplication and an addition that one operator launches."""
    rng, made, ts = random.Random(seed), [], 5e9 + start_s * 1e6
    for i in range(8):
        made += [event("user_annotation", f"ProfilerStep#{i}", ts, 1900)] * steps
        made.append(event("cpu_op", "aten::linear", ts + 1, 30))
        for nth, (name, at_us, dur_us) in enumerate((("gemm", 20, 900), ("add", 1500, 100))):
            dur_us, id_ = round(dur_us * slowdown * rng.uniform(0.995, 1.005), 3), 2 * i + nth + 1
            made.append(
                event("cuda_runtime", "cudaLaunchKernel", ts + 2 + 9 * nth, 4, correlation=id_)
            )
            work = kernel(name, ts + at_us, dur_us, correlation=id_)
            if fault == "stray_timestamp" and id_ == 1:
                work["ts"] -= 45e6
            if fault == "wrong_end" and id_ == 2:
                work |= {"name": "copy", "dur": 9000}
            if not (fault == "records_lost" and name == "gemm" and 0 < i < 7):
                made.append(work)
        ts += 2000
    return made


FAULTS = {"records_lost": 6, "stray_timestamp": 1, "wrong_end": 1}
STATUS = {"pass": 0, "fail": 3, "inconclusive": 0}
faults = pytest.mark.parametrize("fault", FAULTS)


def saved(folder, runs):
    folder.mkdir()
    for number, listed in enumerate(runs):
        (folder / f"run{number}.json").write_bytes(trace(listed, before={"schemaVersion": 1}))
    return folder


def output(done):
    return json.loads(done.out)


@faults
def test_published_columns_get_the_warning_and_figures_of_the_file(kt, tmp_path, fault):
    listed = run(0, fault)

    def columns(rows):
        return {
            "name": [e["name"] for e in rows],
            "start_ns": [round(e["ts"] * 1000) for e in rows],
            "dur_ns": [round(e["dur"] * 1000) for e in rows],
            "correlation": [e["args"].get("correlation", 0) for e in rows],
        }

    host, work = ([e for e in listed if (e["cat"] == "kernel") == side] for side in (False, True))
    kinds = ["op" if e["cat"] == "cpu_op" else "api" for e in host]
    cpu, gpu = columns(host) | {"kind": kinds}, columns(work) | {"stream": 7}
    publish_columns("job", cpu=cpu, gpu=gpu, data=tmp_path / "log")
    live = output(kt("analyze", "--data", tmp_path / "log", "--format", "json"))
    offline = output(kt("analyze", saved(tmp_path / "files", [listed]), "--format", "json"))
    for report in (live, offline):
        assert [(w["code"], w["count"]) for w in report["warnings"]] == [(fault, FAULTS[fault])]
    assert live["gpus"][0]["timeline_us"] == offline["gpus"][0]["timeline_us"]


@faults
@pytest.mark.parametrize(
    ("bad", "steps", "slowdown", "outcome"),
    [
        (1, False, 1.0, "pass"),
        (1, False, 1.2, "fail"),
        (4, False, 1.0, "inconclusive"),
        (4, True, 1.0, "pass"),
        (4, True, 1.2, "fail"),
    ],
)
def test_a_bad_baseline_decides_no_gate(kt, tmp_path, fault, bad, steps, slowdown, outcome):
    baseline = saved(tmp_path / "a", [run(n, fault * (n < bad), 1, steps) for n in range(4)])
    test = saved(tmp_path / "b", [run(9 + n, "", slowdown, steps) for n in range(4)])
    sides = ("--baseline", baseline, "--test", test)
    options = ("--fail-above", "5%", "--format", "json")
    gate = output(kt("compare", *sides, *options, status=STATUS[outcome]))["gate"]
    assert gate["outcome"] == outcome, gate


@faults
def test_bad_steps_of_the_test_fail_no_gate(cli, tmp_path, fault):
    baseline = saved(tmp_path / "a", [run(n, steps=True) for n in range(4)])
    test = saved(tmp_path / "b", [run(9 + n, fault, steps=True) for n in range(4)])
    done = cli("compare", "--baseline", baseline, "--test", test, "--fail-above", "3%")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("slowdown", "alerts"), [(1.0, False), (1.3, True)])
def test_bad_captures_join_no_baseline(cli, tmp_path, slowdown, alerts):
    """With its multiplications lost, the operator seems ten times as fast as it is."""
    phases = [("records_lost", 1.0)] * 15 + [("", 1.0)] * 15 + [("", slowdown)] * 10
    runs = [run(n, *phase, start_s=60 * n) for n, phase in enumerate(phases)]
    found = json.loads(cli("drift", saved(tmp_path / "job", runs), "--format", "json").stdout)
    assert bool(found["alerts"]) == alerts, found
