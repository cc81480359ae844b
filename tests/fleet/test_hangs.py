"""The finding `hang`, on simulated pulses. tests/fleet/test_real_jobs.py has real ones."""

import pytest
from msgspec.structs import replace

from kerneltide.agent.job.settings import default_pulse_s
from kerneltide.demo.pulses import AUGMENT, BACKWARD, FORWARD, SAVE_SHARD, PulseJob
from kerneltide.events.pulse import Ending, GroupProgress, StackTimes
from kerneltide.fleet.core import Fleet
from tests.support.pulses import Watch, edited, without
from tests.support.summaries import scrape

LATE = {0: SAVE_SHARD}


def healthy(ranks=4, seconds=60, **options):
    job = PulseJob("llm", ranks=ranks, **{"ranks_per_host": 2} | options)
    return job, Watch().feed(job.run(seconds))


def growing(per_pulse):
    return lambda own: own.number * per_pulse


def test_it_names_the_late_rank_within_two_minutes_and_resolves():
    job, watch = healthy(8)
    began_s = watch.now_s
    (hang,) = watch.feed(job.hang(75, {7: SAVE_SHARD})).look()
    assert hang.text == (
        f"llm has made no step for 70 s. Ranks 0-6 wait in all-reduce {job.steps + 1}; "
        "rank 7 has not entered it, and is in `save_shard` (ckpt.py:41)."
    )
    assert (hang.ranks, hang.places[0].host, watch.state()) == ((7,), "sim-3", "hung")
    assert [(c.name, c.stack) for c in hang.causes] == [("save_shard (ckpt.py:41)", SAVE_SHARD)]
    assert 60 <= watch.critical_s[hang.id] - began_s <= 75
    assert watch.feed(job.run(10)).look() == []
    assert (len(watch.seen), watch.state()) == (1, "running")


def test_a_large_jobs_rarer_pulses_still_name_it_within_two_minutes():
    job, watch = healthy(64, pulse_s=default_pulse_s(64))
    began_s = watch.now_s
    (hang,) = watch.feed(job.hang(100, {50: SAVE_SHARD})).look()
    assert hang.ranks == (50,) and watch.critical_s[hang.id] - began_s <= 90


def test_the_time_out_grows_with_the_step():
    job, watch = healthy(step_s=30, seconds=600)
    assert watch.feed(job.hang(250, LATE)).seen == {}
    assert watch.feed(job.hang(100, LATE)).critical_s


