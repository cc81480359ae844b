"""Reduces a TraceLens report, or a report over ranks, to pieces."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kerneltide.analysis.compare.model import (
    TYPES,
    Key,
    Moment,
    Piece,
    Samples,
    Times,
    Unit,
    kernel_key,
    whole_capture,
)
from kerneltide.base.errors import InputError
from kerneltide.readers.paths import rank_in
from kerneltide.readers.workbook import Row, Workbook, folded, open_workbook

#: Of the sheets from which a workbook of ours is read back.
FORMAT_VERSION = 1
CONFIG = "full_config"
TIMELINE, COMBINED = "gpu_timeline", "All_Ranks_Combined"
RUNS, SAMPLES, SAMPLE_KERNELS = "Runs", "Samples", "Sample_Kernels"

_TYPE_OF = {folded(name): name for name in TYPES}
_PARTS_OF_TOTAL = TYPES[: TYPES.index("total_time")]
# TraceLens lists a launch that no operator encloses as if it were one.
_LAUNCH_CALL = re.compile(r"(hip|cuda|cu)[A-Z]\w*$")


class OtherWorkbook(InputError):
    """A sound workbook that is about something else."""


def read_workbook(path: Path) -> tuple[list[Piece], bool]:
    """Return its pieces, and whether it is itself a report over ranks."""
    with open_workbook(path) as book:
        if TIMELINE in book:
            return [_tracelens(book)], False
        if COMBINED in book:
            return _over_ranks(book), True
        found = ", ".join(book.sheet_names[:8])
    raise OtherWorkbook(f"{path}: has no sheet {TIMELINE} or {COMBINED}; it has {found}")


def _tracelens(book: Workbook) -> Piece:
    times = _times(book.table(TIMELINE, ["type", "time ms"]), f"{book.path}: sheet {TIMELINE}")
    work: dict[Key, tuple[float, float]] = defaultdict(lambda: (0, 0))
    spent, count = "Kernel duration (µs)_sum", "Kernel duration (µs)_count"
    for row in _optional(book, "kernel_summary", "Kernel name", spent, count):
        time_ms, events = work[key := kernel_key(row.text("Kernel name"))]
        work[key] = time_ms + row.number(spent) / 1000, events + row.number(count)
    spent = "total_direct_kernel_time_ms"
    for row in _optional(book, "ops_summary", "name", spent):
        if not _LAUNCH_CALL.match(row.text("name")):
            key = kernel_key("", row.text("name"))
            work[key] = work[key][0] + row.number(spent), math.nan
    rank = rank_in(book.path)
    return Piece(
        path=str(book.path),
        identity=f"{rank}/{[times[name] for name in TYPES]}" if rank >= 0 else "",
        rank=rank,
        gpu=() if rank >= 0 else (str(book.path),),
        times=times,
        samples={Unit.CAPTURE: whole_capture(times, work)},
    )


def _optional(book: Workbook, sheet: str, name: str, *figures: str) -> list[Row]:
    """Read a sheet whose columns vary with TraceLens's version, less its notes and totals."""
    rows = book.table(sheet, [name, *figures], optional=True)
    return [
        row
        for row in rows
        if row.text(name)
        and folded(row.text(name)) not in ("total", "grandtotal", "sum")
        and any(map(row.text, figures))
    ]


def _times(rows: Sequence[Row], where: str) -> Times:
    """Percentages are worked out again, since a spreadsheet shows 99% as 99 or as 0.99."""
    times: Times = {}
    for row in rows:
        if name := _TYPE_OF.get(folded(row.text("type"))):
            time_ms = row.number("time ms")
            if times.setdefault(name, time_ms) != time_ms:
                raise row.error("type", f"repeats {name} with another time")
    if "busy_time" in times and "total_time" in times:
        # TraceLens can be asked to split this row in two.
        times.setdefault("idle_time", max(times["total_time"] - times["busy_time"], 0))
    if missing := [name for name in TYPES if name not in times]:
        raise InputError(f"{where} has no row for {', '.join(missing)}")
    for name in _PARTS_OF_TOTAL:
        # The slack is for figures that were rounded.
        if times[name] > times["total_time"] * 1.01 + 0.01:
            raise InputError(
                f"{where} has a {name} of {times[name]:g} ms, "
                f"more than its total_time of {times['total_time']:g} ms"
            )
    return times


