"""Which function and line a slowdown is put down to, from simulated stacks."""

import pytest

from kerneltide.events.capture import Device, Source, StepTimes
from kerneltide.events.pulse import FRAME_SEPARATOR, Pulse, RankPulse, StackTimes
from kerneltide.slowdown.explanation import explain, profile_of
from kerneltide.slowdown.sampled import MAX_STACKS, MAX_WATCHED

TRAIN = "<module> (train.py:90);main (train.py:80);train (train.py:{})"
CALL = "_call_impl (site-packages/torch/nn/modules/module.py:1700)"
FORWARD = f"{TRAIN.format(41)};{CALL};forward (model.py:12)"
BACKWARD = f"{TRAIN.format(42)};backward (site-packages/torch/autograd/__init__.py:354)"
AUGMENT = f"{TRAIN.format(40)};__getitem__ (data/set.py:9);augment (data/transforms.py:88)"
USUAL = {FORWARD: 35, BACKWARD: 60, AUGMENT: 5}
TRAINER = (
    "<module> (run.py:70);train (site-packages/transformers/trainer.py:2200);"
    "_inner_training_loop (site-packages/transformers/trainer.py:{})"
)


def profile(*ranks, devices=()):
    """Each rank is its stacks' milliseconds in a step."""
    rows = [
        (at, stack.replace(";", FRAME_SEPARATOR), round(ms * 10**6))
        for at, stacks in enumerate(ranks)
        for stack, ms in stacks.items()
    ]
    times = {"began_ns": 0, "start_ns": 0, "end_ns": 1, "number": 0}
    own = tuple(
        RankPulse(
            source=Source("job", "node", at),
            run=str(at),
            world_size=len(ranks),
            devices=devices,
            step_times=StepTimes(0, (round(sum(stacks.values()) * 10**6),), (False,)),
            **times,
        )
        for at, stacks in enumerate(ranks)
    )
    process, stack, time_ns = map(list, zip(*rows, strict=True))
    table = StackTimes.of(process=process, stack=stack, time_ns=time_ns)
    return profile_of([], [Pulse(workload="job", host="node", time_ns=1, ranks=own, stacks=table)])


def causes(before, after, **options):
    found = explain(profile(before, **options), profile(after, **options)).causes
    assert sum(c.added_ns for c in found) == round(
        (sum(after.values()) - sum(before.values())) * 1e6
    )
    return [(cause.kind, cause.name, round(cause.added_ns / 10**6)) for cause in found]


@pytest.mark.parametrize(
    "added, kind, name",
    [
        ({AUGMENT: 25}, "host", "augment (data/transforms.py:88)"),
        (
            {f"{AUGMENT};resize (site-packages/PIL/Image.py:2300);copy (stdlib/copy.py:70)": 20},
            "host",
            "augment (data/transforms.py:88)",
        ),
        (
            {f"{AUGMENT};<listcomp> (data/transforms.py:88)": 20},
            "host",
            "augment (data/transforms.py:88)",
        ),
        (
            {AUGMENT.replace("88", str(line)): 7 + (line == 91) for line in (89, 90, 91)}
            | {AUGMENT: 3},
            "host",
            "augment (data/transforms.py:91)",
        ),
        (
            {f"{AUGMENT};{name} (data/ops.py:3)": 5 for name in ("flip", "crop", "blur", "tint")},
            "host",
            "augment (data/transforms.py:88)",
        ),
        (
            {f"{FORWARD};{name} (model.py:30);norm (model.py:7)": 5 for name in "abcd"},
            "host",
            "norm (model.py:7)",
        ),
        ({TRAIN.format(45): 20}, "host", "train (train.py:45)"),
        (
            {f"{stack};[garbage collection]": 10 for stack in (FORWARD, AUGMENT)},
            "gc",
            "garbage collection",
        ),
        (
            {f"{TRAIN.format(47)};tidy (train.py:9);[garbage collection]": 20},
            "gc",
            "garbage collection in tidy (train.py:9)",
        ),
        (
            {f"{TRAIN.format(48)};save (site-packages/torch/serialization.py:900)": 20},
            "checkpoint",
            "checkpointing in train (train.py:48)",
        ),
        (
            {f"{FORWARD};checkpoint (site-packages/torch/utils/checkpoint.py:400)": 20},
            "host",
            "forward (model.py:12)",
        ),
        (
            {f"{TRAIN.format(39)};_get_data (site-packages/torch/utils/data/dataloader.py:9)": 20},
            "host",
            "waiting for DataLoader workers in train (train.py:39)",
        ),
    ],
)
def test_one_cause_is_named(added, kind, name):
    assert causes(USUAL, USUAL | added) == [(kind, name, 20)]


