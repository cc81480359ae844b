"""What matters most in a result, in plain words."""

from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from kerneltide.analysis.result import Result
from kerneltide.base.durations import format_duration
from kerneltide.base.plain import shortened
from kerneltide.events.raw import CpuKind
from kerneltide.events.vendors import HOST_BACKENDS
from kerneltide.fleet.names import short_kernel
from kerneltide.measure.kernels import KERNELS
from kerneltide.measure.operators import HOST_TIMES
from kerneltide.measure.savings import (
    SAVINGS,
    WORTH_HALVING,
    changes,
    comm_kernels_ns,
    doubts,
    lone_comm_warning,
)
from kerneltide.measure.scope import Scope
from kerneltide.measure.simulation import IDLE, NAME_WIDTH, Idle, replay_of
from kerneltide.measure.timeline import TIMELINE, WORTH_SAYING

#: What makes a cause, as a table words it, follow "mostly".
_CAUSE_LEAD_INS = {
    "sync": "because ",
    "overhead": "from ",
    "launch": "from ",
    "lost": "in appearance only, as ",
    "unexplained": "with ",
}


class Finding(NamedTuple):
    #: "what_if", "idle", "overhead", "straggler", "comm", "saving", "busy", "host" or "replay".
    kind: str
    text: str


def findings(result: Result, scope: Scope) -> list[Finding]:
    if not scope[TIMELINE].total_ns:
        return [*_stragglers(result), *_without_timeline(scope)]
    return [
        *_what_if(result, scope),
        *_stragglers(result),
        _idle(scope),
        *_overhead(scope),
        *_comm(scope),
        *_saving(scope),
        *(Finding("replay", text) for text in doubts(scope, what_if=bool(result.what_if))),
    ]


def _what_if(result: Result, scope: Scope) -> list[Finding]:
    if not (result.what_if and replay_of(scope).baseline_ns):
        return []
    rules = " ".join(rule.label for rule in result.what_if.rules)
    whole, step = changes(scope)
    mean = " (mean of the GPUs)" if len(scope.gpus) > 1 else ""
    text = f"Simulated with {rules}: {whole.text}{mean}."
    text += f" A step's GPU span of {step.text}." if step else ""
    return [Finding("what_if", text)]


def _stragglers(result: Result) -> list[Finding]:
    named = [(r, culprit) for r in result.rounds if (culprit := r.culprit)]
    times = Counter((r.workload, culprit.rank) for r, culprit in named)
    found = []
    for (workload, rank), count in times.most_common():
        own = [(r, c) for r, c in named if (r.workload, c.rank) == (workload, rank)]
        host = f" on {shortened(own[0][1].host, NAME_WIDTH)}" if own[0][1].host else ""
        delay_ns, elapsed_ns = sum(c.delay_ns for _, c in own), sum(r.elapsed_ns for r, _ in own)
        # Some rank is a little late in any one round, so a small delay has to recur.
        recurs = count > 1 and 2 * count > len(result.rounds)
        if delay_ns < WORTH_SAYING * elapsed_ns and not recurs:
            continue
        delay_ns += sum(c.first_delay_ns for _, c in own)
        rounds = f" in {count} of {len(result.rounds)} rounds" if len(result.rounds) > 1 else ""
        text = (
            f"Rank {rank}{host} keeps the others waiting{rounds}: it is last to"
            f" {sum(c.collectives_last for _, c in own)} of {sum(c.collectives for _, c in own)}"
            f" collectives. Each other rank loses {format_duration(delay_ns)} to it in all,"
            f" {delay_ns / max(elapsed_ns, 1):.0%} of the time."
        )
        found.append(Finding("straggler", text))
    return found


