"""The agent inside real PyTorch programs, publishing to the embedded log."""

import os
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, groupby
from typing import NamedTuple

import pytest

from kerneltide.log.location import LogLocation
from kerneltide.log.topics import TopicsConfig
from tests.agent.helpers import JOBS, dropped, endings, published, reports, step_numbers, traces
from tests.support.processes import KERNELTIDE, run
from tests.support.waiting import wait_until

SINGLE = JOBS / "single.py"


class Job(NamedTuple):
    done: object
    location: LogLocation


def run_job(python, folder, name, *launcher_options, device="cpu"):
    location = LogLocation(data=str(folder / "log"), topics=TopicsConfig(partitions=2))
    with closing(location.open()) as log:
        log.ensure_topics()
    spool = folder / "spool"
    env = {"KERNELTIDE_DATA": location.data, "KERNELTIDE_SPOOL": spool, "JOB_DEVICE": device}
    env["JOB_KERNELTIDE"] = sys.executable
    script, _, name = name.rpartition(".")
    job = [python, JOBS / f"{script or 'single'}.py", name]
    launcher = [*KERNELTIDE, "agent", "--workload", "w", "--budget", "100%", "--min-interval", "0"]
    launcher = [*launcher, *launcher_options, "--"] if launcher_options else []
    try:
        done = run([*launcher, *job], env=python.env | env, cwd=folder, timeout=400)
        wait_until(
            lambda: not [*spool.glob("*/inbox/*.entry"), *spool.glob("*/queue/*.spool")], 120
        )
    finally:
        shutil.rmtree(spool, ignore_errors=True)
    return Job(done, location)


def runs(*arguments):
    return pytest.mark.parametrize("job", [arguments], indirect=True, ids=arguments[:1])


@pytest.fixture(scope="module")
def started(request, torch_python, tmp_path_factory):
    """The jobs mostly sleep, so those of the chosen tests run side by side."""
    specs = [getattr(i, "callspec", None) for i in request.session.items if i.path == request.path]
    with ThreadPoolExecutor(4) as pool:
        yield {
            words: pool.submit(run_job, torch_python, tmp_path_factory.mktemp("job"), *words)
            for words in (spec.params["job"] for spec in specs if spec)
        }


@pytest.fixture
def job(request, started):
    return started[request.param].result()


def ended_well(job):
    """Return the job's output and its log."""
    done, location = job
    assert done.returncode == 0, done.stderr
    assert "could not" not in done.stderr and "Traceback" not in done.stderr
    assert ("clean", "") in endings(location)
    return done.stdout, location


def cut_short(location):
    return sum((Counter(info.cut_short) for info in reports(location)), Counter())


def reasons(location):
    """What the job's reports said of why it is not captured, each time that changed."""
    return [reason for reason, _ in groupby(info.not_captured for info in reports(location))]


@runs("two_optimizers", "--steps", "2")
def test_an_unchanged_job_is_captured_and_its_losses_are_the_same(job, torch_python):
    output, location = ended_well(job)
    digest, profiled_steps = output.split()
    assert "kerneltide:" not in job.done.stderr
    assert torch_python.run(SINGLE, "two_optimizers").stdout.split() == [digest, "0"]
    infos, (info, cpu) = reports(location), traces(location)[0]
    first, second = step_numbers(cpu)
    names = cpu.text(cpu.name)
    assert second == first + 1 and names.count("aten::addmm") == 4
    assert "[[32],[8,16],[16,32]" in cpu.text(cpu.shapes)[names.index("aten::addmm")]
    assert info.ongoing and info.round_id and infos[-1].ending
    flags = [flag for i in infos if i.step_times for flag in i.step_times.profiled]
    assert len(flags) == 600 and flags[first - 1 : first + 3] == [False, True, True, False]
    assert int(profiled_steps) - sum(flags) in (0, 1)


@pytest.mark.parametrize(
    "job",
    [("counted_by_hand",), ("counted_by_optimizer", "--steps", "3")],
    indirect=True,
    ids=lambda words: words[0],
)
def test_every_step_is_published_once_with_its_own_time(job):
    output, location = ended_well(job)
    steps = [
        step
        for times in (info.step_times for info in reports(location) if info.step_times)
        for step in zip(count(times.first_step), times.wall_ns, times.profiled)
    ]
    assert [number for number, _, _ in steps] == list(range(500))
    assert steps[498][1] >= 10**9 > steps[499][1] >= 5 * 10**6
    profiled = [number for number, _, flag in steps if flag]
    assert profiled == [n + 1 for n in map(int, output.split()) if n < 499]
    assert step_numbers(traces(location)[0][1]) == profiled[:3]