def _over_ranks(book: Workbook) -> list[Piece]:
    ranks: dict[tuple[str, int], list[Row]] = defaultdict(list)
    for row in book.table(COMBINED, ["type", "time ms", "rank"]):
        if row.text("source"):
            raise OtherWorkbook(f"{book.path}: is a comparison already; give one side's report")
        if folded(row.text("type")) in _TYPE_OF:
            ranks[row.text(CONFIG), row.whole("rank")].append(row)
    if not ranks:
        raise InputError(f"{book.path}: sheet {COMBINED} has no rows")
    runs = _runs(book)
    pieces = list(runs.values())
    for (config, rank), rows in ranks.items():
        times = _times(rows, f"{book.path}: sheet {COMBINED}, rank {rank},")
        run = runs.get(config) or Piece(path=str(book.path), labels=_labels(config))
        samples = {} if run.samples else {Unit.CAPTURE: whole_capture(times, {})}
        pieces.append(replace(run, rank=rank, times=times, samples=samples))
    return pieces


def _labels(config: str) -> dict[str, str]:
    return {"config": config} if config else {}


def _runs(book: Workbook) -> dict[str, Piece]:
    """What only our own workbooks have, as a piece without a timeline for each configuration."""
    runs = {}
    described = book.table(
        RUNS, ["format_version", "world_size", "gpus"], optional=SAMPLES not in book
    )
    samples = _samples(book) if described and SAMPLES in book else {}
    for row in described:
        if not row.text("format_version"):
            continue
        if row.whole("format_version") > FORMAT_VERSION:
            raise InputError(f"{book.path}: a newer kerneltide wrote it; upgrade to read it")
        config = row.text(CONFIG)
        runs[config] = Piece(
            path=str(book.path),
            world_size=row.whole("world_size"),
            models=tuple(filter(None, row.text("gpus").split("; "))),
            simulated=folded(row.text("simulated")) in ("true", "yes", "1"),
            labels=_labels(config),
            samples={unit: samples[config, unit] for unit in Unit if (config, unit) in samples},
        )
    return runs


def _samples(book: Workbook) -> dict[tuple[str, Unit], Samples]:
    columns = ["unit", "sample", "round", "step", "bucket", "length ms", "computation ms"]
    moments = _by_unit(book.table(SAMPLES, columns))
    names = ["kernel", "operator", "shapes"]
    stored = book.table(SAMPLE_KERNELS, ["unit", *names]) if SAMPLE_KERNELS in book else []
    kernels, found = _by_unit(stored), {}
    for group, rows in moments.items():
        rows.sort(key=lambda row: row.whole("sample"))
        own, numbers = kernels[group], [str(row.whole("sample")) for row in rows]
        time_ms = np.array([[kernel.number(number) for kernel in own] for number in numbers])
        found[group] = Samples(
            moments=[_moment(row) for row in rows],
            length_ms=np.array([row.number("length ms") for row in rows]),
            computation_ms=np.array([row.number("computation ms") for row in rows]),
            keys=[Key(*map(kernel.text, names)) for kernel in own],
            time_ms=time_ms.reshape(len(rows), len(own)),
            events=np.array([k.number("events") if k.text("events") else math.nan for k in own]),
        )
    return found


def _moment(row: Row) -> Moment:
    number = row.whole("step") if row.text("step") else -1
    return Moment(row.whole("round"), number, row.text("bucket"))


def _by_unit(rows: Sequence[Row]) -> dict[tuple[str, Unit], list[Row]]:
    groups: dict[tuple[str, Unit], list[Row]] = defaultdict(list)
    for row in rows:
        unit = folded(row.text("unit"))
        if unit in tuple(Unit):
            groups[row.text(CONFIG), Unit(unit)].append(row)
        elif not unit and (row.text("kernel") or row.text("sample")):
            raise row.error("unit", "is empty; if cells were merged, unmerge and fill them")
    return groups
