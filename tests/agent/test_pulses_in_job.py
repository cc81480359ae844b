"""Pulses of real PyTorch jobs that slow down, hang and die."""

import os
import shutil
import signal
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from kerneltide.events.pulse import Pulse
from kerneltide.log.location import LogLocation
from kerneltide.log.topics import TopicsConfig
from tests.agent.helpers import JOBS, messages, reports, step_numbers, traces
from tests.support.processes import KERNELTIDE, Process
from tests.support.waiting import wait_until

SCRIPT = JOBS / "troubled.py"
#: Before this, a shipper sees a status only if the process's parent is slow to collect it.
HAS_EXIT_INFO = tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 15)


@contextmanager
def running(python, folder, name, *options, env=None):
    location = LogLocation(data=str(folder / "log"), topics=TopicsConfig(partitions=2))
    with closing(location.open()) as log:
        log.ensure_topics()
    env = python.env | {"KERNELTIDE_DATA": location.data, **(env or {})}
    env["KERNELTIDE_SPOOL"] = spool = folder / "spool"
    agent = [*KERNELTIDE, "agent", "--workload", "w", "--report-interval", "1s", *options, "--"]
    try:
        with Process([*agent, python, SCRIPT, name], folder / "out", env=env, cwd=folder) as job:
            try:
                yield job, location
            finally:
                (folder / "release").touch()
            assert job.wait(120) == 0, job.output
        wait_until(lambda: not [*spool.glob("*/live/*.last"), *spool.glob("*/queue/*")], 60)
        assert "could not" not in job.output
    finally:
        shutil.rmtree(spool, ignore_errors=True)


def of_rank(location, rank):
    return [own for own in reports(location) if own.source.rank == rank]


def frame_of(function, text):
    """The frame of the first line of this function that holds `text`."""
    lines = SCRIPT.read_text().splitlines()
    start = lines.index(f"def {function}():")
    line = next(at for at in range(start, len(lines)) if text in lines[at]) + 1
    return f"{function} (troubled.py:{line})"


def test_each_way_to_end_is_told(torch_python, tmp_path):
    with running(torch_python, tmp_path, "endings") as (job, location):
        note = wait_until(lambda: next(tmp_path.glob("spool/*/live/*.status"), None), 120)
        assert note.read_text() == "-9"
    told = {own.source.rank: own.ending for own in reports(location) if own.ending}
    raised = ("exception", "ValueError")
    expected = [
        *[("clean", ""), raised, ("exception", "RuntimeError"), raised, ("clean", "")],
        *[("status", "3"), ("status", "4"), ("signal", "SIGINT"), ("signal", "SIGTERM")],
        *[("signal", "SIGKILL"), ("signal", "SIGSEGV"), raised, raised, raised],
    ]
    for rank, (how, name) in enumerate(expected):
        if HAS_EXIT_INFO or rank not in (6, 8, 9, 10):
            assert (told[rank].how, told[rank].name) == (how, name), rank
        if (how, name) == raised:
            assert told[rank].stack[-1] == frame_of("raises", "raise V") and not told[rank].message
    assert "can't allocate memory" in told[2].message
    assert any(frame.startswith("run_a_while ") for frame in told[9].stack)
    assert "0 1 1 1 0 3 4 -2 -15 -9 -11 0 0 1 1" in " ".join(job.output.split())
    assert "secret" not in repr(reports(location)) and "kerneltide/agent/job/" not in job.output


