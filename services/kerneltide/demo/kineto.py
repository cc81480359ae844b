"""Write a capture as the file that PyTorch's profiler would have written."""

import gzip
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec

from kerneltide.base.atomic import atomic_output
from kerneltide.columns.table import Table
from kerneltide.events.arguments import Arguments
from kerneltide.events.capture import Capture, CaptureInfo
from kerneltide.events.raw import Collective, CpuKind, GpuKind

_CPU_CATEGORIES = {
    CpuKind.OP: "cpu_op",
    CpuKind.ANNOTATION: "user_annotation",
    CpuKind.API: "cuda_runtime",
}
_GPU_CATEGORIES = {
    GpuKind.KERNEL: "kernel",
    GpuKind.MEMCPY: "gpu_memcpy",
    GpuKind.MEMSET: "gpu_memset",
}


def write_kineto(capture: Capture, path: Path) -> Path:
    """Write `path`, gzipped if it ends in .gz. It appears whole or not at all."""
    base_ns = capture.info.start_ns // 10**9 * 10**9 - 10**9
    header = msgspec.json.encode(_header(capture.info, base_ns))
    with (
        atomic_output(path) as raw,
        gzip.GzipFile(path, "wb", 1, raw) if path.suffix == ".gz" else nullcontext(raw) as file,
    ):
        file.write(header[:-1] + b',"traceEvents":[')
        for number, event in enumerate(_events(capture, base_ns)):
            file.write((b",\n" if number else b"\n") + msgspec.json.encode(event))
        file.write(b"\n]}\n")
    return path


def write_job(captures: list[Capture], folder: Path) -> list[Path]:
    """Write one round as a job folder: rank0.json.gz, rank1.json.gz and so on."""
    folder.mkdir(parents=True, exist_ok=True)
    return [write_kineto(c, folder / f"rank{c.info.source.rank}.json.gz") for c in captures]


def _header(info: CaptureInfo, base_ns: int) -> dict[str, Any]:
    return {
        "schemaVersion": 1,
        "deviceProperties": [{"id": d.index, "name": d.model} for d in info.devices],
        "distributedInfo": {
            "backend": info.backend,
            "rank": info.source.rank,
            "world_size": info.world_size,
        },
        "kerneltide": {
            "workload": info.source.workload,
            "host": info.source.host,
            "round_id": info.round_id,
            "labels": info.labels,
            "simulated": info.simulated,
            "devices": info.devices,
        },
        "baseTimeNanoseconds": base_ns,
    }


def _events(capture: Capture, base_ns: int) -> Iterator[dict[str, Any]]:
    def event(row: dict[str, Any], category: str, **fields: Any) -> dict[str, Any]:
        times = {"ts": _micros(row["start_ns"] - base_ns), "dur": _micros(row["dur_ns"])}
        return {"ph": "X", "cat": category, "name": row["name"], **times, **fields}

    pid = capture.info.source.pid
    for row in _rows(capture.cpu):
        thread = int(row["thread"]) if row["thread"].isdigit() else row["thread"]
        yield event(row, _CPU_CATEGORIES[row["kind"]], pid=pid, tid=thread, args=_cpu_args(row))
        if row["device"] >= 0:
            args = _sync_args(row)
            name = args["cuda_sync_kind"]
            yield event(
                row, "cuda_sync", name=name, pid=row["device"], tid=row["stream"], args=args
            )
    for row in _rows(capture.gpu):
        category = _GPU_CATEGORIES[row["kind"]]
        yield event(row, category, pid=row["device"], tid=row["stream"], args=_gpu_args(row))


def _rows(table: Table) -> Iterator[dict[str, Any]]:
    columns = {
        name: table.text(column) if table.columns()[name].text else column.tolist()
        for name, column in table.arrays().items()
    }
    for values in zip(*columns.values(), strict=True):
        yield dict(zip(columns, values, strict=True))


def _micros(time_ns: int) -> msgspec.Raw:
    return msgspec.Raw(b"%d.%03d" % divmod(time_ns, 1000))


def _cpu_args(row: dict[str, Any]) -> dict[str, Any]:
    args = _collective_args(row)
    if row["shapes"]:
        args["Input Dims"] = msgspec.Raw(row["shapes"])
    if row["arguments"]:
        given = Arguments.from_text(row["arguments"])
        args["Input type"] = given.types
        args["Concrete Inputs"] = ["" if value is None else str(value) for value in given.values]
    if row["correlation"]:
        args["correlation"] = row["correlation"]
    if row["sequence"] >= 0 and not row["collective"]:
        args["Sequence number"] = row["sequence"]
    return args


def _sync_args(row: dict[str, Any]) -> dict[str, Any]:
    args = {key: row[key] for key in ("device", "stream", "correlation")}
    if row["wait_correlation"] < 0:
        return {"cuda_sync_kind": "Stream Sync", **args}
    return {
        "cuda_sync_kind": "Stream Wait Event",
        "wait_on_stream": row["wait_stream"],
        "wait_on_cuda_event_record_corr_id": row["wait_correlation"],
        **args,
    }


def _gpu_args(row: dict[str, Any]) -> dict[str, Any]:
    args = {key: row[key] for key in ("device", "stream", "correlation")} | _collective_args(row)
    if row["grid"]:
        grid, block = ([int(n) for n in part.split("x")] for part in row["grid"].split("/"))
        args.update(grid=grid, block=block)
    if row["size_bytes"]:
        args["bytes"] = row["size_bytes"]
    return args


def _collective_args(row: dict[str, Any]) -> dict[str, Any]:
    if not row["collective"]:
        return {}
    about = Collective.from_text(row["collective"])
    return {
        "Collective name": about.name,
        "Process Group Name": about.group,
        "Process Group Ranks": about.ranks,
        "Group size": about.group_size,
        "dtype": about.dtype,
        "In msg nelems": about.in_elements,
        "Out msg nelems": about.out_elements,
        "Seq": row["sequence"],
    }
