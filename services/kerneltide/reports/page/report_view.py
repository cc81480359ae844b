"""The view of an analysis: of one capture, one round of a job, or a whole set of files."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerneltide.analysis.result import CaptureResult, Result
from kerneltide.analysis.rollup import Line, Rollup, host_ops, totals
from kerneltide.base.wording import missing_ranges
from kerneltide.events.raw import CpuKind
from kerneltide.events.simulation import OperatorEdges
from kerneltide.fleet.counters import TIME_KINDS
from kerneltide.fleet.names import short_kernel, short_operator
from kerneltide.reports.page.fleet_views import View
from kerneltide.reports.page.listing import listed, readable
from kerneltide.reports.renderers.analysis_json import merged_stragglers
from kerneltide.reports.sections.findings import findings, idle_cause

#: Tables keep their largest rows, and say how many there were.
MAX_ROWS = 5_000
_GRAPH_OPERATORS = 20
_GRAPH_EDGES = 60
_WORK = ("computation", "comm", "memcpy")


def report_view(result: Result) -> View:
    gpus = Rollup.of_all(result)
    tables: dict[str, list[Any]] = {
        "kernels": _kernels(gpus),
        "operators": _operators(gpus, result.captures),
        "idle": [line | {"text": idle_cause(line)} for line in gpus.idle],
        "path": gpus.path,
        "steps": _steps(gpus) if len(result.captures) == 1 else [],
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
        "findings": [{"kind": f.kind, "text": readable(f.text)} for f in findings(result)],
        "gpu_count": len(gpus.gpus),
        "gpu_events": gpus.gpu_events,
        "unlinked": gpus.unlinked,
        "graph_launch_ns": sum(line["total_ns"] for line in gpus.graph_launches),
        "missing_ranks": _missing_ranks(result.captures),
        "time_ns": {kind: getattr(gpus.timeline, f"{kind}_ns") for kind in TIME_KINDS},
        "critical_path_ns": gpus.replay.critical_path_ns,
        "replay_error": gpus.replay_error,
        "what_if": [readable(rule.label) for rule in result.what_if.rules],
        "graph": _operator_graph(gpus, result.captures),
        "row_counts": {name: len(rows) for name, rows in tables.items()},
        **{name: rows[:MAX_ROWS] for name, rows in tables.items()},
    }


def what_if_view(before: Result, after: Result) -> View:
    """Times are means over the GPUs, as replayed without and with the change."""
    plain, changed = Rollup.of_all(before), Rollup.of_all(after)
    count = max(len(changed.gpus), 1)
    whole = [step for step in changed.steps if not step["partial"] and step["baseline_ns"]]

    def side(gpus: Rollup, field: str) -> View:
        return {
            "total_ns": getattr(changed.replay, field) // count,
            "step_ns": sum(step[field] for step in whole) // len(whole) if whole else None,
            "critical_path_ns": {k: n // count for k, n in gpus.replay.critical_path_ns.items()},
        }

    return {
        "captures": len(after.captures),
        "replay_error": changed.replay_error,
        "before": side(plain, "baseline_ns"),
        "after": side(changed, "simulated_ns"),
    }


def _missing_ranks(captures: Sequence[CaptureResult]) -> str:
    """As ranges. Empty unless every capture has a rank in a job of one size."""
    sizes = {capture.info.world_size for capture in captures}
    ranks = {capture.info.source.rank for capture in captures}
    if len(sizes) != 1 or min(ranks) < 0 or max(ranks) >= max(sizes):
        return ""
    return missing_ranges(ranks, sizes.pop())


def _kernels(gpus: Rollup) -> list[Line]:
    saved_ns = {line["name"]: line["saved_ns"] for line in gpus.savings}
    leading: dict[str, Line] = {}
    for line in totals(gpus.signatures, ["name", "work", "op", "graph_launch"], ["total_ns"]):
        leading.setdefault(line["name"], line)
    return [
        line
        | {
            "short_name": short_kernel(name := line["name"]),
            "work": _WORK[leading[name]["work"]],
            "op": leading[name]["op"] or leading[name]["graph_launch"],
            "saved_ns": saved_ns.get(name),
        }
        for line in gpus.kernels
    ]


def _operators(gpus: Rollup, captures: Sequence[CaptureResult]) -> list[Line]:
    """Operators and annotations. `gpu_ns` goes to the innermost operator alone."""
    gpu_ns = {line["op"]: line["total_ns"] for line in gpus.ops}
    lines = [
        {
            "name": line["name"],
            "annotation": line["kind"] != CpuKind.OP,
            "count": line["count"],
            "gpu_ns": gpu_ns.pop(line["name"], 0) if line["kind"] == CpuKind.OP else 0,
            "gpu_inclusive_ns": line["gpu_inclusive_ns"],
            "host_ns": max(line["exclusive_ns"], 0),
            "host_inclusive_ns": line["inclusive_ns"],
        }
        for line in host_ops(captures)
    ]
    # The operators of a graph's kernels ran on the host before the capture.
    absent = {"annotation": False, "count": 0, "host_ns": 0, "host_inclusive_ns": 0}
    lines += [absent | {"name": k, "gpu_ns": n, "gpu_inclusive_ns": n} for k, n in gpu_ns.items()]
    lines.sort(key=lambda line: (-line["gpu_ns"], -line["host_ns"], line["name"]))
    return [line | {"short_name": short_operator(line["name"])} for line in lines]


def _steps(gpus: Rollup) -> list[Line]:
    return [
        {
            "device": device,
            "number": step["number"],
            "bucket": step["bucket"],
            "partial": bool(step["partial"]),
            "time_ns": {kind: step[f"{kind}_ns"] for kind in TIME_KINDS},
        }
        for capture, device in gpus.gpus
        for step in Rollup([(capture, device)]).steps
    ]


def _operator_graph(gpus: Rollup, captures: Sequence[CaptureResult]) -> View:
    """The largest operators, and the dependencies that lead from one to another."""
    tables = [summary.simulation.edges for capture in captures for summary in capture.summaries]
    edges = OperatorEdges.concat(tables) if tables else OperatorEdges.of()
    nodes = {line["op"]: line["total_ns"] for line in gpus.ops[:_GRAPH_OPERATORS]}
    is_node = np.array([name in nodes for name in edges.strings])
    edges = edges.take(
        is_node[edges.source] & is_node[edges.target] & (edges.source != edges.target)
    )
    lines = totals(edges, ["source", "target", "kind"], ["count", "total_ns"])
    # A host thread's order repeats the stream's, and would hide it.
    lines = [line for line in lines if line["kind"] != "thread"][:_GRAPH_EDGES]
    return {
        "nodes": [
            {"name": name, "gpu_ns": nodes[name]} for name in _flow_order(list(nodes), lines)
        ],
        "edges": lines,
    }


def _flow_order(names: list[str], edges: list[Line]) -> list[str]:
    """Follow the most travelled edge each time, so that most edges lead to the next in order."""
    weights: Counter[tuple[str, str]] = Counter()
    for edge in edges:
        weights[edge["source"], edge["target"]] += edge["count"]
    order, left = names[:1], names[1:]
    while left:
        order.append(max(left, key=lambda name: weights[order[-1], name]))
        left.remove(order[-1])
    return order
