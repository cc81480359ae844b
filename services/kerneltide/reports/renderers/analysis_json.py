"""A result as JSON. Durations are microseconds, exact to the nanosecond."""

import re
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from kerneltide.analysis.result import CaptureResult, Result
from kerneltide.events.raw import CpuKind
from kerneltide.measure.advice.items import ADVICE
from kerneltide.measure.efficiency.operators import EFFICIENCY
from kerneltide.measure.efficiency.utilization import Usage, step_usages, usage
from kerneltide.measure.inference import load_of
from kerneltide.measure.kernels import KERNELS, GpuTime
from kerneltide.measure.operators import HOST_TIMES, OPERATORS, graph_launches
from kerneltide.measure.registry import named_measures
from kerneltide.measure.savings import SAVINGS
from kerneltide.measure.scope import Gpu, Scope
from kerneltide.measure.section import known
from kerneltide.measure.simulation import IDLE, PATH, replay_error, replay_of
from kerneltide.measure.steps import HostStep, Step, gpu_steps, host_steps
from kerneltide.measure.timeline import TIMELINE, event_count, link_counts
from kerneltide.ranks.stragglers import Round
from kerneltide.ranks.transfers import Transfer
from kerneltide.reports.sections.findings import findings
from kerneltide.reports.sections.ranks import merged_stragglers

_Entry = dict[str, Any]

_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


def to_json(result: Result) -> _Entry:
    workloads = result.by_workload()

    def named(name: str) -> _Entry:
        """A lone workload's findings are the same whatever it is called."""
        return {"workload": name} if len(workloads) > 1 else {}

    return {
        "advice": [
            {**_in_us(item), "workload": name}
            for name, own in workloads.items()
            for item in Scope(own.captures)[ADVICE]
        ],
        "findings": [
            finding._asdict() | named(name)
            for name, own in workloads.items()
            for finding in findings(own, Scope(own.captures))
        ],
        "gpus": [
            {"capture": index, **_gpu_entry(Gpu(capture, device))}
            for index, capture in enumerate(result.captures)
            for device in capture.devices
        ],
        "stragglers": [
            _in_us(straggler) | named(name)
            for name, own in workloads.items()
            for straggler in merged_stragglers(own.rounds)
        ],
        "utilization": [
            {"workload": name, **_usage_entry(usage(Scope(own.captures)))}
            for name, own in workloads.items()
        ],
        "rounds": [_round_entry(one) for one in result.rounds],
        "captures": [_capture_entry(capture) for capture in result.captures],
        "what_if": [rule.label for rule in result.what_if.rules],
        "warnings": [msgspec.structs.asdict(notice) for notice in result.notices],
    }


def dumps(document: object) -> str:
    """Write ASCII only, which is valid whatever the terminal's encoding or a file's name."""
    with suppress(UnicodeEncodeError):
        text = msgspec.json.format(msgspec.json.encode(document), indent=1)
        return text.decode() if text.isascii() else _NOT_ASCII.sub(_escaped, text.decode())
    import json

    return json.dumps(document, indent=1)


def _escaped(found: re.Match[str]) -> str:
    digits = found[0].encode("utf-16-be").hex()
    return "".join(f"\\u{digits[at : at + 4]}" for at in range(0, len(digits), 4))


def _gpu_entry(gpu: Gpu) -> _Entry:
    info, (linked, unlinked), replay = gpu.info, link_counts(gpu), replay_of(gpu)
    simulated = _in_us(replay)
    del simulated["device"], simulated["critical_path_us"]
    return {
        "rank": known(info.source.rank),
        "device": gpu.device,
        "model": info.device(gpu.device).model,
        "uuid": info.device(gpu.device).uuid,
        "host": info.source.host,
        "simulated": info.simulated,
        "gpu_events": event_count(gpu),
        "linked": linked,
        "unlinked": unlinked,
        "timeline_us": {key.removesuffix("_us"): us for key, us in _in_us(gpu[TIMELINE]).items()},
        "ops": _gpu_times(gpu[OPERATORS]),
        "kernels": _gpu_times(gpu[KERNELS]),
        "graph_launches": _gpu_times(graph_launches(gpu)),
        "replay": simulated | {"error": replay_error(gpu)},
        "critical_path_us": {kind: ns / 1000 for kind, ns in replay.critical_path_ns.items()},
        "critical_path_ops": list(map(_in_us, gpu[PATH])),
        "idle_causes": list(map(_in_us, gpu[IDLE])),
        "savings": list(map(_in_us, gpu[SAVINGS])),
        "steps": list(map(_step_entry, gpu_steps(gpu))),
        "utilization": _usage_entry(usage(gpu))
        | {
            "steps": [
                {"number": known(step.number), "bucket": step.bucket, **_usage_entry(step.usage)}
                for step in step_usages(gpu)
            ]
        },
        **_measures(gpu, by_gpu=True),
    }