@runs("new_optimizer", "--steps", "3")
def test_no_step_is_lost_when_another_optimizer_takes_over(job):
    output, location = ended_well(job)
    times = [info.step_times for info in reports(location) if info.step_times]
    assert sum(len(own.wall_ns) for own in times) == int(output)
    ((_, cpu),) = traces(location)
    assert cpu.text(cpu.name).count("aten::addmm") == 6


@runs("own_profiler")
def test_it_gives_way_to_the_jobs_own_profiler(job):
    output, location = ended_well(job)
    assert output == "their addmm calls: 4\ntheir sin calls: 1\n"
    info, cpu = traces(location)[-1]
    assert len(step_numbers(cpu)) == 3 and step_numbers(cpu)[0] > 402
    assert info.labels["release"] == "7"


@runs("fork_and_evaluate")
def test_a_fork_or_a_long_evaluation_ends_a_capture_and_no_more(job):
    _, location = ended_well(job)
    ((_, cpu),) = traces(location)
    assert cpu.text(cpu.name).count("aten::addmm") == 6
    infos = published(location) + reports(location)
    assert cut_short(location) == {"fork": 1, "time_limit": 1}
    assert len({info.source for info in infos}) == len(endings(location)) == 1


@runs("full_inbox")
def test_with_no_room_for_traces_captures_are_skipped_and_counted(job):
    _, location = ended_well(job)
    assert traces(location) == [] and dropped(published(location), "spool_full") >= 1


@runs("serve", "--duration", "300ms")
def test_a_server_is_captured_by_time_on_its_own_threads(job):
    _, location = ended_well(job)
    (_, short), (info, whole) = traces(location)
    assert short.text(short.name).count("aten::addmm") <= 2
    assert whole.text(whole.name).count("aten::addmm") > 2
    assert set(short.text(short.thread)) != set(whole.text(whole.thread))
    assert info.round_id


@runs("handler")
def test_the_handler_publishes_the_users_own_traces(job):
    _, location = ended_well(job)
    assert [step_numbers(cpu) for _, cpu in traces(location)] == [[2, 3], [6, 7]]
    assert len({info.round_id for info, _ in traces(location)}) == 2


@runs("disturbed_request")
def test_a_request_outlasts_the_jobs_own_profiler_and_a_fork(job):
    _, location = ended_well(job)
    assert [len(step_numbers(cpu)) for _, cpu in traces(location)] == [3, 5]


@runs("short_epochs", "--label", "team=a", "--label", "release=1")
def test_a_job_that_always_forks_in_a_capture_is_told(job):
    _, location = ended_well(job)
    assert traces(location) == [] and job.done.stderr.count("persistent_workers=True") == 1
    # The program's own agent takes over from the launcher's, and keeps its labels.
    assert reports(location)[-1].labels.items() >= {"team": "a", "release": "7"}.items()
    assert "no optimizer" not in job.done.stderr


@runs("crash", "--steps", "2")
def test_a_crash_is_delivered_but_is_no_clean_end(job):
    done, location = job
    assert done.returncode == 1 and done.stderr.endswith("ValueError: the job's own\n")
    assert "kerneltide" not in done.stderr.replace(str(SINGLE), "")
    assert [len(step_numbers(cpu)) for _, cpu in traces(location)] == [2, 2]
    assert endings(location) == [("exception", "ValueError")]
    assert any(info.step_times for info in reports(location))


@runs("exit_with_3")
def test_nor_is_an_exit_with_an_error(job):
    assert job.done.returncode == 3 and len(traces(job.location)) == 1
    assert endings(job.location) == [("status", "3")]


@runs("backward", "--steps", "3")
def test_a_job_without_steps_is_told_what_to_add(job):
    assert job.done.returncode == 0 and job.done.stderr.count("add --duration") == 1


@runs("uneven_ranks")
def test_all_ranks_wait_for_the_one_that_a_capture_costs_most(job):
    _, location = ended_well(job)
    rounds = {}
    for info, cpu in traces(location):
        rounds.setdefault(info.round_id, {})[info.source.rank] = step_numbers(cpu)
    first, second = rounds.values()
    assert first[0] == first[1] and second[0] == second[1]
    # A second at 25% takes 80 steps to pay for. Rank 0 alone would have waited 30.
    assert second[0][0] - first[0][-1] >= 60


