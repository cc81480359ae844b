"""Graph launches have the operators of `analyze` however they reach the log."""

import gzip
import json
import random
import shutil
from contextlib import closing

import msgspec
import pytest

from kerneltide.agent.graph_operators import GraphOperators
from kerneltide.agent.inbox import Entry, empty_inbox
from kerneltide.agent.job.folder import ENTRY, TRACE, Folder
from kerneltide.agent.spool import Spool
from kerneltide.agent.watch import WatchConfig, Watcher
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.vendors import VendorTable
from kerneltide.readers.files import read_file
from tests.support.waiting import http_get

ATTRIBUTED_US = 10_718
SUGGESTION = "give --graph-capture a trace"


@pytest.fixture
def decode(shared):
    return shared / "traces/kineto/vllm-decode.json.gz"


@pytest.fixture
def captured(shared):
    return shared / "traces/graph-capture/vllm-decode-capture.json.gz"


@pytest.fixture
def operators(kt):
    def of_decode(*args):
        gpus = kt(*args, "--format", "json").json["gpus"]
        return next(gpu["ops"] for gpu in gpus if gpu["gpu_events"] == 434)

    return of_decode


@pytest.fixture
def expected(operators, decode, captured):
    found = operators("analyze", decode, "--graph-capture", captured)
    assert sum(op["gpu_us"] for op in found) == pytest.approx(ATTRIBUTED_US, abs=1)
    return found


@pytest.mark.parametrize("how", ["option", "before", "after"])
def test_published_files_keep_their_id(kt, operators, expected, decode, captured, how):
    words = {
        "option": [decode, "--graph-capture", captured],
        "before": [captured, decode],
        "after": [decode, captured.parent],
    }
    assert SUGGESTION not in kt("agent", *words[how], "--data", "log").err
    assert operators("replay", "--data", "log") == expected
    assert read_file(decode).captures[0].info.id in kt("replay", "--data=log", "--format=json").out


def test_a_restarted_watcher_still_knows_the_graphs(
    operators, expected, decode, captured, log, location, spool, tmp_path
):
    (drop := tmp_path / "drop").mkdir()
    for trace in (captured, decode):
        shutil.copyfile(trace, drop / trace.name)
        with closing(Watcher(log, WatchConfig(drop, spool=str(spool), delete=True))) as watcher:
            for now_s in (0, 100):
                watcher.scan(now_s)
            while watcher.sender.send():
                pass
    assert [path.name for path in drop.iterdir()] == [captured.name]
    assert operators("replay", "--data", location.data) == expected


def test_the_shipper_names_what_a_job_captured(
    operators, expected, decode, captured, log, location, spool
):
    with Spool(folder := Folder(spool), 2**30) as queue, closing(log.producer()) as producer:
        shutil.copyfile(decode, folder.inbox / f"1{TRACE}")
        (folder.inbox / f"1{ENTRY}").write_bytes(msgspec.json.encode(Entry(1, CaptureInfo(), True)))
        empty_inbox(queue, VendorTable(), GraphOperators(paths=[str(captured)]))
        log.ensure_topics()
        queue.send_some(producer)
    assert operators("replay", "--data", location.data) == expected


def test_run_serves_them_also_after_a_restart(
    service, free_port, expected, decode, captured, tmp_path
):
    def attributed_us(port):
        lines = http_get(f"http://127.0.0.1:{port}/metrics").splitlines()
        own = [line for line in lines if line.startswith("kerneltide_op_time_seconds")]
        return {line.split('op="')[1].split('"')[0]: 1e6 * float(line.split()[-1]) for line in own}

    def check(*words):
        state = {"XDG_STATE_HOME": str(tmp_path)}
        running = service("run", *words, "--data", "log", "--port", port := free_port(), env=state)
        found_us = running.wait_until(lambda: attributed_us(port).get(expected[0]["name"]))
        assert found_us == pytest.approx(expected[0]["gpu_us"])
        assert running.stop() == 0

    check(decode, "--graph-capture", captured)
    # Counters start at 0 again, so these are from a capture that the new process took.
    (tmp_path / "drop").mkdir()
    for trace in (decode, captured):
        shutil.copyfile(trace, tmp_path / "drop" / trace.name)
    check("--watch", "drop", "--workload", "later")


@pytest.mark.parametrize("how", ["option", "folder", "log"])
def test_an_alert_names_the_operator(kt, decode, captured, tmp_path, how):
    trace, noise = json.loads(gzip.decompress(decode.read_bytes())), random.Random(0)
    kept = ("kernel", "cuda_runtime", "user_annotation")
    events = [event for event in trace["traceEvents"] if event.get("cat") in kept]
    (tmp_path / "job").mkdir()
    for index in range(24):
        moved = [event | {"ts": event["ts"] + index * 60e6} for event in events]
        for event in (event for event in moved if event["cat"] == "kernel"):
            slower = index >= 20 and event["name"].startswith("Cijk")
            event["dur"] *= noise.gauss(1.3 if slower else 1, 0.003)
        (tmp_path / f"job/{index}.json").write_text(json.dumps(trace | {"traceEvents": moved}))
    words = ["job", "--graph-capture", captured] if how == "option" else ["job", captured]
    if how == "log":
        kt("agent", *words, "--data", "log")
        words = ["--data", "log"]
    alerts = kt("drift", *words, "--format", "json").json["alerts"]
    assert "aten::addmm" in {alert["op"] for alert in alerts}


@pytest.mark.parametrize("command", ["analyze", "drift", "report", "agent"])
def test_the_option_is_suggested_once_and_only_where_it_would_help(
    kt, shared, decode, captured, command
):
    another, eager = (
        shared / "more-traces/vllm-prefill-decode.json.gz",
        decode.parent / "triton.json.gz",
    )
    assert kt(command, decode, another, "--data", "log").err.count(SUGGESTION) == 1
    assert SUGGESTION not in kt(command, decode, "--graph-capture", captured, "--data", "log").err
    assert SUGGESTION not in kt(command, eager, "--data", "log").err