def _idle(scope: Scope) -> Finding:
    timeline = scope[TIMELINE]
    share = timeline.idle_ns / timeline.total_ns
    subject = "GPU" if len(scope.gpus) == 1 else "GPUs"
    if share < WORTH_SAYING or not scope[IDLE]:
        kernel = scope[KERNELS][0]
        all_ns, busy_ns = (
            sum(k.total_ns for k in scope[KERNELS]),
            timeline.total_ns - timeline.idle_ns,
        )
        # Where kernels run side by side, their durations add up to more than the time that passed.
        took = f"{kernel.total_ns / timeline.total_ns:.0%} of the time"
        if all_ns - busy_ns > 0.005 * timeline.total_ns:
            took = f"{kernel.total_ns / all_ns:.0%} of all GPU work"
        name = short_kernel(kernel.name)
        text = f"{subject} busy {1 - share:.0%}; the largest kernel is {name}, at {took}."
        return Finding("busy", text)
    top = _leading_cause(scope[IDLE])
    part = top.total_ns / timeline.idle_ns
    each = format_duration(top.total_ns / max(top.count, 1))
    waits = f"{top.count:,} waits averaging {each}" if top.count > 1 else f"one wait of {each}"
    cause = _CAUSE_LEAD_INS.get(top.cause, "") + top.text
    text = (
        f"{subject} idle {share:.0%}, {'mostly' if part > 0.5 else 'above all'} {cause}:"
        f" {waits}, {part:.0%} of the idle time."
    )
    return Finding("idle", text)


def _leading_cause(causes: list[Idle]) -> Idle:
    """The largest cause, where an annotation stands for all its operators unless one leads."""
    places: dict[tuple[str, str, str], list[Idle]] = defaultdict(list)
    for idle in causes:
        places[idle.cause, idle.annotation, "" if idle.annotation else idle.op].append(idle)
    parts = max(places.values(), key=lambda parts: sum(idle.total_ns for idle in parts))
    total_ns, largest = sum(idle.total_ns for idle in parts), parts[0]
    op = largest.op if largest.total_ns > 0.9 * total_ns else ""
    return replace(largest, op=op, total_ns=total_ns, count=max(idle.count for idle in parts))


def _overhead(scope: Scope) -> list[Finding]:
    pauses = [idle for idle in scope[IDLE] if idle.cause == "overhead"]
    total_ns, all_ns = sum(idle.total_ns for idle in pauses), scope[TIMELINE].total_ns
    if total_ns < WORTH_HALVING * all_ns:
        return []
    text = (
        f"Module loading or profiler overhead kept the GPU idle for {format_duration(total_ns)},"
        f" {total_ns / all_ns:.0%} of the time. No operator is at fault, and a warmed-up run"
        " without the profiler does not pay it."
    )
    return [Finding("overhead", text)]


def _comm(scope: Scope) -> list[Finding]:
    timeline = scope[TIMELINE]
    share = timeline.exposed_comm_ns / timeline.total_ns
    if share < WORTH_SAYING:
        return []
    hidden = 1 - timeline.exposed_comm_ns / timeline.total_comm_ns
    text = f"Exposed communication takes {share:.0%}; computation hides {hidden:.0%} of all of it."
    return [Finding("comm", text)]


def _saving(scope: Scope) -> list[Finding]:
    # Halving a collective on one rank alone halves its waiting, which no faster link would do.
    unsure = comm_kernels_ns(scope) if lone_comm_warning(scope) else {}
    top = next((saving for saving in scope[SAVINGS] if saving.name not in unsure), None)
    all_ns = max(replay_of(scope).simulated_ns, 1)
    if not top or top.saved_ns < WORTH_HALVING * all_ns:
        return []
    text = (
        f"Halving {short_kernel(top.name)} would save"
        f" {top.saved_ns / all_ns:.1%} of the time (simulated)."
    )
    return [Finding("saving", text)]


def _without_timeline(scope: Scope) -> list[Finding]:
    if scope[KERNELS]:
        kernel = scope[KERNELS][0]
        name, time = short_kernel(kernel.name), format_duration(kernel.total_ns)
        return [Finding("busy", f"The largest kernel is {name}, at {time}.")]
    ops = [t for t in scope[HOST_TIMES] if t.kind == CpuKind.OP or t.name.startswith(HOST_BACKENDS)]
    if not ops:
        return [Finding("host", "No GPU events were recorded.")]
    top = max(ops, key=lambda op: op.exclusive_ns)
    name, time = shortened(top.name, NAME_WIDTH), format_duration(top.exclusive_ns)
    return [Finding("host", f"No GPU events; the host spent most in {name}, {time} of its own.")]