def test_two_causes_in_the_loop_stay_two():
    added = {
        AUGMENT: 12,
        f"{TRAIN.format(44)};log (log.py:5)": 6,
        f"{TRAIN.format(46)};ema (ema.py:8)": 5,
    }
    assert [name for _, name, _ in causes(USUAL, USUAL | added)] == [
        *("augment (data/transforms.py:88)", "log (log.py:5)", "ema (ema.py:8)")
    ]


def test_a_helper_that_is_slow_for_one_caller_names_that_caller():
    before = {f"{FORWARD};spin (util.py:4)": 100}
    after = before | {f"{AUGMENT};spin (util.py:4)": 20}
    assert causes(before, after) == [("host", "augment (data/transforms.py:88)", 20)]


def test_lines_that_a_release_moved_are_not_blamed():
    before = {TRAIN.format(41): 70, TRAIN.format(42): 30}
    after = {TRAIN.format(42): 70, TRAIN.format(43): 30, TRAIN.format(40): 20}
    assert causes(before, after) == [("host", "train (train.py:40)", 20)]


def test_under_a_trainer_its_function_is_named_and_not_the_line_that_started_it():
    before = {f"{TRAINER.format(2500)};{CALL};forward (model.py:12)": 100}
    logging = f"{TRAINER.format(2600)};log (site-packages/transformers/trainer.py:3500)"
    after = before | {f"{logging};dumps (stdlib/json/__init__.py:200)": 20}
    assert causes(before, after) == [("host", "log (transformers/trainer.py:3500)", 20)]


def test_without_a_capture_a_gpu_jobs_waiting_lines_are_not_blamed():
    item, gpu = f"{TRAIN.format(43)};[item]", (Device(0),)
    unexplained = [("unexplained", "unexplained", 20)]
    assert causes(USUAL, USUAL | {item: 20}, devices=gpu) == unexplained
    assert causes(USUAL, USUAL | {BACKWARD: 80}, devices=gpu) == unexplained
    assert causes(USUAL, USUAL | {AUGMENT: 25}, devices=gpu)[0][1].startswith("augment")


def test_for_a_late_rank_the_cause_is_what_that_rank_does():
    ranks = [USUAL | {BACKWARD: 80}] * 64
    ranks[41] = USUAL | {AUGMENT: 25}
    after = profile(*ranks)
    found = explain(profile(*[USUAL] * 64), after)
    assert found.late_ranks == (41,)
    assert [(c.name, c.added_ns) for c in found.causes] == [
        ("augment (data/transforms.py:88)", 20 * 10**6)
    ]
    assert len(after.sampled.watched) == MAX_WATCHED


def test_ranks_that_are_late_in_turn_are_blamed_for_the_waits():
    each = USUAL | {f"{FORWARD};[garbage collection]": 5, BACKWARD: 75}
    found = explain(profile(*[USUAL] * 4), profile(*[each] * 4))
    assert (found.causes[0].kind, found.causes[0].added_ns, found.late_ranks) == (
        "gc",
        20 * 10**6,
        (),
    )


def test_stacks_are_bounded_and_keep_their_function():
    many = {f"{AUGMENT};f{n} (site-packages/PIL/Image.py:{n})": 0.01 for n in range(2000)}
    assert len(profile(USUAL | many).sampled.stacks) <= MAX_STACKS
    assert causes(USUAL, USUAL | many) == [("host", "augment (data/transforms.py:88)", 20)]


def test_a_faster_step_has_no_causes():
    assert explain(profile(USUAL), profile(USUAL | {FORWARD: 20})).causes == ()