def test_a_rank_that_is_held_up_in_another_group_is_not_blamed():
    """Rank 3 keeps rank 2 in their pair's group, and so both are late for the whole job's."""

    def groups(own):
        rank = own.source.rank
        whole = GroupProgress(group="0", entered=10 + (rank < 2), completed=10, name="allreduce")
        pair = GroupProgress(group=str(1 + rank // 2), entered=5 + (rank == 2), completed=5)
        return whole, pair

    job, watch = healthy()
    (hang,) = watch.feed(edited(job.hang(90, {3: AUGMENT}), groups=groups)).look()
    assert hang.ranks == (3,)
    assert "Ranks 0-1 wait in all-reduce 11 of group 0; rank 2 waits in" in hang.text


def test_a_late_rank_is_named_though_gloo_counts_an_earlier_collective_as_its_last_to_end():
    def groups(own):
        rank = own.source.rank
        whole = GroupProgress(group="0", entered=7 + (rank < 2), completed=7, name="allreduce")
        pair = GroupProgress(group="1", entered=5, completed=5 if rank == 1 else 2)
        return (whole, pair) if rank else (whole,)

    job, watch = healthy(3)
    (hang,) = watch.feed(edited(job.hang(90, {2: AUGMENT}), groups=groups)).look()
    assert hang.ranks == (2,) and "rank 2 has not entered it" in hang.text


def test_stacks_decide_where_there_are_no_counters():
    job, watch = healthy()
    (hang,) = watch.feed(edited(job.hang(90, {2: AUGMENT}), groups=())).look()
    assert hang.ranks == (2,)


@pytest.mark.parametrize("late", [{}, dict.fromkeys(range(4), AUGMENT)])
def test_nobody_is_blamed_where_all_ranks_are_alike(late):
    job, watch = healthy()
    (hang,) = watch.feed(job.hang(90, late)).look()
    assert (hang.ranks, hang.severity) == ((), "page")
    assert hang.text.endswith("No rank stands out.")


@pytest.mark.parametrize(("silent", "words"), [("stopped", "is stopped"), ("blocked", "the GIL")])
def test_a_silent_rank_is_named(silent, words):
    job, watch = healthy()
    (hang,) = watch.feed(edited(job.hang(90, {}), [1], silent=silent)).look()
    assert (hang.ranks, hang.severity) == ((1,), "page")
    assert words in hang.text


def test_a_killed_rank_is_named_for_as_long_as_the_others_wait():
    job, watch = healthy(seconds=90)
    watch.feed(job.end({1: Ending(how="unknown", time_ns=job.now_ns)}))
    hang, crash = watch.feed(job.hang(1200, {})).look()
    assert (hang.kind, hang.ranks, hang.severity) == ("hang", (1,), "page")
    assert "rank 1 was killed" in hang.text
    assert (crash.kind, crash.severity) == ("crash", "notice")


def test_a_node_that_dies_with_its_shipper_is_named():
    job, watch = healthy()
    (hang,) = watch.feed(without(job.hang(90, {}), [2, 3])).look()
    assert (hang.ranks, hang.severity) == ((2, 3), "page")


def test_one_of_several_single_processes_can_hang_in_a_busy_loop():
    job, watch = healthy(1)
    other = PulseJob("llm", ranks=1, now_ns=job.now_ns)
    lines = lambda own: (*AUGMENT[:-1], f"augment (data/transforms.py:{own.number % 3})")  # noqa: E731
    looping = edited(job.hang(90, {0: AUGMENT}), stack=lines, cpu_ns=growing(5 * 10**9))
    for mine, theirs in zip(looping, other.run(90), strict=True):
        watch.feed([mine, replace(theirs, host="other")])
    (hang,) = watch.look()
    assert (hang.ranks, hang.places[0].host, hang.severity) == ((0,), "sim-0", "page")


def test_logging_is_no_progress():
    job, watch = healthy()
    logs = (*SAVE_SHARD, "emit (stdlib/logging/__init__.py:9)")
    stack = lambda own: logs if own.number % 2 else SAVE_SHARD  # noqa: E731
    assert watch.feed(edited(job.hang(90, LATE), [0], io_bytes=growing(5000), stack=stack)).look()


WORK = {
    "saves": {"io_bytes": growing(10**6)},
    "compiles": {"compile_ns": growing(10**9)},
    "evaluates": {"stack": lambda own: FORWARD if own.number % 2 else AUGMENT},
    "is paused": {"not_captured": "paused"},
}


@pytest.mark.parametrize("work", WORK)
def test_no_hang_while_the_others_wait_for_a_rank_that(work):
    job, watch = healthy()
    watch.feed(edited(job.hang(600, LATE), [0], **WORK[work]))
    assert watch.feed(job.run(20)).seen == {}


def test_samples_between_two_pulses_show_progress():
    job, watch = healthy(1)
    stacks = StackTimes.of(process=0, stack=["\n".join(AUGMENT), "\n".join(FORWARD)], time_ns=1)
    assert watch.feed(replace(p, stacks=stacks) for p in job.hang(300, {0: AUGMENT})).seen == {}


def test_no_hang_at_start_up_or_in_an_idle_server_or_after_the_others_have_finished():
    assert Watch().feed(PulseJob().hang(600, LATE)).seen == {}
    job, watch = healthy(serving=True)
    assert watch.feed(job.hang(600, LATE)).seen == {}
    job, watch = healthy()
    watch.feed(job.end(dict.fromkeys([1, 2, 3], Ending(how="clean", time_ns=job.now_ns))))
    assert watch.feed(job.hang(600, LATE)).seen == {}


def test_a_server_that_is_stuck_in_its_model_hangs():
    job, watch = healthy(1, serving=True)
    stack = ("_call_impl (site-packages/torch/nn/modules/module.py:9)", "forward (model.py:5)")
    assert watch.feed(job.hang(90, {0: stack})).critical_s


@pytest.mark.parametrize("saving_before", [0, 20])
@pytest.mark.parametrize("later_s", [1, 45, 400])
def test_no_critical_alert_when_the_saving_node_is_last_back_from_an_outage(saving_before, later_s):
    job, watch = healthy()
    saving = lambda seconds: edited(job.hang(seconds, LATE), [0], **WORK["saves"])  # noqa: E731
    watch.feed(saving(saving_before))
    backlog = [*job.run(0 if saving_before else 300), *saving(600)]
    watch.feed(without(backlog, [0, 1]), at_s=job.now_ns / 1e9)
    meanwhile = saving(later_s)
    watch.feed(without(meanwhile, [0, 1]))
    watch.feed(without([*backlog, *meanwhile], [2, 3]), at_s=job.now_ns / 1e9)
    assert watch.feed(job.run(10)).critical_s == {}
    assert watch.look() == []


def test_ranks_without_pulses_keep_it_a_notice():
    job = PulseJob(ranks=4)
    (hang,) = Watch().feed(without([*job.run(60), *job.hang(90, LATE)], [0])).look()
    assert hang.severity == "notice"
    assert "1 of its 4 ranks send no pulses" in hang.text


def test_clocks_of_nodes_are_not_compared():
    job, watch = PulseJob(ranks=4, ranks_per_host=2), Watch()
    names = ("began_ns", "start_ns", "end_ns", "last_step_ns")
    skew = {name: lambda own, name=name: getattr(own, name) - 3600 * 10**9 for name in names}
    assert watch.feed(edited([*job.run(60), *job.hang(50, LATE)], [2, 3], **skew)).seen == {}
    (hang,) = watch.feed(edited(job.hang(25, LATE), [2, 3], **skew)).look()
    assert hang.ranks == (0,)


def test_a_hang_is_found_in_a_recording_that_is_published_all_at_once():
    job = PulseJob(ranks=4, ranks_per_host=2)
    assert Watch().feed([*job.run(60), *job.hang(90, LATE)], at_s=2e9).critical_s


def test_a_pause_that_keeps_ending_by_itself_stops_being_critical_until_it_is_far_longer():
    job, watch = healthy()
    for _ in range(4):
        watch.feed([*job.hang(100, LATE), *job.run(30)])
    assert (len(watch.seen), len(watch.critical_s)) == (4, 2)
    assert len(watch.feed(job.hang(220, LATE)).critical_s) == 3


def test_a_restart_resolves_a_hang_whose_processes_never_said_goodbye():
    job, watch = healthy()
    watch.feed(job.hang(90, LATE))
    job.restart()
    assert watch.feed(job.run(45)).look() == []


def test_restarts_and_repeats_change_no_byte_of_the_state():
    job = PulseJob(ranks=4, ranks_per_host=2)
    pulses = [*job.run(65), *job.hang(80, LATE)]
    pulses += job.end({0: Ending(how="signal", name="SIGSEGV", time_ns=job.now_ns, stack=BACKWARD)})
    steady, restarted = Watch().feed(pulses), Watch()
    for at in range(len(pulses)):
        restarted.fleet = Fleet.restore(steady.fleet.config, restarted.fleet.snapshot())
        restarted.feed(pulses[max(at - 3, 0) : at + 1])
    assert restarted.fleet.snapshot() == steady.fleet.snapshot()
    assert {finding.kind for finding in restarted.look(60)} == {"hang", "crash"}


def test_processes_are_forgotten():
    job, watch = healthy(seconds=5)
    for _ in range(20):
        job.restart()
        watch.feed(job.run(10))
    watch.feed(job.run(1000))
    held = {labels["what"]: count for labels, count in scrape(watch.fleet)["fleet_held"]}
    assert held["processes"] == 4