@runs("vote")
def test_ranks_agree_through_a_real_store(job):
    assert job.done.returncode == 0, job.done.stderr


TIMED = ("--duration", "300ms")


@runs("awkward.stops_making_calls", *TIMED)
def test_a_capture_ends_in_time_whatever_its_thread_goes_on_to_do(job):
    _, location = ended_well(job)
    assert len(traces(location)) == 3 and not cut_short(location)


@runs("awkward.interrupted", *TIMED)
def test_a_signal_handlers_exception_is_not_lost_in_a_visit(job):
    ended_well(job)


@runs("awkward.forked_server", *TIMED)
def test_of_a_forking_server_only_the_worker_is_a_source(job):
    output, location = ended_well(job)
    assert {info.source.pid for info in published(location) + reports(location)} == {int(output)}
    assert len(traces(location)) == 1 and "kerneltide:" not in job.done.stderr


@runs("awkward.compiles_in_a_capture", "--duration", "2s")
def test_no_capture_runs_while_the_job_compiles(job):
    _, location = ended_well(job)
    assert cut_short(location) == {"compilation": 1} and len(traces(location)) == 1


@runs("awkward.scope_across_captures", *TIMED)
def test_an_annotation_may_last_from_one_capture_into_the_next(job):
    ended_well(job)


@runs("awkward.profiles_beside_a_blocked_thread", *TIMED)
def test_the_jobs_profiler_works_while_our_thread_is_blocked(job):
    output, location = ended_well(job)
    assert output == "1\n" and cut_short(location) == {"other_profiler": 1}
    assert len(traces(location)) == 1


@runs("awkward.on_a_simulated_gpu")
def test_graph_captures_and_the_jobs_profiler_are_kept_clear_of_our_stop(job):
    assert job.done.returncode == 0, job.done.stderr
    assert job.done.stderr.count("simulated failure") == 1
    assert cut_short(job.location) == {"other_profiler": 1, "graph_capture": 2, "error": 1}


@runs("awkward.without_a_private_name", "--steps", "3")
def test_without_a_private_name_there_are_step_times_and_one_warning(job):
    _, location = ended_well(job)
    (warning,) = job.done.stderr.splitlines()
    assert "no torch._C._current_graph_task_id" in warning
    assert sum(len(i.step_times.wall_ns) for i in reports(location) if i.step_times) == 600
    assert reasons(location)[-1] == "unsupported_torch"


@runs("awkward.idle_then_training", "--report-interval", "1s")
def test_a_job_without_steps_says_so_until_it_takes_some(job):
    _, location = ended_well(job)
    assert reasons(location) == ["no_steps", ""] and len(traces(location)) == 1


@runs("awkward.paused_in_a_capture", "--duration", "10s")
def test_a_pause_ends_a_capture_and_holds_until_it_is_lifted(job):
    _, location = ended_well(job)
    assert reasons(location)[-2:] == ["paused", ""]
    assert cut_short(location) == {"paused": 1, "exit": 1}


@pytest.fixture(scope="module")
def gpu(torch_python):
    probe = "import torch; print(torch.accelerator.current_accelerator(check_available=True))"
    drivers = any(os.path.exists(f"/dev/{name}") for name in ("nvidiactl", "kfd", "dri", "dxg"))
    device = drivers and torch_python.run("-c", probe).stdout.strip()
    if device not in ("cuda", "xpu"):
        pytest.skip("needs a GPU, and KT_TEST_TORCH_PYTHON naming a PyTorch built for it")
    return device


@pytest.mark.gpu
def test_a_gpu_capture_has_kernels_and_names_the_gpu(gpu, torch_python, tmp_path):
    _, location = ended_well(run_job(torch_python, tmp_path, "plain", device=gpu))
    ((info, cpu),) = traces(location)
    assert info.gpu_events > 0 and cpu.correlation.any()
    assert info.devices[0].model and info.devices[0].uuid.startswith("GPU-")


@pytest.mark.gpu
def test_gpu_tracing_starts_again_after_each_capture(gpu, torch_python, tmp_path):
    job = run_job(torch_python, tmp_path, "two_optimizers", "--steps", "2", device=gpu)
    _, location = ended_well(job)
    counts = [info.gpu_events for info, _ in traces(location)]
    assert len(counts) >= 2 and min(counts) > 0
