"""Merges the pieces of one configuration into a run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np

from kerneltide.analysis.compare.configurations import Configuration, configurations
from kerneltide.analysis.compare.model import TYPES, Key, Moment, Piece, Run, Samples, Times, Unit
from kerneltide.base.errors import InputError
from kerneltide.base.wording import missing_ranges
from kerneltide.columns.table import Array
from kerneltide.events.summary import Collectives
from kerneltide.measure.timeline import WORTH_SAYING
from kerneltide.ranks.skew import skew_alone

STEP_TIME = "Step time is the longer of a step's span on the host and its span on the GPU."
ZEROS_IN_GEOMETRIC_MEAN = (
    "The geometric mean leaves out the ranks where a time is zero, and is zero if all are."
)
#: From this share of bad GPU records on, a total may be off by enough to decide a gate.
_BAD_SHARE = 0.01
#: What a side of a comparison may have only one of, and the way out.
_ONLY_ONE = {"workload": "choose one with --workload", "config": "give one's report"}


def merge(configuration: Configuration) -> Run:
    notes: list[str] = []
    pieces = _without_damaged(_without_copies(configuration.pieces, notes), notes)
    if any(piece.times for piece in pieces):
        notes += [f"{p.path} has no GPU events and is left out." for p in pieces if _on_host(p)]
        pieces = [piece for piece in pieces if not _on_host(piece)]
    traced = {p.capture.info.id: p.capture for p in pieces if p.capture and _has_stacks(p)}
    pieces = _without_stacks(pieces, notes)
    pieces = [_without_start_skew(piece, notes) for piece in _ranked(pieces, notes)]
    timed: dict[int, list[Times]] = defaultdict(list)
    for piece in pieces:
        if piece.times:
            timed[piece.rank].append(piece.times)
    if (most := max(map(len, timed.values()), default=0)) > 1:
        notes.append(f"A rank's times are the mean of its captures and GPUs (up to {most}).")
    present = set(timed) or {max(piece.rank, 0) for piece in pieces}
    world_size = max(max(present) + 1, *(piece.world_size for piece in pieces))
    if len(configuration.parts) > 1 and len(present) < world_size:
        # Two configurations that each lost the other's ranks look just like this.
        notes.append(
            f"Folders with no rank in common are taken as one job: {_listed(configuration.parts)}."
        )
    return Run(
        name=configuration.name,
        config=configuration.values,
        ranks={r: {t: fmean(p[t] for p in timed[r]) for t in TYPES} for r in sorted(timed)},
        world_size=world_size,
        missing_ranks=missing_ranges(present, world_size),
        models=sorted({model for piece in pieces for model in piece.models}),
        simulated=any(piece.simulated for piece in pieces),
        samples={unit: _averaged(pieces, unit) for unit in Unit},
        captures=list({p.capture.info.id: p.capture for p in pieces if p.capture}.values()),
        with_stacks=list(traced.values()),
        damaged=tuple(piece.path for piece in pieces if _is_damaged(piece)),
        notes=list(dict.fromkeys(notes)),
    )


def side_of(pieces: Sequence[Piece], given: Sequence[Path], name: str) -> Run:
    """Merge one side of a comparison. Its folders are repeats; its workloads cannot be."""
    for key in _ONLY_ONE:
        refuse_several(name, key, {p.labels[key] for p in pieces if key in p.labels})
    run = merge(Configuration(name, {}, list(pieces)))
    if len(folders := [group.name for group in configurations(pieces, given)]) > 1:
        listed = _listed(folders)
        run.notes.append(f"These {len(folders)} folders are taken as repeats of one run: {listed}.")
    return run


def refuse_several(side: str, key: str, found: set[str]) -> None:
    if len(found) > 1:
        listed = ", ".join(sorted(found)[:8])
        raise InputError(f"{side}: has more than one {key} ({listed}); {_ONLY_ONE[key]}")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + ", …" * (len(names) > 4)


def percent_of(times: Times) -> Times:
    total_ms = times["total_time"]
    return {name: 100 * time_ms / total_ms if total_ms else 0.0 for name, time_ms in times.items()}


def mean_over_ranks(ranks: Sequence[Times], geometric: bool) -> Times:
    if not geometric:
        return {name: fmean(times[name] for times in ranks) for name in TYPES}
    positive = {name: [times[name] for times in ranks if times[name] > 0] for name in TYPES}
    return {name: geometric_mean(values) if values else 0.0 for name, values in positive.items()}


def _on_host(piece: Piece) -> bool:
    return bool(piece.identity) and piece.times is None


def _without_copies(pieces: Sequence[Piece], notes: list[str]) -> list[Piece]:
    first: dict[str | int, Piece] = {}
    for at, piece in enumerate(pieces):
        if (kept := first.setdefault(piece.identity or at, piece)) is not piece:
            notes.append(f"{piece.path} is a copy of {kept.path} and is left out.")
    return list(first.values())


def _is_damaged(piece: Piece) -> bool:
    return piece.capture is not None and piece.capture.info.bad_share >= _BAD_SHARE


def _without_damaged(pieces: list[Piece], notes: list[str]) -> list[Piece]:
    """Leave out a capture with many bad GPU records, if its GPU also has a sound one."""
    sound = {(piece.rank, piece.gpu) for piece in pieces if not _is_damaged(piece)}
    kept = []
    for piece in pieces:
        if _is_damaged(piece) and (piece.rank, piece.gpu) in sound:
            notes.append(f"{piece.path} has missing or wrong GPU records and is left out.")
        else:
            kept.append(piece)
    return kept


def _has_stacks(piece: Piece) -> bool:
    return piece.capture is not None and piece.capture.info.with_stacks


def _without_stacks(pieces: list[Piece], notes: list[str]) -> list[Piece]:
    """Recording stacks slows the host, so leave such a capture out if its GPU has another."""
    plain = {(piece.rank, piece.gpu) for piece in pieces if not _has_stacks(piece)}
    kept = [p for p in pieces if not (_has_stacks(p) and (p.rank, p.gpu) in plain)]
    if len(kept) < len(pieces):
        notes.append("Captures with Python stacks count only for modules and functions.")
    return kept


def _ranked(pieces: list[Piece], notes: list[str]) -> list[Piece]:
    """Give the GPUs whose rank is not known the numbers that no other has."""
    unranked = [piece for piece in pieces if piece.rank < 0 and (piece.times or piece.identity)]
    gpus = dict.fromkeys(piece.gpu for piece in unranked)
    taken = {piece.rank for piece in pieces}
    numbers = dict(zip(gpus, (n for n in count() if n not in taken), strict=False))
    if numbers and len(numbers) + len(taken - {-1}) > 1:
        notes.append(f"GPUs without a recorded rank ({len(numbers)}) are numbered in order.")
    return [replace(p, rank=numbers.get(p.gpu, -1)) if p.rank < 0 else p for p in pieces]


def _without_start_skew(piece: Piece, notes: list[str]) -> Piece:
    """Leave out a first step that waited for another rank's profiler to start."""
    steps = piece.samples.get(Unit.STEP)
    if not (piece.capture and steps and len(steps) > 1):
        return piece
    table = Collectives.concat([summary.collectives for summary in piece.capture.summaries])
    is_skewed = skew_alone(table).exposed_ns / 1e6 > WORTH_SAYING * steps.length_ms[0]
    if not is_skewed or table.step[0] != steps.moments[0].number:
        return piece
    notes.append("A first step is left out where it waited for other ranks' profilers to start.")
    return replace(piece, samples={**piece.samples, Unit.STEP: steps.take(range(1, len(steps)))})


