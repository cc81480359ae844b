"""The rows that a whole capture gives: itself, and its steps, kernels and findings."""

from kerneltide.analysis.result import CaptureResult, Result
from kerneltide.columns.groups import Groups
from kerneltide.events.summary import KernelTotals
from kerneltide.events.vendors import Work
from kerneltide.measure.advice.items import ADVICE
from kerneltide.measure.efficiency.utilization import usage
from kerneltide.measure.inference import load_of
from kerneltide.measure.kernels import KERNELS
from kerneltide.measure.scope import Scope
from kerneltide.measure.section import known
from kerneltide.measure.steps import STEPS, HostStep, Step, host_steps
from kerneltide.measure.timeline import TIMELINE, event_count, split_ns
from kerneltide.reports.sections.findings import findings
from kerneltide.simulator.what_if import WhatIf
from kerneltide.tables.arrays import Arrow, numbers, table_of, table_of_rows, words
from kerneltide.tables.events import named

_Row = dict[str, object]


def capture_tables(capture: CaptureResult) -> dict[str, Arrow]:
    scope = Scope([capture])
    rows = {
        "steps": _steps(capture, scope),
        "findings": _findings(capture, scope),
        "captures": [_capture(capture, scope)],
    }
    tables = {name: table_of_rows(name, capture.info, own) for name, own in rows.items()}
    return tables | {"kernels": _kernels(capture, scope)}


def _steps(capture: CaptureResult, scope: Scope) -> list[_Row]:
    """A row for each step and GPU, and one without a GPU for a step that launched nothing."""
    on_gpus = [(gpu.device, step) for gpu in scope.gpus for step in gpu[STEPS]]
    launching = {step.host_start_ns for _, step in on_gpus}
    rows = [
        _step(step)
        | _times(step)
        | {"device": device, "gpu_span_ns": step.total_ns, "gpu_events": step.gpu_events}
        for device, step in on_gpus
    ]
    return rows + [_step(s) for s in host_steps(capture) if s.host_start_ns not in launching]


def _step(step: Step | HostStep) -> _Row:
    return load_of(step.bucket)._asdict() | {
        "step": known(step.number),
        "start_ns": step.host_start_ns,
        "host_dur_ns": step.host_dur_ns,
        "partial": bool(step.partial),
        "bucket": step.bucket,
    }


def _times(times: object) -> _Row:
    return {f"{kind}_ns": time_ns for kind, time_ns in split_ns(times).items()}


def _findings(capture: CaptureResult, scope: Scope) -> list[_Row]:
    advice: list[_Row] = [
        {
            "kind": "advice",
            "text": f"{item.title}. {item.evidence}",
            "rule": item.rule,
            "remedy": item.remedy,
            "saved_ns": item.saved_ns,
        }
        for item in scope[ADVICE]
    ]
    alone = Result([capture], [], [], WhatIf())
    return advice + [finding._asdict() for finding in findings(alone, scope)]


def _capture(capture: CaptureResult, scope: Scope) -> _Row:
    info, lost_cpu = capture.info, sum(capture.lost_cpu.values())
    return _times(scope[TIMELINE]) | {
        "start_ns": info.start_ns,
        "end_ns": info.end_ns,
        "labels": info.labels,
        "pid": known(info.source.pid),
        "world_size": info.world_size or None,
        "round_id": info.round_id,
        "format": info.format,
        "simulated": info.simulated,
        "timed": info.timed,
        "gpu_model": info.devices[0].model if info.devices else None,
        "gpus": len(capture.devices),
        "host_events": info.cpu_events - lost_cpu,
        "gpu_events": event_count(scope),
        "lost_events": lost_cpu + sum(capture.lost_gpu.values()),
        "utilization": usage(scope).utilization,
    }


def _kernels(capture: CaptureResult, scope: Scope) -> Arrow:
    parts = KernelTotals.concat(scope.parts(KERNELS.part))
    same = Groups(parts.device, parts.name, parts.work, parts.op, parts.shapes)
    first = parts.take(same.first)
    columns = {
        "name": words(first.strings, first.name),
        "device": numbers(first.device),
        "work": named(Work, first.work),
        "op": words(first.strings, first.op),
        "shapes": words(first.strings, first.shapes),
        "calls": numbers(same.sum(parts.count)),
        "total_ns": numbers(same.sum(parts.total_ns)),
    }
    return table_of("kernels", capture.info, columns)
