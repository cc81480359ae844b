"""`compare` with pulses: every step's wall time, labels as sides, and causes."""

import json
from contextlib import closing

import pytest

from kerneltide.agent.publish import without_events
from kerneltide.demo.faults import KernelDrift
from kerneltide.demo.pulses import AUGMENT, SAVE_SHARD, PulseJob
from kerneltide.events.capture import CaptureInfo, Source, StepTimes
from kerneltide.wire.codec import encode
from tests.support import recordings
from tests.support.pipeline import send
from tests.support.recordings import START_NS, job, new_log, publish

SIDES = ("--baseline", "release=v41", "--test", "release=v42", "--data", "log")


@pytest.fixture
def log(tmp_path):
    with closing(new_log(tmp_path / "log")) as opened:
        yield opened


def pulse(log, extra=lambda step: (), workload="train", seconds=120):
    """Two releases of a job with steps of 0.24 s, the second with `extra` time in them."""
    pulsing = PulseJob(workload, ranks=2, step_s=0.24, labels={"release": "v41"})
    pulses = pulsing.run(seconds)
    pulsing.labels = {"release": "v42"}
    pulsing.restart()
    pulses += pulsing.run(seconds, extra)
    send(log, [("cpu", encode(each), each.key) for each in pulses])


def capture(log, **options):
    """Three rounds of each release. They are alike, unless the options give a fault."""
    for index in range(6):
        labels = {"release": "v41" if index < 3 else "v42"}
        publish(log, *(own.with_info(labels=labels) for own in job(**options).round(index)))


def compared(kt, *args, status=0):
    args = args or SIDES
    ran = kt("compare", *args, "--fail-above", "5%", "--format", "json", status=status)
    found = json.loads(ran.out)
    return found | {row["measure"]: row for row in found["sheets"]["Overall_Changes"]}


def pause(step):
    return [(SAVE_SHARD, 5.0)] * (step % 50 == 49)


def test_a_pause_that_no_capture_holds_fails_the_gate_and_is_named(kt, log):
    capture(log)
    pulse(log, pause)
    found = compared(kt, status=3)
    assert abs(found["step time"]["change %"]) < 1
    assert found["step wall time"]["baseline ms"] == pytest.approx(240, rel=0.01)
    assert found["step wall time"]["test ms"] == pytest.approx(340, rel=0.03)
    assert found["gate"]["reason"].startswith("step wall time +4")
    assert "save_shard (ckpt.py:41)" in found["causes"][0]["name"]
    added_ms = sum(cause["added_us"] for cause in found["causes"]) / 1000
    assert added_ms == pytest.approx(found["step wall time"]["change ms"], abs=0.001)


def test_an_unchanged_job_passes_and_is_given_no_cause(kt, log):
    capture(log)
    pulse(log)
    assert compared(kt)["gate"]["outcome"] == "pass"
    said = kt("compare", *SIDES).out
    assert "Step wall time goes from 240 ms to 240 ms" in said and "added time" not in said


def test_one_long_evaluation_fails_no_gate_and_passes_none(kt, log):
    capture(log)
    pulse(log, lambda step: [(SAVE_SHARD, 30.0)] * (step == 200))
    assert compared(kt)["gate"]["outcome"] == "inconclusive"


def test_a_slow_start_is_left_out(kt, log):
    pulse(log, lambda step: [(AUGMENT, 20.0)] * (step < 2))
    assert compared(kt)["gate"]["outcome"] == "pass"


def test_pulses_alone_are_enough_in_the_log_and_in_a_recording(kt, log, tmp_path):
    pulse(log, lambda step: [(AUGMENT, 0.06)])
    said = kt("compare", *SIDES).said
    assert "is host time in augment (data/transforms.py:88)" in said and "(simulated)" in said
    recordings.record(log, tmp_path / "day.avro")
    sides = ("--baseline", "day.avro@release=v41", "--test", "day.avro@release=v42")
    assert compared(kt, *sides, status=3) == compared(kt, status=3)
    assert "step time" not in compared(kt, status=3)


def test_a_side_without_captures_is_compared_by_wall_time(kt, log):
    publish(log, *(own.with_info(labels={"release": "v41"}) for own in job().round(0)))
    pulse(log, lambda step: [(AUGMENT, 0.06)])
    found = compared(kt, status=3)
    assert "test: It has no capture, so only wall times are compared." in found["warnings"]
    assert found["step wall time"]["change %"] == pytest.approx(25, abs=1)


def test_the_first_releases_reports_of_step_times_count_too(kt, log):
    capture(log)
    for release, pause_ns in (("v41", 0), ("v42", 5 * 10**9)):
        for first in range(0, 500, 100):
            wall_ns = tuple(240_000_000 + pause_ns * (n % 50 == 49) for n in range(100))
            info = CaptureInfo(
                source=Source("train", "n1", 0, 7),
                labels={"release": release},
                step_times=StepTimes(first, wall_ns, (False,) * 100),
                start_ns=START_NS,
                end_ns=START_NS,
            )
            publish(log, without_events(info))
    assert compared(kt, status=3)["step wall time"]["test ms"] == pytest.approx(342, abs=0.1)


def test_a_slower_kernel_is_the_cause_from_captures_alone(kt, log):
    capture(log, faults=(KernelDrift(from_round=3, ratio=2),))
    first = compared(kt, status=3)["causes"][0]
    assert first["kind"] == "kernel" and "flash_bwd" in first["name"]


def test_a_label_that_nothing_has_or_several_workloads_have_is_refused(kt, log):
    pulse(log)
    said = kt("compare", *SIDES[:3], "release=v43", *SIDES[4:], status=2).err
    assert "release=v43" in said
    pulse(log, workload="other")
    assert "more than one workload (other, train)" in kt("compare", *SIDES, status=2).err
    assert compared(kt, *SIDES, "--workload", "other")["gate"]["outcome"] == "pass"


def test_a_folder_wins_over_a_label(kt, shared, tmp_path):
    (tmp_path / "dtype=bf16").symlink_to(shared / "traces/kineto/h100-bert.json.gz")
    said = kt("compare", "--baseline", "dtype=bf16", "--test", "dtype=bf16").out
    assert "+0.0%" in said