def _averaged(pieces: Sequence[Piece], unit: Unit) -> Samples:
    """Average each moment over the GPUs, as ranks in lockstep are one observation, not many."""
    by_gpu: dict[object, list[Samples]] = defaultdict(list)
    for piece in pieces:
        if samples := piece.samples.get(unit):
            by_gpu[piece.rank, piece.gpu].append(samples)
    if not by_gpu:
        return Samples()
    distinct = dict.fromkeys(k for parts in by_gpu.values() for part in parts for k in part.keys)
    keys = {key: place for place, key in enumerate(distinct)}
    places: dict[tuple[Moment, int], int] = {}
    rows = [_rows(parts, places) for parts in by_gpu.values()]
    # A moment that some GPU lacks must not move by how that GPU differs from the others.
    deviations, seen = np.zeros((len(places), 2 + len(keys))), np.zeros(len(places))
    levels, events = np.zeros(2 + len(keys)), np.zeros(len(keys))
    for own_rows, parts in zip(rows, by_gpu.values(), strict=True):
        figures = np.vstack([_figures(samples, keys) for samples in parts])
        levels += figures.mean(axis=0)
        deviations[own_rows] += figures - figures.mean(axis=0)
        seen[own_rows] += 1
        for samples in parts:
            events[[keys[k] for k in samples.keys]] += samples.events * len(samples) / len(figures)
    levels /= len(by_gpu)
    means = levels + deviations / seen[:, None]
    # Rounding must not leave a trace of a kernel in a step that did not run it.
    means[means < levels * 1e-9] = 0
    moments = [moment for moment, _ in places]
    return Samples(
        moments, means[:, 0], means[:, 1], list(keys), means[:, 2:], events / len(by_gpu)
    )


def _rows(parts: Sequence[Samples], places: dict[tuple[Moment, int], int]) -> list[int]:
    """Line up one GPU's moments with those of the others: by capture, then by step number."""
    rows, first_round = [], 0
    for samples in parts:
        repeats: Counter[Moment] = Counter()
        for own in samples.moments:
            moment = own._replace(round=first_round + own.round)
            rows.append(places.setdefault((moment, repeats[moment]), len(places)))
            repeats[moment] += 1
        first_round += 1 + max(moment.round for moment in samples.moments)
    return rows


def _figures(samples: Samples, keys: dict[Key, int]) -> Array:
    figures = np.zeros((len(samples), 2 + len(keys)))
    figures[:, 0], figures[:, 1] = samples.length_ms, samples.computation_ms
    figures[:, [2 + keys[key] for key in samples.keys]] = samples.time_ms
    return figures
