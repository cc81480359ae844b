"""Programs for `machine` whose operators have shapes and types, and the advice that they get."""

import json

from kerneltide.analysis.pipeline import analyze_captures
from kerneltide.analysis.result import Options
from kerneltide.events.arguments import Arguments
from kerneltide.events.capture import Device
from kerneltide.events.raw import GpuKind
from kerneltide.measure.advice.items import ADVICE
from kerneltide.measure.scope import Scope
from tests.support.machine import World

H100, V100 = "NVIDIA H100 80GB HBM3", "Tesla V100-SXM2-32GB"
BF16 = "c10::BFloat16"


def call(t, op, shapes, time, kernel="kernel", dtype=BF16, think=10):
    """An operator with one kernel. An input without a shape is a scalar."""
    types = tuple(dtype if shape else "Scalar" for shape in shapes)
    with t.span(op, shapes=json.dumps(shapes), arguments=Arguments(types).to_text()):
        yield from t.think(think)
        yield from t.launch([(kernel, time)])


def gemm(t, time=220, m=4096, n=4096, k=4096, **more):
    """By default as fast as an H100 goes."""
    yield from call(t, "aten::mm", [[m, k], [k, n]], time, **more)


def upload(t, time, size_bytes, name="Memcpy HtoD (Pageable -> Device)", blocking=True):
    with t.span("aten::to"), t.span("aten::copy_"):
        copy = {"kind": GpuKind.MEMCPY, "size_bytes": size_bytes}
        yield from t.launch([(name, time)], api="cudaMemcpyAsync", **copy)
        if blocking:
            yield from t.sync_stream()


def captures(program, ranks=1, model=H100, **info):
    hosts = World().run(program, ranks).hosts
    return [host.capture().with_info(devices=(Device(0, model),), **info) for host in hosts]


def scope_of(found, **options):
    return Scope(analyze_captures(found, Options(**options)).captures)


def advice(program, **more):
    """By rule, largest gain first."""
    return {item.rule: item for item in scope_of(captures(program, **more))[ADVICE]}


def true_gain(before, after, ranks=1):
    """The share of the time that a change of the program saves in `machine`."""
    old, new = (sum(h.span_ns() for h in World().run(p, ranks).hosts) for p in (before, after))
    return 1 - new / old
