"""What matters most in a result, in plain words."""

from collections.abc import Iterator
from typing import NamedTuple

from kerneltide.analysis.result import Result
from kerneltide.base.durations import format_duration
from kerneltide.base.names import shown_kernel
from kerneltide.base.plain import shortened
from kerneltide.base.wording import counted
from kerneltide.events.raw import CpuKind
from kerneltide.measure.kernels import KERNELS
from kerneltide.measure.operators import HOST_TIMES, STEP_PREFIX, HostTime, busiest_on_host
from kerneltide.measure.savings import (
    WORTH_HALVING,
    changes,
    doubts,
)
from kerneltide.measure.scope import Scope
from kerneltide.measure.simulation import IDLE, NAME_WIDTH, cause_ns, idle_places, replay_of
from kerneltide.measure.timeline import TIMELINE, WORTH_SAYING
from kerneltide.reports.sections.late_ranks import straggler_texts
from kerneltide.reports.sections.start_skew import WithoutSkew, skew_text, start_skews

#: What makes a cause, as a table words it, follow "mostly".
_CAUSE_LEAD_INS = {
    "sync": "because ",
    "overhead": "from ",
    "launch": "from ",
    "lost": "in appearance only, as ",
    "unexplained": "with ",
}


class Finding(NamedTuple):
    #: "what_if", "idle", "overhead", "straggler", "comm", "busy", "host", "skew" or "replay".
    kind: str
    text: str


def findings(result: Result, scope: Scope) -> list[Finding]:
    if not (skews := start_skews(result)):
        return _findings(result, scope)
    return [*_findings(result, WithoutSkew(scope, skews)), Finding("skew", skew_text(skews, scope))]


def _findings(result: Result, scope: Scope) -> list[Finding]:
    stragglers = [Finding("straggler", text) for text in straggler_texts(result.rounds)]
    if not scope[TIMELINE].total_ns:
        return [*stragglers, *_without_timeline(scope)]
    return [
        *_what_if(result, scope),
        *stragglers,
        _idle(scope),
        *_overhead(scope),
        *_comm(scope),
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
    return [Finding("what_if", text + "".join(_also_scaled(result, scope)))]


def _also_scaled(result: Result, scope: Scope) -> Iterator[str]:
    """A name copied from the report is a pattern, which also finds the names that contain it."""
    for rule in result.what_if.rules:
        names = [k.name for k in scope[KERNELS] if rule.target == "kernel" and rule.finds(k.name)]
        if rule.name in names and len(names) > 1:
            others = counted(len(names) - 1, "other kernel")
            yield f" {rule.name} also finds {others}; put it between ^ and $ to leave them out."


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
        name = shown_kernel(kernel.name)
        text = f"{subject} busy {1 - share:.0%}; the largest kernel is {name}, at {took}."
        return Finding("busy", text)
    top, parts = idle_places(scope)[0]
    part = top.total_ns / timeline.idle_ns
    each = format_duration(top.total_ns / max(top.count, 1))
    waits = f"{top.count:,} waits averaging {each}" if top.count > 1 else f"one wait of {each}"
    if parts:
        least = f"at least {top.count:,} waits" if top.count > 1 else "all"
        waits = f"{format_duration(top.total_ns)} in {least}"
    cause = _CAUSE_LEAD_INS.get(top.cause, "") + top.text
    text = (
        f"{subject} idle {share:.0%}, {'mostly' if part > 0.5 else 'above all'} {cause}:"
        f" {waits}, {part:.0%} of the idle time."
    )
    if top.cause == "host" and (host := cause_ns(scope)["host"] / timeline.idle_ns) > part + 0.1:
        text += f" All waiting for the host is {host:.0%} of it."
    return Finding("idle", text)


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
    text = (
        f"Exposed communication takes {share:.0%} of the time;"
        f" computation hides {hidden:.0%} of all communication."
    )
    return [Finding("comm", text)]


def _without_timeline(scope: Scope) -> list[Finding]:
    if scope[KERNELS]:
        kernel = scope[KERNELS][0]
        name, time = shown_kernel(kernel.name), format_duration(kernel.total_ns)
        return [Finding("busy", f"The largest kernel is {name}, at {time}.")]
    if not (times := busiest_on_host(scope)):
        return [Finding("host", "No GPU events were recorded.")]
    top, op = times[0], next((time for time in times if time.kind == CpuKind.OP), None)
    all_ns = sum(capture.info.end_ns - capture.info.start_ns for capture in scope.captures)
    # Threads run side by side, so their times can add up to more than the time that passed.
    of_all = f"of {format_duration(all_ns)}" if top.exclusive_ns <= all_ns else "over its threads"
    text = f"No GPU events; the host spent most in {_own_time(top)} {of_all}."
    if op and op is not top:
        text += f" The largest operator is {_own_time(op)}."
    # Operators are taken off in full, also those inside annotations and on other threads.
    bare_ns = sum(t.exclusive_ns for t in scope[HOST_TIMES] if t.name.startswith(STEP_PREFIX))
    bare_ns -= sum(time.exclusive_ns for time in times if time.kind == CpuKind.OP)
    if bare_ns > top.exclusive_ns:
        text = (
            f"No GPU events; at least {format_duration(bare_ns)} of {format_duration(all_ns)} was"
            f" spent outside any operator or annotation."
            f" Inside them, the host spent most in {_own_time(top)}."
        )
    return [Finding("host", text)]


def _own_time(time: HostTime) -> str:
    return f"{shortened(time.name, NAME_WIDTH)}, {format_duration(time.exclusive_ns)}"
