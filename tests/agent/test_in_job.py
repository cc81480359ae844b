"""The agent inside real PyTorch programs, publishing to the embedded log."""

import os

import pytest

from tests.agent.helpers import JOBS, dropped, published, step_numbers, traces

SINGLE = JOBS / "single.py"


@pytest.fixture
def job(torch_python, cli, location, spool, wait_until):
    def run(name, *launcher_options, env=None):
        env = {"KERNELTIDE_DATA": location.data, "KERNELTIDE_SPOOL": spool, **(env or {})}
        if launcher_options:
            options = ["--workload", "w", "--budget", "100%", "--min-interval", "0"]
            command = [*options, *launcher_options, "--", torch_python, SINGLE, name]
            done = cli("agent", *command, env=env, check=True, timeout=240)
        else:
            done = torch_python.run(SINGLE, name, env=env)
        assert "could not" not in done.stderr and "Traceback" not in done.stderr
        wait_until(lambda: any(not info.ongoing for info in published(location)))
        return done.stdout

    return run


def test_an_unchanged_job_is_captured_and_its_losses_are_the_same(job, torch_python, location):
    digest, profiled_steps = job("two_optimizers", "--steps", "2").split()
    assert torch_python.run(SINGLE, "two_optimizers").stdout.split() == [digest, "0"]
    infos, (info, cpu) = published(location), traces(location)[0]
    first, second = step_numbers(cpu)
    names = cpu.text(cpu.name)
    assert second == first + 1 and names.count("aten::addmm") == 4
    assert "[[32],[8,16],[16,32]" in cpu.text(cpu.shapes)[names.index("aten::addmm")]
    assert info.ongoing and info.round_id and not infos[-1].ongoing
    flags = [flag for i in infos if i.step_times for flag in i.step_times.profiled]
    assert len(flags) == 599 and flags[first - 1 : first + 3] == [False, True, True, False]
    assert int(profiled_steps) - sum(flags) in (0, 1)


def test_it_gives_way_to_the_jobs_own_profiler(job, location):
    assert job("own_profiler") == "their addmm calls: 4\ntheir sin calls: 1\n"
    info, cpu = traces(location)[-1]
    assert len(step_numbers(cpu)) == 3 and step_numbers(cpu)[0] > 402
    assert info.labels["release"] == "7"


def test_a_fork_or_a_long_evaluation_ends_a_capture_and_no_more(job, location):
    job("fork_and_evaluate")
    ((_, cpu),) = traces(location)
    assert cpu.text(cpu.name).count("aten::addmm") == 6
    infos = published(location)
    assert len({info.source for info in infos}) == sum(not info.ongoing for info in infos) == 1


def test_with_no_room_for_traces_captures_are_skipped_and_counted(job, location):
    job("full_inbox")
    assert traces(location) == [] and dropped(published(location), "spool_full") >= 1


def test_a_server_is_captured_by_time_on_its_own_threads(job, location):
    job("serve", "--duration", "300ms")
    (_, short), (info, whole) = traces(location)
    assert short.text(short.name).count("aten::addmm") <= 2
    assert whole.text(whole.name).count("aten::addmm") > 2
    assert set(short.text(short.thread)) != set(whole.text(whole.thread))
    assert info.round_id


def test_the_handler_publishes_the_users_own_traces(job, location):
    job("handler")
    assert [step_numbers(cpu) for _, cpu in traces(location)] == [[2, 3], [6, 7]]
    assert len({info.round_id for info, _ in traces(location)}) == 2


def test_ranks_agree_through_a_real_store(torch_python):
    done = torch_python.run(SINGLE, "vote", check=False)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def gpu(torch_python):
    probe = "import torch; print(torch.accelerator.current_accelerator(check_available=True))"
    drivers = any(os.path.exists(f"/dev/{name}") for name in ("nvidiactl", "kfd", "dri", "dxg"))
    device = drivers and torch_python.run("-c", probe).stdout.strip()
    if device not in ("cuda", "xpu"):
        pytest.skip("needs a GPU, and KT_TEST_TORCH_PYTHON naming a PyTorch built for it")
    return device


@pytest.mark.gpu
def test_a_gpu_capture_has_kernels_and_names_the_gpu(gpu, job, location):
    job("plain", env={"JOB_DEVICE": gpu})
    ((info, cpu),) = traces(location)
    assert info.gpu_events > 0 and cpu.correlation.any()
    assert info.devices[0].model and info.devices[0].uuid.startswith("GPU-")


@pytest.mark.gpu
def test_gpu_tracing_starts_again_after_each_capture(gpu, job, location):
    job("two_optimizers", "--steps", "2", env={"JOB_DEVICE": gpu})
    counts = [info.gpu_events for info, _ in traces(location)]
    assert len(counts) >= 2 and min(counts) > 0
