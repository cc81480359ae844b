"""The finding `crash`, on simulated pulses. tests/fleet/test_real_failures.py has real ones."""

from itertools import permutations

import pytest

from kerneltide.demo.pulses import AUGMENT, SAVE_SHARD, PulseJob
from kerneltide.events.pulse import Ending
from kerneltide.fleet import view
from tests.support.pulses import Watch, edited
from tests.support.summaries import scrape

VALUE_ERROR = {"how": "exception", "name": "ValueError", "stack": AUGMENT}
BROKEN = {"how": "exception", "name": "RuntimeError", "message": "Connection closed by peer"}
SEGFAULT = {"how": "signal", "name": "SIGSEGV"}
TERMINATED = {"how": "signal", "name": "SIGTERM"}
CTRL_C = {"how": "exception", "name": "KeyboardInterrupt"}
VANISHED = {"how": "unknown"}
EXITED = {"how": "status", "name": "1"}
FULL_GPU = {"how": "exception", "name": "OutOfMemoryError", "message": "CUDA out of memory."}


def healthy(seconds=90, ranks=3):
    job = PulseJob("llm", ranks=ranks, ranks_per_host=1)
    return job, Watch().feed(job.run(seconds))


def ends(job, *endings):
    """Each is (seconds from now, fields), in the order of the ranks."""
    by_rank = {
        rank: Ending(time_ns=job.now_ns + round(after_s * 1e9), **fields)
        for rank, (after_s, fields) in enumerate(endings)
    }
    return job.end(by_rank)


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize(
    ("endings", "critical", "ranks", "name"),
    [
        ([(0.1, BROKEN), (0.3, TERMINATED), (0.2, VALUE_ERROR)], True, (2,), "ValueError"),
        ([(0.2, VANISHED), (0.1, FULL_GPU), (0.2, VANISHED)], True, (1,), "OutOfMemoryError: C"),
        ([(1, TERMINATED), (1.5, SEGFAULT), (0, BROKEN)], True, (1,), "SIGSEGV"),
        ([(0, BROKEN), (1, VANISHED), (0, BROKEN)], True, (1,), "an unknown cause"),
        ([(1, BROKEN), (0, BROKEN), (2, BROKEN)], True, (1,), "RuntimeError: Connection"),
        ([(0, BROKEN), (0.5, TERMINATED), (0, BROKEN)], False, (1,), "SIGTERM"),
        ([(0, CTRL_C), (0.2, VALUE_ERROR), (0, CTRL_C)], False, (0, 2), "KeyboardInterrupt"),
        ([(1, VANISHED), (1, VANISHED), (0, BROKEN)], False, (0, 1), "an unknown cause"),
        ([(0, EXITED), (1, EXITED), (1, TERMINATED)], False, (0,), "exit status 1"),
    ],
)
def test_one_alert_names_the_first_failure_in_any_order_of_arrival(
    endings, critical, ranks, name, order
):
    job, watch = healthy(65)
    pulses = ends(job, *endings)
    (crash,) = watch.feed(pulses[at] for at in order).look()
    assert (len(watch.seen), bool(watch.critical_s), crash.ranks) == (1, critical, ranks)
    assert crash.causes[0].name.startswith(name)
    assert view.workloads([watch.fleet], watch.fleet.state.now_ms)[0].earlier == []


def test_it_gives_the_type_and_stack_and_resolves_after_an_hour_without_any_message():
    job, watch = healthy()
    (crash,) = watch.feed(ends(job, (1, TERMINATED), (0, VALUE_ERROR), (1, BROKEN))).look()
    assert crash.text == (
        "llm crashed: rank 1 raised ValueError in `augment` (data/transforms.py:88). "
        "2 other ranks ended with it."
    )
    assert crash.causes[0].stack == AUGMENT
    late = scrape(watch.fleet, after_s=3500)
    assert [late[name][0][1] for name in ("incident_page", "workload_crashed")] == [1, 1]
    assert "incident_page" not in scrape(watch.fleet, after_s=3700)
    (workload,) = view.workloads([watch.fleet], watch.fleet.state.now_ms + 3_700_000)
    assert (workload.state, workload.earlier[0].silent) == ("crashed", False)


def test_it_is_due_within_seconds_though_other_nodes_never_say_more():
    job, watch = healthy()
    watch.feed([*ends(job, (0, VALUE_ERROR)), *job.hang(5, {})])
    assert [crash.severity for crash in watch.look(after_s=10)] == ["page"]
    # Or the warning for silence would follow.
    assert scrape(watch.fleet, after_s=1200)["workload_ongoing"][0][1] == 0


def test_ranks_that_wait_for_a_crashed_one_raise_no_second_critical_alert():
    job, watch = healthy()
    watch.feed([*ends(job, (0, VALUE_ERROR)), *job.hang(120, {})])
    assert [(f.kind, f.severity) for f in watch.look()] == [("crash", "page"), ("hang", "notice")]


def test_it_resolves_when_the_job_is_back_and_not_when_it_only_starts():
    job, watch = healthy()
    watch.feed(ends(job, *[(0, VALUE_ERROR)] * 3))
    job.restart()
    watch.feed([*job.hang(20, {}), *ends(job, *[(0, FULL_GPU)] * 3)])
    (crash,) = watch.look()
    assert (crash.name, watch.state()) == ("ValueError", "crashed")
    assert crash.text.endswith("There has been 1 more failure since.")
    job.restart()
    assert watch.feed(job.run(5)).look() == []
    assert (len(watch.seen), watch.state()) == (1, "running")


def test_a_failure_in_the_first_minute_is_a_notice_and_hides_no_later_one():
    job, watch = healthy(30)
    (crash,) = watch.feed(ends(job, *[(0, VALUE_ERROR)] * 3)).look()
    assert crash.severity == "notice"
    job.restart()
    (crash,) = watch.feed([*job.hang(90, {}), *ends(job, *[(0, FULL_GPU)] * 3)]).look()
    assert (crash.name, crash.severity) == ("OutOfMemoryError", "page")


def test_a_clean_or_cancelled_job_is_not_shown_as_crashed():
    job, watch = healthy()
    assert (watch.feed(job.end()).seen, watch.state(), watch.state(1000)) == ({}, "recent", "ended")
    job, watch = healthy()
    assert watch.feed(ends(job, *[(0, TERMINATED)] * 3)).state() == "recent"


@pytest.mark.parametrize(("used_gib", "severity"), [(8, "notice"), (63, "page")])
def test_a_process_that_vanishes_with_full_memory_has_crashed(used_gib, severity):
    job, watch = healthy(ranks=1)
    (crash,) = watch.feed(edited(ends(job, (0, VANISHED)), host_bytes=used_gib << 30)).look()
    assert crash.severity == severity


def test_a_time_out_after_a_hang_recalls_the_late_rank():
    job, watch = healthy()
    watch.feed(job.hang(90, {2: SAVE_SHARD}))
    timed_out = BROKEN | {"message": "Timed out waiting 90000ms for recv operation to complete"}
    (crash,) = watch.feed(ends(job, (0, timed_out), (0.1, BROKEN), (1, TERMINATED))).look()
    assert crash.severity == "page"
    assert "The job had hung, waiting for rank 2." in crash.text
    (workload,) = view.workloads([watch.fleet], watch.fleet.state.now_ms)
    assert [(each.kind, each.ranks) for each in workload.earlier] == [("hang", (2,))]
