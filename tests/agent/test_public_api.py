import json
import logging
import sys

import numpy as np
import pytest

import kerneltide
from kerneltide.agent.columns import capture_of
from kerneltide.agent.job.budget import HEADROOM, UNSEEN_STEP_NS, Budget
from kerneltide.agent.job.identity import identity
from kerneltide.agent.job.settings import Settings
from kerneltide.agent.launch import device_types
from kerneltide.events.vendors import Vendor
from tests.agent.helpers import published, reports
from tests.support.processes import checkout_env, run
from tests.support.waiting import wait_until

MS = 10**6
GPU = {"name": ["gemm", "copy"], "start_ns": [2000, 9000], "dur_ns": [5000, 1000]}


def settings(**options):
    return Settings("w", [], "", "", device_types(""), **options)


def test_the_public_names_are_these():
    names = ["Agent", "InputError", "KerneltideError", "Profile", "load"]
    names += ["publish_columns", "trace_handler"]
    assert kerneltide.__all__ == names
    assert all(callable(getattr(kerneltide, name)) for name in names)


@pytest.mark.parametrize(
    ("code", "allowed"),
    [("kerneltide.Agent", set()), ("kerneltide.Agent('w')", {"msgspec", "typing_extensions"})],
)
def test_the_agent_imports_next_to_nothing(code, allowed):
    program = f"import sys; old = {{*sys.modules}}; import kerneltide; {code}; "
    done = run([sys.executable, "-c", program + "print(*{*sys.modules} - old)"], check=True)
    packages = {name.partition(".")[0] for name in done.stdout.split()}
    assert packages - sys.stdlib_module_names - allowed == {"kerneltide"}


def test_a_launched_command_keeps_its_status_path_and_sitecustomize(cli, tmp_path, location):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("MARK = 'theirs'")
    program = "import sys, sitecustomize as s; print(s.MARK, 'bootstrap' in str(sys.path)); exit(7)"
    env = {"PYTHONPATH": f"{tmp_path / 'own'}:{checkout_env()['PYTHONPATH']}"}
    done = cli("agent", "--data", location.data, "--", sys.executable, "-c", program, env=env)
    assert (done.returncode, done.stdout, done.stderr) == (7, "theirs False\n", "")


@pytest.mark.parametrize(
    "options",
    [{"budget": 5}, {"device": "tpu"}, {"labels": {"a b": 1}}, {"steps": "3"}, {"steps": 2.5}],
)
def test_a_bad_argument_leaves_the_agent_off(options, caplog):
    caplog.set_level(logging.DEBUG, "kerneltide")
    with kerneltide.Agent("w", **options) as agent:
        agent.step()
    assert "could not set up the agent" in caplog.text


@pytest.mark.parametrize(("ranks", "seconds"), [(32, 5), (33, 10)])
def test_a_large_job_sends_fewer_pulses_unless_told_otherwise(
    ranks, seconds, torch_python, location, log, spool
):
    program = "import kerneltide, torch\nwith kerneltide.Agent('w') as agent: agent.step()"
    env = {"KERNELTIDE_DATA": location.data, "KERNELTIDE_SPOOL": spool}
    torch_python.run("-c", program, env=env | {"RANK": 0, "WORLD_SIZE": ranks})
    assert {own.interval_ns for own in wait_until(lambda: reports(location))} == {seconds * 1e9}
    assert settings(report_interval_s=3).pulse_s(ranks) == 3


def test_identity_comes_from_the_scheduler():
    slurm = {
        "SLURM_PROCID": "5",
        "SLURM_NTASKS": "16",
        "SLURM_JOB_ID": "77",
        "SLURMD_NODENAME": "n",
    }
    found = identity(settings(device="cuda:1", labels={"release": "v2"}), slurm)
    assert (found["source"]["host"], found["source"]["rank"], found["world_size"]) == ("n", 5, 16)
    assert (found["backend"], found["labels"]) == ("nccl", {"slurm_job": "77", "release": "v2"})
    pod = {"KUBERNETES_SERVICE_HOST": "x", "HOSTNAME": "p-0", "NODE_NAME": "m", "TOKEN": "secret"}
    found = identity(settings(), slurm | pod | {"RANK": "40", "WORLD_SIZE": "128"})
    assert (found["source"]["host"], found["source"]["rank"]) == ("m", 40)
    assert found["labels"]["k8s_pod"] == "p-0" and "secret" not in json.dumps(found)
    assert identity(settings(), {"RANK": "first"})["source"]["rank"] == -1


