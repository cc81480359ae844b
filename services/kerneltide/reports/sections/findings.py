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
from kerneltide.measure.savings import SAVINGS, comm_kernels_ns, lone_comm_warning
from kerneltide.measure.scope import Scope
from kerneltide.measure.simulation import IDLE, NAME_WIDTH, Idle, replay_error, replay_of
from kerneltide.measure.timeline import TIMELINE, WORTH_SAYING

#: Shares of the elapsed time below which there is nothing to say.
_WORTH_HALVING = 0.01
_DOUBTFUL_REPLAY = 0.03
#: What makes a cause, as a table words it, follow "mostly".
_CAUSE_LEAD_INS = {"sync": "because ", "launch": "from ", "unexplained": "with "}


class Finding(NamedTuple):
    #: "what_if", "idle", "straggler", "comm", "saving", "busy", "host" or "replay".
    kind: str
    text: str


def findings(result: Result, scope: Scope) -> list[Finding]:
    if not scope[TIMELINE].total_ns:
        return [*_stragglers(result), *_without_timeline(scope)]
    return [
        *_what_if(result, scope),
        *_stragglers(result),
        _idle(scope),
        *_comm(scope),
        *_saving(scope),
        *_doubts(result, scope),
    ]


def _what_if(result: Result, scope: Scope) -> list[Finding]:
    replay, count = replay_of(scope), len(scope.gpus)
    if not (result.what_if and replay.baseline_ns):
        return []
    rules = " ".join(rule.label for rule in result.what_if.rules)
    before, after = (format_duration(n / count) for n in (replay.baseline_ns, replay.simulated_ns))
    change = replay.simulated_ns / replay.baseline_ns - 1
    mean = " (mean of the GPUs)" if count > 1 else ""
    text = f"Simulated with {rules}: {before} becomes {after}, {change:+z.1%}{mean}."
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
        text = (
            f"{subject} busy {1 - share:.0%}; the largest kernel is {short_kernel(kernel.name)},"
            f" at {kernel.total_ns / timeline.total_ns:.0%} of the time."
        )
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
    if not top or top.saved_ns < _WORTH_HALVING * all_ns:
        return []
    text = (
        f"Halving {short_kernel(top.name)} would save"
        f" {top.saved_ns / all_ns:.1%} of the time (simulated)."
    )
    return [Finding("saving", text)]


def _doubts(result: Result, scope: Scope) -> list[Finding]:
    texts = [lone_comm_warning(scope)] if result.what_if else []
    if (error := replay_error(scope)) > _DOUBTFUL_REPLAY:
        texts.append(f"The replay is off by {error:.0%}, so take simulated figures with care.")
    replay = replay_of(scope)
    unexplained = replay.critical_path_ns["unexplained"] / max(replay.simulated_ns, 1)
    if unexplained > _DOUBTFUL_REPLAY:
        texts.append(
            f"{unexplained:.0%} of the critical path is waiting with no recorded cause. The replay"
            " copies when those waits end, so it understates both its error and any saving."
        )
    return [Finding("replay", text) for text in texts if text]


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
