"""What a summary keeps of the advice for its window."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import astuple

from kerneltide.columns.table import Int, Table, Text
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.rule import Case


class Advice(Table):
    """A row for each `Case`, one with each rule's gain, and one without a rule for the window.

    Times are sums over the process's GPUs, and windows add up.
    """

    rule: Text
    subject: Text
    owner: Text
    function: Text
    time_ns: Int
    after_ns: Int
    count: Int
    size_bytes: Int
    saved_ns: Int
    #: As in `Found`.
    host_ns: Int
    #: The time of which gains are a share: the GPUs' simulated spans, or else the capture's length.
    span_ns: Int
    #: The time in kernels that compute, and the part of it whose operator or shapes are unknown.
    computation_ns: Int
    unseen_ns: Int


class Gain(NamedTuple):
    rule: str
    cases: Sequence[Case]
    saved_ns: int
    host_ns: int = 0


def table_of(facts: Facts, span_ns: int, gains: Sequence[Gain]) -> Advice:
    times_ns, unseen = facts.gpu.dur_ns * facts.computes, facts.gpu.op_shapes == 0
    nothing = astuple(Case("", "", "", 0, 0, 0, 0))
    rows = [("", *nothing, 0, 0, span_ns, times_ns.sum(), times_ns[unseen].sum())]
    for gain in gains:
        rows.append((gain.rule, *nothing, gain.saved_ns, gain.host_ns, 0, 0, 0))
        rows += ((gain.rule, *astuple(case), 0, 0, 0, 0, 0) for case in gain.cases)
    return Advice.of(("",), **dict(zip(Advice.columns(), zip(*rows, strict=True), strict=True)))