@pytest.fixture(scope="module")
def troubles(torch_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("troubles")
    with running(torch_python, folder, "troubles") as (job, location):
        try:
            job.wait_until(
                lambda: {3, 4} <= {own.source.rank for own in reports(location) if own.silent}, 120
            )
        finally:
            os.kill(int((folder / "stopped.pid").read_text()), signal.SIGCONT)
            os.close(os.open(folder / "gil.fifo", os.O_WRONLY | os.O_NONBLOCK))
    return location


def innermost_ns(location, rank, slow):
    times = Counter()
    for pulse in messages(location, Pulse):
        rows = pulse.stacks
        for at, stack in enumerate(rows.text(rows.stack)):
            if pulse.ranks[rows.process[at]].source.rank == rank and rows.slow[at] == slow:
                times[stack.split("\n")[-1]] += int(rows.time_ns[at])
    return times


def test_a_slow_function_and_a_pause_are_named_with_their_lines_and_kept_apart(troubles):
    usual, slow = innermost_ns(troubles, 0, 0), innermost_ns(troubles, 0, 1)
    augment, pause = frame_of("augment", "sleep"), frame_of("save_shard", "sleep")
    assert usual.most_common(1)[0][0] == augment and pause not in usual
    assert slow[pause] == pytest.approx(3e9, rel=0.4)
    times = [own.step_times for own in of_rank(troubles, 0) if own.step_times]
    plain_ns = sum(
        ns for t in times for ns, on in zip(t.wall_ns, t.profiled, strict=True) if not on
    )
    assert (usual + slow).total() == pytest.approx(plain_ns, rel=0.3)


def test_stacks_hold_no_absolute_path_and_nothing_of_the_agent(troubles):
    texts = {text for pulse in messages(troubles, Pulse) for text in pulse.stacks.strings}
    paths = {frame.partition(" (")[2] for text in texts for frame in text.split("\n")}
    assert {path.split("/")[0].split(":")[0] for path in paths} <= {
        *("", "troubled.py", "site-packages", "stdlib", "<string>")
    }
    assert not any("kerneltide" in path or str(Path.home()) in path for path in paths)


def test_one_pulse_holds_all_the_ranks_of_a_node(troubles):
    assert max(len(pulse.ranks) for pulse in messages(troubles, Pulse)) >= 4
    numbers = [own.number for own in of_rank(troubles, 0) if not own.silent]
    assert numbers == list(range(len(numbers)))


def test_the_jobs_own_io_is_counted_and_not_the_agents(troubles):
    own = of_rank(troubles, 0)
    first = next(at for at, one in enumerate(own) if "augment" in " ".join(one.stack))
    assert any(info.source.rank == 0 for info, _ in traces(troubles))
    assert 5_000_000 <= own[-1].io_bytes - own[first].io_bytes < 5_002_000


def test_garbage_collection_is_timed_and_named(troubles):
    own = of_rank(troubles, 1)
    sampled = innermost_ns(troubles, 1, 0) + innermost_ns(troubles, 1, 1)
    assert own[-1].gc_ns > own[0].gc_ns + 10**8
    assert 0 < sampled["[garbage collection]"] < own[-1].gc_ns + 10**9


def test_a_leak_shows_with_its_limit_also_in_a_worker(troubles):
    own, with_worker = of_rank(troubles, 1), of_rank(troubles, 2)
    assert max(one.host_bytes for one in own) - own[0].host_bytes > 30_000_000
    assert 0 < own[-1].host_limit_bytes - own[-1].host_bytes <= 2**30
    assert max(one.host_bytes for one in with_worker) - with_worker[0].host_bytes > 50_000_000


@pytest.mark.parametrize(("rank", "silence"), [(3, "blocked"), (4, "stopped")])
def test_the_shipper_speaks_for_a_silent_process_until_it_is_back(troubles, rank, silence):
    own = of_rank(troubles, rank)
    at = max(at for at, one in enumerate(own) if one.silent)
    last = next(one for one in own[at::-1] if not one.silent)
    assert (own[at].silent, own[at].step_times) == (silence, None) and own[at].stack
    assert (own[at].number, own[at].steps, own[at].stack) == (last.number, last.steps, last.stack)
    assert own[at].end_ns > last.end_ns and own[-1].ending.how == "clean"
    assert sum(len(one.step_times.wall_ns) for one in own if one.step_times) == own[-1].steps


def test_a_hang_shows_who_waits_in_which_collective_and_where_the_late_rank_is(
    torch_python, tmp_path
):
    def latest():
        return {own.source.rank: own for own in reports(location)}

    def named():
        groups = (group for own in latest().values() for group in own.groups)
        return sum(group.entered == 8 and group.name != "" for group in groups) == 2

    with running(torch_python, tmp_path, "late_rank") as (job, location):
        job.wait_until(lambda: named() and "wait_for_release" in str(latest()[2].stack), 120)
        last = latest()
    seen = {
        rank: {g.members: (g.group, g.entered, g.name * (g.entered == 8)) for g in own.groups}
        for rank, own in last.items()
    }
    waiting, first, second = ("0", 8, "all_reduce"), ("1", 3, ""), ("2", 5, "")
    assert seen == {
        0: {"0-2": waiting, "0-1": first},
        1: {"0-2": waiting, "0-1": first, "1-2": second},
        2: {"0-2": ("0", 7, ""), "1-2": second},
    }
    # Gloo's threads enter their ends in any order, so the last entered may be an earlier one.
    assert all(0 < g.completed <= min(g.entered, 7) for own in last.values() for g in own.groups)
    assert last[1].stack[-1] == "[wait]"
    # Every step had been sent, although none had followed to make the agent count them.
    assert last[0].steps == of_rank(location, 0)[-1].steps > 0


def test_a_capture_waits_for_a_collective_that_it_has_seen_begin(torch_python, tmp_path):
    # With these, a write to a recording that has been freed is a segmentation fault.
    env = {"MALLOC_MMAP_THRESHOLD_": 16384, "MALLOC_TOP_PAD_": 0}
    options = ("--budget", "100%", "--min-interval", "0", "--stacks-every", "0")
    name = "collective_outlasts_a_capture"
    with running(torch_python, tmp_path, name, *options, env=env) as (job, location):
        pass
    assert job.output.split()[-2:] == ["0", "0"], job.output
    own = [cpu for info, cpu in traces(location) if info.source.rank == 0]
    assert [len(step_numbers(cpu)) for cpu in own] == [3, 3]
