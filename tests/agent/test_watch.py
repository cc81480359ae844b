import os
import shutil
import signal
from contextlib import closing
from dataclasses import replace

import pytest

from kerneltide.agent import watch
from kerneltide.agent.naming import Identity, PathTemplate
from kerneltide.agent.watch import WatchConfig, Watcher
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_job, write_kineto
from tests.agent.helpers import dropped, published
from tests.support.waiting import http_get

JOB = DemoJob(ranks=2, layers=1)


@pytest.fixture
def config(tmp_path, spool):
    (tmp_path / "drop").mkdir()
    return WatchConfig(tmp_path / "drop", Identity(workload="w"), spool=str(spool))


def look(watcher, *times_s):
    for now_s in times_s:
        watcher.scan(now_s)
        watcher.sender.send()


def test_a_file_is_shipped_once_it_is_whole_and_never_again(log, location, config, tmp_path):
    capture = JOB.round(0)[0]
    whole = write_kineto(capture, tmp_path / "whole.json").read_bytes()
    path = config.folder / os.fsdecode(b"caf\xe9.json")
    (config.folder / "next.json.tmp").write_bytes(whole)
    with closing(Watcher(log, config)) as watcher:
        path.write_bytes(whole[: len(whole) // 2])
        look(watcher, 0, 3, 30)
        path.write_bytes(whole)
        look(watcher, 31, 32)
        assert published(location) == []
        look(watcher, 33)
    with closing(Watcher(log, config)) as watcher:
        look(watcher, 0, 100)
    assert [info.gpu_events for info in published(location)] == [capture.info.gpu_events]
    assert path.read_bytes() == whole


def test_a_file_that_stays_cut_short_is_salvaged_and_kept(log, location, config):
    path = write_kineto(JOB.round(0)[0], config.folder / "cut.json")
    os.truncate(path, path.stat().st_size // 2)
    with closing(Watcher(log, replace(config, delete=True))) as watcher:
        look(watcher, 0, 3, 61)
    assert published(location)[0].cpu_events > 0 and path.exists()


def test_a_bad_file_is_set_aside_with_its_cause_until_it_is_mended(log, location, config, spool):
    first, second = write_job(JOB.round(0), config.folder)
    sidecar = second.with_name(second.name + ".kerneltide.json")
    sidecar.write_text('{"workloud": "x"}')
    (config.folder / "train.log").write_text("loss 3.2")
    with closing(Watcher(log, replace(config, delete=True))) as watcher:
        look(watcher, 0, 3, 61, 200)
        (cause,) = spool.glob("*/set-aside/*")
        assert "workloud" in cause.read_text() and second.name in cause.read_text()
        assert watcher.outcomes == {"shipped": 1, "skipped": 1, "set_aside": 1}
        assert not first.exists() and second.exists()
        sidecar.write_text('{"workload": "x"}')
        look(watcher, 201, 204)
    assert not cause.exists()
    assert [path.name for path in config.folder.iterdir()] == ["train.log"]
    assert {i.source.workload for i in published(location) if i.gpu_events} == {"w", "x"}
    assert dropped(published(location), "bad_file") == 1


def test_a_bad_file_counts_against_the_workload_of_its_path(log, location, config):
    (config.folder / "llm").mkdir()
    (config.folder / "llm/trace.json").write_text('{"traceEvents": [nonsense')
    with closing(Watcher(log, replace(config, template=PathTemplate("{workload}/*")))) as watcher:
        look(watcher, 0, 3, 61, 200)
    (info,) = published(location)
    assert (info.source.workload, info.dropped_captures) == ("llm", {"bad_file": 1})


def test_a_mended_template_brings_back_what_was_set_aside(log, location, config):
    write_job(JOB.round(0), config.folder / "llama")
    outcomes = []
    for text in ("{workload}/traces/*", "{workload}/traces/*", "{workload}/*", "*"):
        with closing(Watcher(log, replace(config, template=PathTemplate(text)))) as watcher:
            look(watcher, 0, 3, 61)
            outcomes.append(watcher.outcomes)
    assert outcomes == [{"set_aside": 2}, {}, {"shipped": 2}, {}]
    assert [i.source.workload for i in published(location) if i.gpu_events] == ["llama"] * 2


def test_any_failure_sets_one_file_aside_and_a_chmod_brings_it_back(log, config, monkeypatch):
    path = write_kineto(JOB.round(0)[0], config.folder / "a.json")
    with closing(Watcher(log, config)) as watcher:
        with monkeypatch.context() as patch:
            patch.setattr(watch, "read_named", lambda *_: bytes(2**62))
            look(watcher, 0, 3, 61)
        look(watcher, 62, 65)
        assert watcher.outcomes == {"set_aside": 1}
        before_ns = path.stat().st_ctime_ns
        while path.stat().st_ctime_ns == before_ns:
            path.chmod(0o644)
        look(watcher, 66, 69)
        assert watcher.outcomes == {"set_aside": 1, "shipped": 1}


KERNELS = "Agent_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\n1,gemm,2,150,190\n"
CALLS = "Function,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n"


def test_a_rocprof_run_waits_for_all_its_tables(log, location, config):
    (config.folder / "7_kernel_trace.csv").write_text(KERNELS)
    calls = config.folder / "7_hip_api_trace.csv"
    calls.write_text(CALLS)
    with closing(Watcher(log, replace(config, delete=True))) as watcher:
        look(watcher, 0)
        calls.write_text(CALLS + "hipLaunchKernel,7,2,110,120\n")
        os.utime(calls, (2**31, 2**31))
        look(watcher, 3)
        assert list(config.folder.glob("*kernel*"))
        look(watcher, 6)
    assert [(info.cpu_events, info.gpu_events) for info in published(location)] == [(1, 1)]
    assert list(config.folder.iterdir()) == []


@pytest.mark.parametrize("csv_is_early", [False, True])
def test_a_rocprof_run_in_both_forms_is_shipped_once(log, config, shared, csv_is_early):
    (config.folder / "908_kernel_trace.csv").write_text(KERNELS)
    with closing(Watcher(log, config)) as watcher:
        look(watcher, 0, 3 * csv_is_early)
        shutil.copy(
            shared / "traces/rocprof/908-results.json.gz", config.folder / "908_results.json.gz"
        )
        look(watcher, 4, 7)
        assert watcher.outcomes == {"shipped": 1, "skipped": 1}


@pytest.mark.parametrize("database_is_early", [False, True])
def test_a_run_as_rocpd_and_csv_is_shipped_once(log, config, shared, database_is_early):
    shutil.copy(shared / "conclusions/rocpd-database-a.db", config.folder / "9_results.db")
    with closing(Watcher(log, config)) as watcher:
        look(watcher, 0, 3 * database_is_early)
        (config.folder / "9_kernel_trace.csv").write_text(KERNELS)
        look(watcher, 4, 7)
        assert watcher.outcomes == {"shipped": 1, "skipped": 1}


def test_files_wait_while_the_spool_is_full(log, location, config):
    paths = [write_kineto(JOB.round(i)[0], config.folder / f"{i}.json") for i in range(6)]
    with closing(Watcher(log, replace(config, spool_bytes=15_000))) as watcher:
        watcher.scan(0)
        watcher.scan(3)
        assert 0 < watcher.spool.size_bytes <= 15_000 and watcher.waiting > 1
        paths[-1].unlink()
        look(watcher, *range(4, 12))
    assert sum(info.gpu_events > 0 for info in published(location)) == 5
    assert dropped(published(location), "spool_full") == 1


def test_watchers_on_two_nodes_name_a_round_alike(log, location, config, tmp_path):
    for rank in range(2):
        folder = tmp_path / f"node{rank}"
        (folder / f"run/rank{rank}").mkdir(parents=True)
        for index in range(2):
            capture = JOB.round(index)[rank].with_info(round_id="")
            write_kineto(capture, folder / f"run/rank{rank}/{index}.json")
        with closing(Watcher(log, replace(config, folder=folder))) as watcher:
            look(watcher, 0, 3)
    ids = [info.round_id for info in published(location)]
    assert [ids.index(one) for one in ids] == [0, 0, 2, 2]


def test_the_command_serves_metrics_and_stops_cleanly(service, free_port, location, config):
    port = free_port()
    options = ["--data", location.data, "--spool", config.spool, "--port", port]
    agent = service("agent", "--watch", config.folder, "--settle", "100ms", *options)
    write_job(JOB.round(0), config.folder)
    agent.wait_until(lambda: len(published(location)) == 2)
    metrics = http_get(f"http://127.0.0.1:{port}/metrics")
    assert 'kerneltide_agent_files_total{outcome="shipped"} 2.0' in metrics
    assert http_get(f"http://127.0.0.1:{port}/readyz") == "ok\n"
    agent.send_signal(signal.SIGTERM)
    assert agent.wait() == 0
