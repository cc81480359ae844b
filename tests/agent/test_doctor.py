"""`kerneltide doctor`, on a sound node and on nodes with one thing wrong."""

import json
import sys

import pytest

from kerneltide.agent.doctor.checks import check_job, check_log, check_spool, judge_capture
from kerneltide.agent.job.folder import Folder
from kerneltide.agent.remote import set_pause
from kerneltide.events.capture import seal
from kerneltide.events.control import Pause
from kerneltide.events.raw import CpuEvents, GpuEvents
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.location import LogLocation
from kerneltide.readers.files import read_file
from tests.agent.helpers import published


def test_the_trial_capture_works_whatever_is_switched_off_and_stays_out_of_the_log(
    cli, torch_python, location, log, spool
):
    set_pause(log, Pause(workload="llama", paused=True))
    env = {"KERNELTIDE_DISABLE": "1", "KERNELTIDE_DATA": location.data, "KERNELTIDE_SPOOL": spool}
    options = ["--format", "json", "--spool-limit", "1MB"]
    done = cli("doctor", *options, "--", torch_python, env=env, check=True, timeout=200)
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert [name for name in checks if checks[name]["status"] == "ok"][:3] == [
        "kerneltide",
        "python",
        "pytorch",
    ]
    assert {checks[name]["status"] for name in ("capture", "spool", "log")} == {"ok"}
    assert checks["switch"]["status"] == "warning" and "llama" in checks["pauses"]["text"]
    assert published(location) == []


def test_a_python_without_pytorch_fails_only_if_it_was_named(cli, location, spool):
    options = ["--data", location.data, "--spool", spool]
    named = cli("doctor", *options, "--", sys.executable)
    assert named.returncode == 1 and "failed   pytorch" in named.stdout
    assert "No module named 'torch'" in named.stdout
    unnamed = cli("doctor", *options, env={"PATH": ""})
    assert unnamed.returncode == 0 and "warning  pytorch" in unnamed.stdout


@pytest.mark.parametrize(
    ("command", "cause"),
    [(["no-such-python"], "cannot be run"), (["sh", "-c", "sleep 60"], "nothing came in 3 s")],
)
def test_a_command_that_is_no_python_is_named(command, cause):
    (check,) = check_job(command, "", 3 if "nothing" in cause else 60)
    assert check.status == "failed" and command[0] in check.text and cause in check.text


def test_a_python_that_shuts_the_agent_out_is_told_why(torch_python):
    *_, check = check_job([str(torch_python), "-I"], "", 120)
    assert check.status == "failed" and "PYTHONPATH" in check.text


def test_the_agents_own_reason_for_taking_no_capture_is_passed_on(torch_python, monkeypatch):
    monkeypatch.setenv("NSYS_PROFILING_SESSION_ID", "1")
    *_, check = check_job([str(torch_python)], "", 120)
    assert check.status == "failed" and "Another profiler is running" in check.text


@pytest.mark.parametrize("trace", ["h100-bert", "mi300-qwen"])
def test_a_capture_on_a_gpu_needs_kernels_and_their_launches(shared, trace):
    (whole,) = read_file(shared / f"traces/kineto/{trace}.json.gz").captures
    no_launches = seal(whole.info, CpuEvents.of(), whole.gpu)
    no_kernels = seal(whole.info, whole.cpu, GpuEvents.of())
    found = [judge_capture(each, "cuda:0").status for each in (whole, no_launches, no_kernels)]
    assert found == ["ok", "warning", "failed"]


def test_the_spool_must_take_files_have_room_and_hold_nothing_forgotten(spool, tmp_path):
    (tmp_path / "file").touch()
    assert check_spool(str(tmp_path / "file" / "spool"), 1).status == "failed"
    assert check_spool(str(spool), 1).status == "ok" and not spool.exists()
    assert "less than --spool-limit" in check_spool(str(spool), 2**62).text
    folder = Folder.for_destination(str(spool), "log")
    folder.create()
    (folder.queue / "1.spool").touch()
    assert "1 undelivered file: run `kerneltide agent --drain`" in check_spool(str(spool), 1).text


def test_the_log_must_answer_and_is_left_as_it_was(kafka, prefix, free_port, tmp_path):
    def status(**where):
        return next(check_log(LogLocation(**where))).status

    (tmp_path / "file").touch()
    assert status(data=str(tmp_path / "file" / "log")) == "failed"
    assert status(kafka=KafkaConfig(f"127.0.0.1:{free_port()}", timeout_s=1)) == "failed"
    there = {"kafka": KafkaConfig(kafka.bootstrap), "prefix": prefix}
    assert [status(**there), status(**there)] == ["warning", "warning"]
    log = LogLocation(**there).open()
    log.ensure_topics()
    log.close()
    assert status(**there) == "ok"
