"""Tells apart the jobs whose traces are given together, where the traces name no workload.

Folders may be different jobs, the nodes of one job, or its captures at different times. The first
trace of each folder decides which.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kerneltide.agent.job.settings import MAX_TEXT
from kerneltide.agent.rounds import job_of
from kerneltide.base.errors import InputError
from kerneltide.base.plain import printable
from kerneltide.events.capture import Capture, CaptureInfo, Source
from kerneltide.events.losses import Notice, notice
from kerneltide.events.raw import CpuKind, Spans
from kerneltide.events.vendors import VendorTable
from kerneltide.linker.graphs.templates import records_graph_capture
from kerneltide.readers.files import read_file
from kerneltide.readers.paths import rank_in

#: A folder for one capture of a series: "iteration_10", "day3", "2026-03-01T14:30".
_OF_A_SERIES = re.compile(
    r"(?i)(step|iter|iteration|round|epoch|day|cycle|capture)[-_ =]?\d+|\d{4}(\D\d\d){2}[\W\d_TZ]*"
)
#: The share of all their kernel names, or else operator names, that two captures of one job have
#: in common. A judgement: different models share many operators, and an upgrade renames kernels.
_SAME_KERNELS, _SAME_OPERATORS = 0.5, 0.8
#: Pipeline stages may share few names, but then they were captured within this of each other.
_SAME_ROUND_NS = 60 * 10**9
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class _Folder:
    """A job's folder, or all those of a series."""

    parts: tuple[str, ...]
    files: list[Path]
    info: CaptureInfo
    ranks: set[int]
    kernels: set[str]
    operators: set[str]


def job_names(
    files: Sequence[Path], vendors: VendorTable | None, parents: Sequence[Path] = ()
) -> tuple[dict[Path, str], list[Notice]]:
    """Return a workload for each file, and a note on that; nothing if all are of one job.

    Folders with the same work and ranks are one job's history, unless they lie below one of
    `parents` under names that are not just numbers.
    """
    by_folder: dict[tuple[str, ...], list[Path]] = {}
    for file in filter(Path.is_file, files):
        parts = tuple(part for part in Path(job_of(file)).parts if not _OF_A_SERIES.fullmatch(part))
        by_folder.setdefault(parts, []).append(file)
    jobs: list[list[_Folder]] = []
    for parts, own in by_folder.items() if len(by_folder) > 1 else ():
        if folder := _described(parts, own, vendors):
            fitting = [job for job in jobs if _belongs(folder, job, parents)]
            if fitting:
                max(fitting, key=lambda job: len(set(job[0].parts) & set(parts))).append(folder)
            else:
                jobs.append([folder])
    if len(jobs) < 2:
        return {}, []
    top = Path(os.path.commonpath([Path(*folder.parts) for job in jobs for folder in job]))
    names = [_name(job, top) for job in jobs]
    if len(set(names)) < len(names):
        names = [_name(job[:1], top) for job in jobs]
    listed = ", ".join(names[:_NAMES_SHOWN]) + ", …" * (len(names) > _NAMES_SHOWN)
    named = zip(names, jobs, strict=True)
    return (
        {file: name for name, job in named for folder in job for file in folder.files},
        [notice(str(top), "several_jobs", detail=f"They are {listed}.")],
    )


def _described(
    parts: tuple[str, ...], files: list[Path], vendors: VendorTable | None
) -> _Folder | None:
    """None if the folder has no trace of a running job, or if that names its workload."""
    for file in files:
        try:
            captures = read_file(file, vendors=vendors).captures
        except InputError:
            continue
        if captures and not records_graph_capture(first := captures[0]):
            return (
                _folder(parts, files, first)
                if first.info.source.workload == Source().workload
                else None
            )
    return None


def _folder(parts: tuple[str, ...], files: list[Path], first: Capture) -> _Folder:
    ranks = {first.info.source.rank, *map(rank_in, files)} - {-1}
    operators = _names(first.cpu.take(first.cpu.kind == int(CpuKind.OP)))
    return _Folder(parts, files, first.info, ranks, _names(first.gpu), operators)


def _names(events: Spans) -> set[str]:
    """Without digits, which count steps and compiled kernels."""
    used = set(events.arrays()["name"].tolist())
    return {re.sub(r"\d+", "", events.strings[word]) for word in used}


def _belongs(folder: _Folder, job: list[_Folder], parents: Sequence[Path]) -> bool:
    rivals = [o for o in job if o.ranks & folder.ranks or not (o.ranks and folder.ranks)]
    if rivals:
        return _does_the_same(folder, rivals[-1]) and not _named_apart(folder, rivals[-1], parents)
    # It has ranks that the job lacks, so it may be another of its nodes.
    return any(
        other.info.world_size == folder.info.world_size
        and (
            _does_the_same(folder, other)
            or abs(other.info.start_ns - folder.info.start_ns) < _SAME_ROUND_NS
        )
        for other in job
    )


def _does_the_same(one: _Folder, other: _Folder) -> bool:
    def common(ours: set[str], theirs: set[str]) -> float:
        return len(ours & theirs) / max(len(ours | theirs), 1)

    return (
        common(one.kernels, other.kernels) >= _SAME_KERNELS
        or common(one.operators, other.operators) >= _SAME_OPERATORS
    )


def _named_apart(one: _Folder, other: _Folder, parents: Sequence[Path]) -> bool:
    files = [Path(os.path.abspath(folder.files[0])) for folder in (one, other)]
    below = any(all(f.is_relative_to(os.path.abspath(p)) for f in files) for p in parents)
    return below and not all(part.isdigit() for part in set(one.parts) ^ set(other.parts))


def _name(job: list[_Folder], top: Path) -> str:
    """What the paths of all its folders have, below the folder that holds every job."""
    own = job[0].parts[len(top.parts) :]
    shared = [part for part in own if all(part in folder.parts for folder in job)]
    return printable("/".join(shared or own) or top.name)[-MAX_TEXT:].strip() or Source().workload