def test_devices_come_from_the_vendor_table():
    own = Vendor(name="npu", device_types=("npu",), backend="hccl", activities=("CPU", "NPU"))
    table = device_types("npu:3", [own])
    assert table["npu"] == (["CPU", "NPU"], "hccl")
    assert table["cuda"] == (["CPU", "CUDA"], "nccl")
    assert (table["xpu"][1], table["mps"]) == ("xccl", (["CPU"], "gloo"))


def test_the_wait_pays_for_pause_and_slowdown():
    budget = Budget(0.01, 10_000 * MS)
    for wall_ms in (5000, 100, 100, 101, 99):
        budget.saw_plain_step(wall_ms * MS)
    budget.charge_steps(3, wall_ns=(390 + 610) * MS, paused_ns=610 * MS)
    left = 0.01 * HEADROOM - UNSEEN_STEP_NS / (100 * MS)
    assert budget.take_gap_ns() == pytest.approx(700 * MS / left)
    assert budget.take_gap_ns() == 10_000 * MS
    # A checkpoint that falls in a capture must not put off the next one by hours.
    budget.charge_steps(3, wall_ns=600_000 * MS, paused_ns=0)
    assert budget.take_gap_ns() < 200_000 * MS


def test_captures_go_on_however_short_the_steps():
    budget = Budget(0.01, 0)
    budget.saw_plain_step(1000)
    budget.charge(100 * MS)
    assert 10_000 * MS < budget.take_gap_ns() < 50_000 * MS


def test_published_columns_are_linked_and_analysed(cli, location):
    cpu = {
        "name": ["matmul", "launch"],
        "kind": ["op", "api"],
        "start_ns": [1000, 1100],
        "dur_ns": [500, 100],
        "correlation": [0, 4],
    }
    gpu = GPU | {"kind": ["kernel", "memcpy"], "correlation": [4, 0], "device": 2}
    options = {"gpu": gpu, "cpu": cpu, "rank": 3, "gpu_model": "X1", "data": location.data}
    assert kerneltide.publish_columns("w", **options) == kerneltide.publish_columns("w", **options)
    done = cli("replay", "--data", location.data, "--format", "json", check=True)
    (found,) = json.loads(done.stdout)["gpus"]
    assert (found["rank"], found["device"], found["model"], found["linked"]) == (3, 2, "X1", 1)
    assert (found["ops"][0]["name"], found["ops"][0]["gpu_us"]) == ("matmul", 5)
    assert (found["timeline_us"]["exposed_memcpy"], found["timeline_us"]["idle"]) == (1, 2)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"start_ns": [1.5, 2.5]}, "start_ns must hold 64-bit integers"),
        ({"dur_ns": [-1, 1]}, "dur_ns must be from 0"),
        ({"name": ["one"]}, "name has 1 values"),
        ({"kind": "copy"}, "kind 'copy' is not one of"),
        ({"duration": 1}, "no column 'duration'"),
        ({"name": ["gemm", None]}, "name cannot hold None"),
        ({"grid": ["1x1x1", 1.5]}, "grid cannot hold 1.5"),
        ({"stream": [[1], [2]]}, "stream must have one number for each row"),
    ],
)
def test_bad_columns_are_refused(location, changed, cause):
    with pytest.raises(kerneltide.InputError, match=cause):
        kerneltide.publish_columns("w", gpu=GPU | changed, data=location.data)


@pytest.mark.parametrize(
    "options", [{"rank": "3"}, {"round_id": 4}, {"gpu_model": None}, {"host": 1}, {"cpu": [GPU]}]
)
def test_an_argument_of_the_wrong_type_is_an_input_error(location, options):
    with pytest.raises(kerneltide.InputError, match=r"must be|not rows"):
        kerneltide.publish_columns("w", gpu=GPU, data=location.data, **options)


def test_columns_are_taken_as_programs_hold_them(location):
    cpu = GPU | {"name": (name for name in "ab"), "shapes": [[(2, 3), ()], None]}
    gpu = GPU | {"name": np.array([b"k1", b"k2"]), "grid": np.array([[4, 2, 1], [1, 1, 1]])}
    capture = capture_of(cpu, gpu)
    cpu, gpu = capture.cpu, capture.gpu
    assert (cpu.text(cpu.name), cpu.text(cpu.shapes)) == (["a", "b"], ["[[2,3],[]]", ""])
    assert (gpu.text(gpu.name), gpu.text(gpu.grid)) == (["k1", "k2"], ["4x2x1", "1x1x1"])
    options = {"rank": np.int64(3), "labels": {"release": 7}, "data": location.data}
    kerneltide.publish_columns("w", gpu=GPU, cpu=GPU, **options)
    assert [(i.source.rank, i.labels) for i in published(location)] == [(3, {"release": "7"})]
