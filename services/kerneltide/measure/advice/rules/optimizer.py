"""An optimizer that updates each tensor, or each term of its formula, with a kernel of its own."""

import re
from functools import partial

import numpy as np

from kerneltide.base.durations import format_duration
from kerneltide.base.wording import counted
from kerneltide.columns.groups import Groups
from kerneltide.columns.scans import among_rows, groups, where
from kerneltide.events.raw import GpuKind
from kerneltide.events.words import marked
from kerneltide.measure.advice.cases import gpu_cases
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.rule import Fix, Found, Rule

#: The terms of an update, for one tensor or for a list. A fused step has other names.
_TERM = re.compile(
    r"aten::(_foreach_)?(add|sub|mul|div|addcmul|addcdiv|lerp|r?sqrt|pow|neg|abs|sign|reciprocal"
    r"|maximum|clamp(_min|_max)?)_?"
)
#: For the optimizers with fused=True: the tensors that a fused step reads and writes, over those
#: that PyTorch's separate terms do. Counted from the formulas; SGD's is with momentum.
_TRAFFIC = {"Adam": 7 / 19, "AdamW": 7 / 21, "SGD": 5 / 8}
#: A fused kernel takes 36 tensors at least, so at most one launch in so many is left.
_TENSORS_PER_KERNEL = 36


def find(facts: Facts) -> Fix | None:
    gpu, step = facts.gpu, facts.optimizer_step
    if not len(rows := where((step >= 0) & (gpu.kind == int(GpuKind.KERNEL)))):
        return None
    ops, op = groups(gpu.op_name[rows])
    rows = rows[marked(gpu.text(ops), _TERM.fullmatch)[op]]
    if not len(rows):
        return None
    names, subject = groups(facts.host.name[step[rows]])
    classes = [name.partition("#")[2].removesuffix(".step") for name in facts.host.text(names)]
    after_ns, fused = gpu.dur_ns[rows], np.zeros(len(rows), np.bool_)
    for at, name in enumerate(classes):
        own = where(subject == at)
        terms = gpu.text(groups(gpu.op_name[rows[own]])[0])
        is_listwise = all("_foreach_" in term for term in terms)
        # One term alone, as in plain SGD, moves no more than a fused kernel would.
        if len(terms) > 1:
            after_ns[own] = after_ns[own] * _TRAFFIC.get(name, 1)
        if not is_listwise:
            steps = Groups(step[rows[own]])
            place = np.arange(len(own)) - steps.starts.repeat(steps.counts)
            fused[own[steps.order]] = place % _TENSORS_PER_KERNEL > 0
    kept = (after_ns < gpu.dur_ns[rows]) | among_rows(subject, subject[fused], len(classes))
    if not kept.any():
        return None
    rows, after_ns = rows[kept], after_ns[kept]
    cases = partial(gpu_cases, facts, rows, after_ns, classes, subject[kept])
    return Fix(cases, rows, gpu.dur_ns[rows] - after_ns, fused=rows[fused[kept]])


def words(found: Found) -> tuple[str, str]:
    host = f", and the host {format_duration(found.host_ns)} to launch them" * bool(found.host_ns)
    name = found.subjects[0]
    return (
        f"{found.named()} updates the parameters with {counted(found.count, 'separate kernel')}."
        f" The GPU takes {format_duration(found.time_ns)} to run them{host}.",
        f"Create the optimizer with fused=True, as in torch.optim.{name}(..., fused=True)."
        if name in _TRAFFIC
        else "Update all tensors at once, with foreach=True or the torch._foreach operators, or"
        " apply torch.compile to the optimizer's step.",
    )


OPTIMIZER = Rule("unfused_optimizer", "Unfused optimizer", find, words)
