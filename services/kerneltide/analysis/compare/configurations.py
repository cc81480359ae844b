"""Sorts pieces into the configurations of a sweep, by folder names and labels."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kerneltide.analysis.compare.model import Piece, storable
from kerneltide.base.errors import InputError
from kerneltide.readers.paths import RANK_MARK
from kerneltide.readers.workbook import folded, is_workbook

_NUMBERED = re.compile(r"(\D*?)(\d+(?:\.\d+)?(?:e-\d+)?)(\D*)")
_ASSIGNED = re.compile(r"([^=,]+)=([^=,]+)")
# What browsers and file managers add to the name of a second copy.
_COPY = re.compile(r"(?i)(?: ?\(\d+\)|(?: -)? copy(?: \d+)?)+$")
_UNNAMED = "folder"


@dataclass
class Configuration:
    name: str
    values: dict[str, str]
    pieces: list[Piece] = field(default_factory=list)
    #: The folders that share out its ranks, if there are several.
    parts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Axis:
    """One thing to group by: its value for each piece, and that as its folder spells it."""

    key: str
    values: list[str]
    spelled: list[str]

    @property
    def varies(self) -> bool:
        return len(set(self.values)) > 1


def configurations(
    pieces: Sequence[Piece], given: Sequence[Path], group_by: Sequence[str] = ()
) -> list[Configuration]:
    """Without `group_by`, group by every folder name that varies, and by workload."""
    folders, labels = _folder_axes(pieces, given), _label_axes(pieces)
    if group_by:
        return _grouped(pieces, _chosen(group_by, folders, labels))
    varying = [axis for axis in folders if axis.varies]
    jobs = [axis for axis in labels if axis.key in ("workload", "config") and axis.varies]
    # Nodes' folders may lie above or below those of the settings, and span several levels.
    for length in range(len(varying), 0, -1):
        for start in range(len(varying) - length, -1, -1):
            others = [*varying[:start], *varying[start + length :], *jobs]
            nodes = varying[start : start + length]
            if _share_out_ranks(pieces, others, nodes):
                return _grouped(pieces, others, nodes)
    return _grouped(pieces, varying + jobs)


def _grouped(
    pieces: Sequence[Piece], axes: Sequence[_Axis], nodes: Sequence[_Axis] = ()
) -> list[Configuration]:
    groups: dict[tuple[str, ...], Configuration] = {}
    for at, piece in enumerate(pieces):
        values = {axis.key: axis.values[at] for axis in axes}
        if (identity := tuple(values.values())) not in groups:
            name = "/".join(axis.spelled[at] or "-" for axis in axes).removesuffix("/-")
            groups[identity] = Configuration(name, values)
        group, part = groups[identity], "/".join(axis.spelled[at] or "-" for axis in nodes)
        group.pieces.append(piece)
        if part and part not in group.parts:
            group.parts.append(part)
    return list(groups.values())


def _share_out_ranks(
    pieces: Sequence[Piece], others: Sequence[_Axis], nodes: Sequence[_Axis]
) -> bool:
    """Folders such as node0 and node1 share out the ranks, where configurations repeat them."""
    sizes: dict[tuple[str, ...], int] = {}
    homes: dict[tuple[tuple[str, ...], int], tuple[str, ...]] = {}
    for at, piece in enumerate(pieces):
        job, node = (tuple(axis.values[at] for axis in axes) for axes in (others, nodes))
        same_size = sizes.setdefault(job, piece.world_size) == piece.world_size
        if piece.rank < 0 or not same_size or homes.setdefault((job, piece.rank), node) != node:
            return False
    return len({(job, node) for (job, _), node in homes.items()}) > len(sizes)


def _label_axes(pieces: Sequence[Piece]) -> list[_Axis]:
    axes = []
    for key in sorted({key for piece in pieces for key in piece.labels}):
        values = [storable(piece.labels.get(key, "")) for piece in pieces]
        axes.append(_Axis(storable(key), values, values))
    return axes


def _folder_axes(pieces: Sequence[Piece], given: Sequence[Path]) -> list[_Axis]:
    if not given:
        return []
    roots = [os.path.abspath(path if path.is_dir() else path.parent) for path in given]
    top = os.path.commonpath(roots)
    levels = {path: _levels(path, top) for path in {piece.path for piece in pieces}}
    axes: list[_Axis] = []
    for depth in range(max(map(len, levels.values()))):
        names = ["".join(levels[piece.path][depth : depth + 1]) for piece in pieces]
        for axis in _axes_of_level(names):
            taken = sum(re.sub(r"\d+$", "", other.key) == axis.key for other in axes)
            key = f"{axis.key}{taken + 1}" if taken else axis.key
            if axis.varies or axis.key != _UNNAMED:
                axes.append(_Axis(key, axis.values, axis.spelled))
    return axes


def _levels(path: str, top: str) -> list[str]:
    """The folders from `top` down to a rank's own, and what a workbook's name adds."""
    if not os.path.lexists(path):  # The log lies in no folder of the sweep.
        return []
    file = Path(os.path.relpath(os.path.abspath(path), top))
    levels = list(file.parts[:-1])
    for at, name in enumerate(levels):
        if RANK_MARK.search(name):
            return [storable(name) for name in levels[:at]]
    if is_workbook(file):
        # As in perf_28ch_rank0.xlsx.
        rest = RANK_MARK.sub("", _COPY.sub("", file.stem))
        levels.append(re.sub(r"(?i)^perf(?![a-z])", "", rest).strip("_-. "))
    return [storable(name) for name in levels]


def _axes_of_level(names: list[str]) -> list[_Axis]:
    parsed = {name: _settings(name) for name in set(names)}
    patterns = {tuple(settings) for settings in parsed.values()}
    distinct = {tuple(value for value, _ in settings.values()) for settings in parsed.values()}
    if len(patterns) > 1 or patterns == {()} or len(distinct) < len(parsed):
        return [_Axis(_UNNAMED, names, names)]
    return [
        _Axis(key, [parsed[n][key][0] for n in names], [parsed[n][key][1] for n in names])
        for key in patterns.pop()
    ]


def _settings(name: str) -> dict[str, tuple[str, str]]:
    """Read "nccl_28channels", "bs32_seq1024" or "dtype=bf16" as keys, values and spellings."""
    for parts in ([name], name.split(","), name.split("_"), name.split("-")):
        found = {}
        for part in parts:
            if assigned := _ASSIGNED.fullmatch(part):
                found[assigned[1]] = assigned[2], part
            elif (numbered := _NUMBERED.fullmatch(part)) and "=" not in part:
                words = re.findall(r"[^\W_]+", f"{numbered[1]} {numbered[3]}")
                found["_".join(words)] = numbered[2], part
        if len(found) == len(parts) and "" not in found:
            return found
    return {}


def _chosen(keys: Sequence[str], folders: list[_Axis], labels: list[_Axis]) -> list[_Axis]:
    found = {key: _axis_named(key, [*folders, *labels]) for key in keys}
    unknown = [key for key, axis in found.items() if axis is None]
    unnamed = [a for a in folders if a.key.startswith(_UNNAMED) and a not in found.values()]
    if len(unknown) == len(unnamed):
        # Folders such as llama/bf16 do not say what they stand for; the keys do, in order.
        found.update(zip(unknown, unnamed, strict=True))
    axes = []
    for key, axis in found.items():
        if axis is None:
            known = ", ".join(a.key for a in (*folders, *labels) if any(a.values)) or "none"
            raise InputError(f"--group-by {key}: no folder or label has it; the keys are: {known}")
        axes.append(_Axis(storable(key), axis.values, axis.spelled))
    return axes


def _axis_named(key: str, axes: Sequence[_Axis]) -> _Axis | None:
    """Let "channels" find nccl_channels, and "threads" find thread."""
    by_word: dict[str, list[_Axis]] = defaultdict(list)
    for axis in axes:
        for word in {axis.key, *axis.key.split("_")}:
            by_word[folded(word).removesuffix("s")].append(axis)
    exact = [axis for axis in axes if axis.key == key]
    near = by_word[folded(key).removesuffix("s")]
    if not exact and len(near) > 1:
        raise InputError(f"--group-by {key}: could be {' or '.join(a.key for a in near)}")
    return next(iter(exact or near), None)
