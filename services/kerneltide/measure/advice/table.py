"""What a summary keeps of the advice for its window."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict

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
    gpu = facts.gpu
    times_ns = gpu.dur_ns * facts.computes
    whole = {"span_ns": span_ns, "computation_ns": int(times_ns.sum())}
    rows: list[dict[str, int | str]] = [{**whole, "unseen_ns": times_ns[gpu.op_shapes == 0].sum()}]
    for gain in gains:
        rows.append({"rule": gain.rule, "saved_ns": gain.saved_ns, "host_ns": gain.host_ns})
        rows += ({"rule": gain.rule, **asdict(case)} for case in gain.cases)
    filled = {name: "" if spec.text else 0 for name, spec in Advice.columns().items()}
    return Advice.of(
        ("",), **{name: [row.get(name, fill) for row in rows] for name, fill in filled.items()}
    )
