"""The view of an analysis: of one capture, one round of a job, or a whole set of files."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from kerneltide.analysis.result import CaptureResult, Result
from kerneltide.base.names import shown_kernel
from kerneltide.base.wording import missing_ranges
from kerneltide.events.raw import CpuKind
from kerneltide.fleet.listing import listed, readable
from kerneltide.fleet.names import short_kernel, short_operator
from kerneltide.measure.advice.items import ADVICE
from kerneltide.measure.kernels import KERNELS, main_origins, operator_texts
from kerneltide.measure.memory.use import MEMORY
from kerneltide.measure.operator_graph import operator_graph
from kerneltide.measure.operators import HOST_TIMES, OPERATORS, HostTime, graph_launches
from kerneltide.measure.registry import named_measures
from kerneltide.measure.savings import SAVINGS, changes, doubts, lone_comm_warning
from kerneltide.measure.scope import Scope
from kerneltide.measure.section import Section
from kerneltide.measure.simulation import IDLE, PATH, Place, idle_places, replay_error, replay_of
from kerneltide.measure.stacks.tables import FUNCTIONS, MODULES, NO_OWNER
from kerneltide.measure.steps import STEPS
from kerneltide.measure.timeline import TIMELINE, event_count, link_counts, split_ns
from kerneltide.reports.document import Lead
from kerneltide.reports.page.flame_view import stacks_view
from kerneltide.reports.page.fleet_views import View
from kerneltide.reports.page.memory_view import memory_view
from kerneltide.reports.page.roofline_view import roofline_view
from kerneltide.reports.sections.advice import lead
from kerneltide.reports.sections.diagnostics import diagnostics
from kerneltide.reports.sections.findings import findings
from kerneltide.reports.sections.ranks import merged_stragglers

#: Tables keep their largest rows, and say how many there were.
MAX_ROWS = 5_000
_WORK = ("computation", "comm", "memcpy")


def report_view(result: Result) -> View:
    scope = Scope(result.captures)
    (nodes, edges), places = operator_graph(scope), idle_places(scope)
    tabs = [
        scope.section(measure) for measure in named_measures() if measure not in (ADVICE, MEMORY)
    ]
    sections, said = [section_view(found) for found in tabs if found.rows], findings(result, scope)
    tables: dict[str, list[Any]] = {
        "kernels": _kernels(scope),
        "operators": _operators(scope),
        "idle": _idle(scope, places),
        "idle_places": [asdict(place.idle) | {"text": place.idle.text} for place in places],
        "path": scope[PATH],
        "steps": _steps(scope) if len(result.captures) == 1 else [],
        "stragglers": merged_stragglers(result.rounds),
        "captures": [listed(c.summaries, path=c.path) for c in result.captures],
        "warnings": [
            {
                "path": readable(n.path),
                "code": n.code,
                "count": n.count,
                "text": readable(n.message),
            }
            for n in result.notices
        ],
    }
    return {
        "simulated": any(capture.info.simulated for capture in result.captures),
        "timed": any(capture.info.timed for capture in result.captures),
        "findings": [{"kind": f.kind, "text": readable(f.text)} for f in said],
        "advice": _advice(lead(scope, said, what_if=bool(result.what_if))),
        "memory": memory_view(scope),
        "gpu_count": len(scope.gpus),
        "gpu_events": event_count(scope),
        "unlinked": link_counts(scope)[1],
        "graph_launch_ns": sum(launch.total_ns for launch in graph_launches(scope)),
        "missing_ranks": _missing_ranks(result.captures),
        "compared_ranks": max((len(one.ranks) for one in result.rounds), default=0),
        "time_ns": split_ns(scope[TIMELINE]),
        "critical_path_ns": replay_of(scope).critical_path_ns,
        "replay_error": replay_error(scope),
        "savings_warning": lone_comm_warning(scope) if scope[SAVINGS] else "",
        "what_if": [readable(rule.label) for rule in result.what_if.rules],
        "operator_texts": operator_texts(scope),
        "diagnostics": diagnostics(scope),
        "stacks": stacks_view(scope),
        "owners": _owners(scope),
        "graph": {"nodes": nodes, "edges": edges},
        "roofline": roofline_view(scope),
        "row_counts": {name: len(rows) for name, rows in tables.items()},
        **{name: rows[:MAX_ROWS] for name, rows in tables.items()},
        **({"sections": sections} if sections else {}),
    }


def what_if_view(before: Result, after: Result) -> View:
    """Times are means over the GPUs, as simulated without and with the change."""
    plain, changed = Scope(before.captures), Scope(after.captures)
    count = max(len(changed.gpus), 1)
    whole, step = changes(changed)

    def side(scope: Scope, at: int) -> View:
        path_ns = replay_of(scope).critical_path_ns
        return {
            "total_ns": whole[at],
            "step_ns": step[at] if step else None,
            "critical_path_ns": {kind: ns // count for kind, ns in path_ns.items()},
        }

    return {
        "captures": len(after.captures),
        "replay_error": replay_error(changed),
        "before": side(plain, 0),
        "after": side(changed, 1),
        "warnings": doubts(changed, what_if=True),
    }


def _advice(advice: Lead | None) -> View | None:
    return asdict(advice) | {"items": list(map(asdict, advice.items))} if advice else None


def _missing_ranks(captures: Sequence[CaptureResult]) -> str:
    """As ranges. Empty unless every capture has a rank in a job of one size."""
    sizes = {capture.info.world_size for capture in captures}
    ranks = {capture.info.source.rank for capture in captures}
    if len(sizes) != 1 or min(ranks) < 0 or max(ranks) >= max(sizes):
        return ""
    return missing_ranges(ranks, sizes.pop())


def section_view(section: Section) -> View:
    """What `sectionTable` in report.js draws."""
    return {
        "name": section.name,
        "title": section.title,
        "columns": [{"kind": type(c).__name__.lower(), **asdict(c)} for c in section.columns],
        "rows": section.rows[:MAX_ROWS],
        "row_count": len(section.rows),
        "notes": section.remarks,
    }


def _owners(scope: Scope) -> dict[str, list[str]]:
    """The modules and functions that a what-if can scale, those with the most GPU time first."""
    return {
        measure.name: [
            owner.name
            for owner in sorted(scope[measure], key=lambda owner: -owner.gpu_ns)[:MAX_ROWS]
            if owner.gpu_ns and owner.name not in NO_OWNER
        ]
        for measure in (MODULES, FUNCTIONS)
    }


def _idle(scope: Scope, places: Sequence[Place]) -> list[View]:
    """By operator. The part of a place that has none must not go by the name of the whole."""
    rests = {part for place in places for part in place.parts if not part.op}
    return [
        asdict(idle) | {"text": idle.text + ", outside its operators" * (idle in rests)}
        for idle in scope[IDLE]
    ]


def _kernels(scope: Scope) -> list[View]:
    saved_ns = {saving.name: saving.saved_ns for saving in scope[SAVINGS]}
    origins = main_origins(scope)
    return [
        {
            **asdict(kernel),
            "short_name": short_kernel(name := kernel.name),
            "shown_name": shown_kernel(name),
            "work": _WORK[origins[name].work],
            "op": origins[name].op or origins[name].graph_launch,
            "saved_ns": saved_ns.get(name),
        }
        for kernel in scope[KERNELS]
    ]


def _operators(scope: Scope) -> list[View]:
    """Operators and annotations. `gpu_ns` goes to the innermost operator alone."""
    gpu_ns = {op.name: op.total_ns for op in scope[OPERATORS]}
    # The operators of a graph's kernels ran on the host before the capture.
    earlier = gpu_ns.keys() - {time.name for time in scope[HOST_TIMES] if time.kind == CpuKind.OP}
    absent = [HostTime(CpuKind.OP, name, gpu_inclusive_ns=gpu_ns[name]) for name in earlier]
    rows: list[View] = [
        {
            "name": time.name,
            "annotation": time.kind != CpuKind.OP,
            "count": time.count,
            "gpu_ns": gpu_ns.get(time.name, 0) if time.kind == CpuKind.OP else 0,
            "gpu_inclusive_ns": time.gpu_inclusive_ns,
            "host_ns": max(time.exclusive_ns, 0),
            "host_inclusive_ns": time.inclusive_ns,
            "short_name": short_operator(time.name),
        }
        for time in scope[HOST_TIMES] + absent
    ]
    return sorted(rows, key=lambda row: (-row["gpu_ns"], -row["host_ns"], row["name"]))


def _steps(scope: Scope) -> list[View]:
    return [
        {
            "device": gpu.device,
            "number": step.number,
            "bucket": step.bucket,
            "partial": bool(step.partial),
            "time_ns": split_ns(step),
        }
        for gpu in scope.gpus
        for step in gpu[STEPS]
    ]
