"""A result as JSON. Durations are microseconds, exact to the nanosecond."""

from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from kerneltide.analysis.result import CaptureResult, Result
from kerneltide.analysis.rollup import Line, Rollup, host_ops, host_steps
from kerneltide.events.losses import LINKED
from kerneltide.events.raw import CpuKind
from kerneltide.ranks.stragglers import Round, Straggler
from kerneltide.ranks.transfers import Transfer
from kerneltide.reports.sections.findings import findings

_STRAGGLER_SUMS = Straggler.__struct_fields__[2:]


def to_json(result: Result) -> dict[str, Any]:
    return {
        "findings": [finding._asdict() for finding in findings(result)],
        "gpus": [
            {"capture": index, **gpu_entry(capture, device)}
            for index, capture in enumerate(result.captures)
            for device in capture.devices
        ],
        "stragglers": [_in_us(msgspec.structs.asdict(s)) for s in merged_stragglers(result.rounds)],
        "rounds": [_round_entry(one) for one in result.rounds],
        "captures": [_capture_entry(capture) for capture in result.captures],
        "what_if": [rule.label for rule in result.what_if.rules],
        "warnings": [msgspec.structs.asdict(notice) for notice in result.notices],
    }


def dumps(document: object) -> str:
    """Write ASCII only, which is valid whatever the terminal's encoding or a file's name."""
    with suppress(UnicodeEncodeError):
        text = msgspec.json.format(msgspec.json.encode(document), indent=1)
        if text.isascii():
            return text.decode()
    import json

    return json.dumps(document, indent=1)


def gpu_entry(capture: CaptureResult, device: int) -> dict[str, Any]:
    info, gpu = capture.info, Rollup([(capture, device)])
    replay = msgspec.structs.asdict(gpu.replay)
    path_ns = replay.pop("critical_path_ns")
    del replay["device"]
    return {
        "rank": _known(info.source.rank),
        "device": device,
        "model": info.device(device).model,
        "uuid": info.device(device).uuid,
        "host": info.source.host,
        "simulated": info.simulated,
        "gpu_events": gpu.gpu_events,
        "linked": gpu.outcomes.get(LINKED, 0),
        "unlinked": gpu.unlinked,
        "timeline_us": {
            name.removesuffix("_ns"): value / 1000
            for name, value in msgspec.structs.asdict(gpu.timeline).items()
        },
        "ops": _gpu_times(gpu.ops, "op"),
        "kernels": _gpu_times(gpu.kernels, "name"),
        "graph_launches": _gpu_times(gpu.graph_launches, "graph_launch"),
        "replay": {**_in_us(replay), "error": gpu.replay_error},
        "critical_path_us": {kind: value / 1000 for kind, value in path_ns.items()},
        "critical_path_ops": [_in_us(line) for line in gpu.path],
        "idle_causes": [_in_us(line) for line in gpu.idle],
        "savings": [_in_us(line) for line in gpu.savings],
        "steps": [_step_entry(line) for line in gpu.steps],
    }


def merged_stragglers(rounds: list[Round]) -> list[Straggler]:
    """Add up each rank's figures over all rounds, worst first."""
    merged: dict[tuple[str, int, int, str], Straggler] = {}
    for one in rounds:
        for found in one.stragglers:
            key = one.workload, one.world_size, found.rank, found.host
            total = merged.setdefault(key, Straggler(rank=found.rank, host=found.host))
            for name in _STRAGGLER_SUMS:
                setattr(total, name, getattr(total, name) + getattr(found, name))
    return sorted(merged.values(), key=lambda s: (-s.wait_caused_ns, s.rank))


def _round_entry(one: Round) -> dict[str, Any]:
    return {
        "ranks": list(one.ranks),
        "world_size": one.world_size,
        "matched": one.matched,
        "unmatched": one.unmatched,
        "bubble_us": one.bubble_ns / 1000,
        "straggler": one.culprit.rank if one.culprit else None,
        "transfers": [_transfer_entry(transfer) for transfer in one.transfers],
    }


def _transfer_entry(transfer: Transfer) -> dict[str, Any]:
    time_ns = transfer.sized_transfer_ns
    return {
        "group": transfer.group,
        "name": transfer.name,
        "count": transfer.count,
        "size_bytes": transfer.size_bytes,
        "transfer_us": transfer.transfer_ns / 1000,
        "wait_us": transfer.wait_ns / 1000,
        "gb_per_s": transfer.size_bytes / time_ns if time_ns else None,
        "bus_gb_per_s": transfer.bus_bytes / time_ns if time_ns else None,
    }


def _capture_entry(capture: CaptureResult) -> dict[str, Any]:
    info = capture.info
    return {
        "id": info.id,
        "path": capture.path,
        "format": info.format,
        "workload": info.source.workload,
        "host": info.source.host,
        "rank": _known(info.source.rank),
        "pid": _known(info.source.pid),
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
        "steps": [_step_entry(line) for line in host_steps(capture)],
        "host_ops": [
            {**_in_us(line), "kind": CpuKind(line["kind"]).name.lower()}
            for line in host_ops([capture])
        ],
    }


def _step_entry(line: Line) -> dict[str, Any]:
    return {
        **_in_us({name: value for name, value in line.items() if name != "host_start_ns"}),
        "host_start_ns": line["host_start_ns"],
        "number": _known(line["number"]),
        "partial": bool(line["partial"]),
    }


def _gpu_times(lines: list[Line], name: str) -> list[dict[str, Any]]:
    return [
        {"name": line[name], "gpu_us": line["total_ns"] / 1000, "gpu_events": line["count"]}
        for line in lines
    ]


def _in_us(line: Line) -> dict[str, Any]:
    converted = {}
    for (name, is_duration), value in zip(_keys_in_us(*line), line.values(), strict=True):
        converted[name] = value / 1000 if is_duration else value
    return converted


@cache
def _keys_in_us(*names: str) -> list[tuple[str, bool]]:
    return [(f"{name[:-3]}_us", True) if name.endswith("_ns") else (name, False) for name in names]


def _known(number: int) -> int | None:
    return number if number >= 0 else None