def _measures(scope: Scope, *, by_gpu: bool) -> _Entry:
    return {
        measure.name: list(map(_in_us, scope[measure]))
        for measure in named_measures()
        if ("device" in measure.table.columns()) == by_gpu
        or (measure.needs_stacks and not scope.gpus)
    }


def _usage_entry(used: Usage) -> _Entry:
    figures = {"utilization": used.utilization, "covered": used.covered, "tflops": used.tflops}
    return figures | {"flops": round(used.flops), "elapsed_us": used.elapsed_ns / 1000}


def _round_entry(one: Round) -> _Entry:
    return {
        "workload": one.workload,
        "ranks": list(one.ranks),
        "world_size": one.world_size,
        "matched": one.matched,
        "unmatched": one.unmatched,
        "bubble_us": one.bubble_ns / 1000,
        "straggler": one.culprit.rank if one.culprit else None,
        "lost_share": (one.culprit.cost if one.culprit else one.together_cost).share,
        "late_together": list(one.late_together),
        "start_skew_us": max((skew.waited_ns for skew in one.skews.values()), default=0) / 1000,
        "transfers": [_transfer_entry(transfer) for transfer in one.transfers],
    }


def _transfer_entry(transfer: Transfer) -> _Entry:
    return {
        "group": transfer.group,
        "name": transfer.name,
        "count": transfer.count,
        "size_bytes": transfer.size_bytes,
        "transfer_us": transfer.transfer_ns / 1000,
        "wait_us": transfer.wait_ns / 1000,
        "gb_per_s": transfer.gb_per_s(bus=False),
        "bus_gb_per_s": transfer.gb_per_s(bus=True),
    }


def _capture_entry(capture: CaptureResult) -> _Entry:
    info, scope = capture.info, Scope([capture])
    return {
        "id": info.id,
        "path": capture.path,
        "format": info.format,
        "workload": info.source.workload,
        "host": info.source.host,
        "rank": known(info.source.rank),
        "pid": known(info.source.pid),
        "labels": info.labels,
        "simulated": info.simulated,
        "start_ns": info.start_ns,
        "end_ns": info.end_ns,
        "windows": len(capture.summaries),
        "cpu_events": info.cpu_events,
        "gpu_events": info.gpu_events,
        "lost_cpu_events": capture.lost_cpu,
        "lost_gpu_events": capture.lost_gpu,
        "joined_comm_us": capture.joined_comm_ns / 1000,
        "steps": list(map(_step_entry, host_steps(capture))),
        "host_ops": [_in_us(t) | {"kind": CpuKind(t.kind).name.lower()} for t in scope[HOST_TIMES]],
        "host_efficiency": [] if capture.devices else list(map(_in_us, scope[EFFICIENCY])),
        **_measures(scope, by_gpu=False),
    }


def _step_entry(step: Step | HostStep) -> _Entry:
    facts = {"number": known(step.number), "partial": bool(step.partial)}
    load = load_of(step.bucket)
    return _in_us(step) | facts | {"phase": load.phase or None, "tokens": load.tokens}


def _gpu_times(times: list[GpuTime]) -> list[_Entry]:
    return [{"name": t.name, "gpu_us": t.total_ns / 1000, "gpu_events": t.count} for t in times]


def _in_us(row: msgspec.Struct) -> _Entry:
    keys, values = _keys(row.__struct_fields__), msgspec.structs.astuple(row)
    return {
        key: value / 1000 if is_duration and isinstance(value, int | float) else _nested(value)
        for (key, is_duration), value in zip(keys, values, strict=True)
    }


def _nested(value: object) -> object:
    if isinstance(value, list) and value and isinstance(value[0], msgspec.Struct):
        return list(map(_in_us, value))
    return value


@cache
def _keys(fields: tuple[str, ...]) -> list[tuple[str, bool]]:
    """Each field's key, and whether it is a duration. A start would lose digits as a float."""
    return [
        (f"{name[:-3]}_us", True)
        if name.endswith("_ns") and not name.endswith("start_ns")
        else (name, False)
        for name in fields
    ]
