"""Several jobs or workloads that are read together stay apart, and are named."""

import json
import shutil

import pytest

from kerneltide.agent.job_names import job_names
from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_job, write_kineto
from kerneltide.readers.files import discover
from tests.support import recordings
from tests.support.waiting import http_get


@pytest.fixture
def jobs(shared, tmp_path):
    """Two real jobs, which both have a rank 0 and a rank 1."""
    for name, ranks in (("dlrm", 3), ("two-rank", 2)):
        (tmp_path / "jobs" / name).mkdir(parents=True)
        for rank in range(ranks):
            path = f"jobs/{name}/rank{rank}.json.gz"
            shutil.copyfile(shared / "traces" / path, tmp_path / path)


def test_analyze_reports_each_job_as_it_does_alone(kt, jobs):
    together, found = kt("analyze", "jobs"), kt("analyze", "jobs", "--format", "json").json
    assert "They are dlrm, two-rank." in together.err
    for name in ("dlrm", "two-rank"):
        alone = kt("analyze", f"jobs/{name}").out
        assert f"== Workload {name} ==\n{alone}" in together.out
        assert kt("analyze", "jobs", "--workload", name).out == alone
        own = kt("analyze", f"jobs/{name}", "--format", "json").json
        for key in ("findings", "stragglers", "rounds"):
            named = [entry | {"workload": name} for entry in own[key]]
            assert [entry for entry in found[key] if entry["workload"] == name] == named


def test_drift_and_the_agent_name_the_same_jobs(kt, jobs):
    assert "They are dlrm, two-rank." in kt("drift", "jobs").err
    assert "several_jobs" not in kt("drift", "jobs", "--workload", "one").err
    kt("agent", "jobs", "--data", "log")
    assert kt("replay", "--data", "log").out == kt("analyze", "jobs").out


def test_run_and_the_offline_page_list_each_job(kt, jobs, service, free_port, browser, tmp_path):
    running = service("run", "jobs", "--port", port := free_port())

    def served():
        fleet = json.loads(http_get(f"http://127.0.0.1:{port}/api/v1/fleet"))
        return {workload["name"] for workload in fleet["workloads"]}

    running.wait_until(lambda: served() == {"dlrm", "two-rank"})
    kt("analyze", "jobs", "--html", "page.html")
    page = browser.new_page()
    page.goto((tmp_path / "page.html").as_uri())
    for name in ("dlrm", "two-rank"):
        page.get_by_role("link", name=name).first.wait_for()


@pytest.mark.parametrize(
    ("layout", "as_history", "names"),
    [
        ("{run}/rank{rank}.json", False, {"fast", "slow"}),
        ("{run}/rank{rank}.json", True, set()),
        ("{run}/rank{rank}/trace.json", False, {"fast", "slow"}),
        ("{run}/node{rank}/trace.json", False, {"fast", "slow"}),
        ("node{rank}/{run}/trace.json", False, {"fast", "slow"}),
        ("node{rank}/{at}.json", False, set()),
        ("iteration_{at}0/rank{rank}.json", False, set()),
        ("2026-03-0{at}/rank{rank}.json", False, set()),
        ("{at}/rank{rank}.json", False, set()),
    ],
)
def test_layouts_of_the_same_work(tmp_path, layout, as_history, names):
    for at, run in enumerate(["fast", "slow"]):
        for rank, capture in enumerate(DemoJob(ranks=2, layers=1, workload="default").round(at)):
            path = tmp_path / layout.format(run=run, at=at, rank=rank)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_kineto(capture, path)
    found, _ = job_names(discover([tmp_path]), None, [] if as_history else [tmp_path])
    assert set(found.values()) == names
    assert all(name in path.parts for path, name in found.items())


def test_traces_that_name_their_workload_keep_it(kt, tmp_path):
    for at, folder in enumerate("ab"):
        write_job(recordings.job().round(at), tmp_path / folder)
    found = kt("analyze", ".", "--format", "json").json
    assert {capture["workload"] for capture in found["captures"]} == {"train"}


def test_a_replay_gives_each_workload_a_report_under_its_name(kt, tmp_path):
    log = recordings.new_log(tmp_path / "log")
    recordings.publish(log, *recordings.job().round(0), *recordings.job("serve", layers=2).round(0))
    log.close()
    options = "--data", "log", "--since", recordings.START_NS - 1
    reports = [
        f"== Workload {name} ==\n{kt('replay', *options, '--workload', name).out}"
        for name in ("serve", "train")
    ]
    assert kt("replay", *options).out == "\n".join(reports)
