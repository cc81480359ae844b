import json
import random

import pytest

from kerneltide.base.errors import InputError
from kerneltide.events.capture import Device
from kerneltide.events.raw import CpuKind
from kerneltide.readers.formats import tvm


def _call(name, microseconds, count=1, device="cuda0", shapes="float32[1, 3], int8[]"):
    return {
        "Name": {"string": name},
        "Duration (us)": {"microseconds": microseconds},
        "Percent": {"percent": 12.5},
        "Count": {"count": count},
        "Device": {"string": device},
        "Argument Shapes": {"string": shapes},
        "Hit rate": {"ratio": 0.1},
    }


def _report(*calls):
    total = {"cuda0": {"Duration (us)": {"microseconds": 99.000000000001}}}
    settings = {"Executor": {"string": "VM"}}
    return json.dumps({"calls": calls, "device_metrics": total, "configuration": settings}).encode()


def test_calls_are_laid_end_to_end_each_under_its_operator(read):
    text = _report(_call("dense", 10.001, 2), _call("nop", 0), _call("argmax", 3, device="cpu0"))
    capture, notices = read(text)
    cpu, gpu = capture.cpu, capture.gpu
    ops, launches = (cpu.take(cpu.kind == kind) for kind in (CpuKind.OP, CpuKind.API))
    assert gpu.text(gpu.name) == ops.text(ops.name) == ["dense", "dense", "nop", "argmax"]
    assert (gpu.dur_ns.tolist(), gpu.device.tolist()) == ([5001, 5000, 0, 3000], [0, 0, 0, 1])
    assert (gpu.start_ns[1:] > gpu.end_ns[:-1]).all()
    assert launches.correlation.tolist() == gpu.correlation.tolist() == [1, 2, 3, 4]
    assert launches.start_ns.tolist() == ops.start_ns.tolist()
    assert set(ops.text(ops.shapes)) == {"[[1,3],[]]"}
    assert capture.info.devices == (Device(0, "cuda"), Device(1, "cpu"))
    assert (capture.info.timed, capture.info.format, notices) == (False, "tvm", {})


def test_shares_equal_the_plain_loop():
    rng = random.Random(2)
    rows = [(rng.randrange(10**6), rng.randrange(1, 9)) for _ in range(200)]
    expected = [
        (row, total // count + (nth < total % count))
        for row, (total, count) in enumerate(rows)
        for nth in range(count)
    ]
    row, dur_ns = tvm._single_calls(*map(list, zip(*rows, strict=True)))
    assert list(zip(row.tolist(), dur_ns.tolist(), strict=True)) == expected


def test_a_report_round_trips_through_json():
    text = _report(_call("dense", 0.1 + 0.2), _call('q"é', 1e-7, 2**40))
    report = tvm.Report.from_json(text)
    assert json.loads(report.to_json()) == json.loads(text)
    assert tvm.Report.from_json(report.to_json()) == report


def test_a_call_without_a_duration_is_counted(read):
    capture, notices = read(_report(_call("a", 1), _call("b", float("nan")), _call("c", -1)))
    assert capture.info.dropped == {"invalid_time": 1, "negative_duration": 1}
    assert (len(capture.gpu), notices["invalid_time"]) == (1, 1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            {"Energy": {"joules": 3}},
            'call 2: unknown metric type "joules"; the known ones are micro',
        ),
        ({"Energy": {"hf_Token123": 3}}, "call 2: unknown metric type; "),
        ({"Name": "dense"}, "each column must hold a metric"),
        ({"Name": {}}, "exactly one type"),
        ({"Count": {"count": 10**12}}, "limit of 5,000,000 calls"),
    ],
)
def test_a_bad_metric_is_a_clear_error(read, change, cause):
    with pytest.raises(InputError, match=rf"trace\.json: .*{cause}"):
        read(_report(_call("a", 1), _call("b", 1) | change))
