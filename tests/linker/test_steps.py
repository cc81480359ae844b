"""A step is a step, whether the profiler files it as an annotation, an operator or both."""

import pytest

from kerneltide.agent.columns import capture_of
from kerneltide.events.raw import CpuKind
from kerneltide.linker.capture import link
from kerneltide.linker.config import LinkerConfig


def window(name, *kinds):
    rows = [(kind, f"{name}{n}", 1000 * n, 900, 0) for n in (1, 2) for kind in kinds]
    rows += [("api", "cudaLaunchKernel", 1000 * n + 5, 5, n) for n in (1, 2)]
    names = ("kind", "name", "start_ns", "dur_ns", "correlation")
    cpu = dict(zip(names, zip(*rows, strict=True), strict=True))
    gpu = {"name": "k", "start_ns": [1020, 2020], "dur_ns": 50, "correlation": [1, 2]}
    (only,) = link(capture_of(cpu, gpu), LinkerConfig(step_patterns=(r"^round (?P<step>\d+)",)))
    return only


@pytest.mark.parametrize("name", ["ProfilerStep#", "round "])
def test_a_step_filed_as_an_operator_is_an_annotation(name):
    filed, usual = window(name, "op"), window(name, "annotation")
    assert (filed.host, filed.gpu) == (usual.host, usual.gpu)
    assert filed.host.step_number[filed.host.step[filed.gpu.launch]].tolist() == [1, 2]


def test_a_range_that_is_both_is_one_step():
    host = window("round ", "annotation", "op").host
    assert host.step_number[host.step_number >= 0].tolist() == [1, 2]
    assert (host.kind == CpuKind.OP).sum() == 2
