"""Decides which captured graph a launch replayed, and so the operator of each of its events."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kerneltide.linker.graphs.templates import Entry, Origin, Template

#: A server pads a batch up to the next size that it captured: at most double, and by under this.
_MOST_PADDING = 16
#: A library may choose another kernel under capture than in the warm-up, but not most of the time.
_LEAST_AGREEMENT = 0.5


class Launch(NamedTuple):
    """One launch's GPU events, in order of start."""

    names: tuple[str, ...]
    #: None for a kernel that copies, which may stand for either kind of entry.
    is_kernel: tuple[bool | None, ...]
    one_stream: bool
    #: Whether the trace may have ended before the launch did.
    may_be_cut: bool
    batch_size: int


class Match(NamedTuple):
    #: "by_name", "by_position" or "no_template".
    how: str
    origins: tuple[Origin, ...] = ()


class _Fit(NamedTuple):
    named: bool
    agreeing: int
    batch_size: int
    origins: Sequence[Origin]


def match(launch: Launch, templates: Iterable[Template]) -> Match:
    """Where several graphs fit equally well, keep only what all of them say."""
    fits = [fit for template in templates if (fit := _fit(launch, template))]
    if not fits:
        return Match("no_template")
    fits, shapes_hold = _for_batch(fits, launch.batch_size)
    best = max(fit[:2] for fit in fits)
    candidates = zip(*(fit.origins for fit in fits if fit[:2] == best), strict=True)
    origins = tuple(
        origin if shapes_hold else origin._replace(shapes="", arguments="")
        for origin in map(_agreed, candidates)
    )
    return Match("by_name" if best[0] else "by_position", origins)


def _fit(launch: Launch, template: Template) -> _Fit | None:
    entries = template.entries
    named = any(entry.kernel for entry in entries)
    if named and launch.may_be_cut:
        entries = entries[: len(launch.names)]
    if len(entries) != len(launch.names):
        return None
    if not launch.one_stream or not all(map(_can_be, entries, launch.names, launch.is_kernel)):
        origins = _in_any_order(launch, entries) if named else None
        return _Fit(True, 0, template.batch_size, origins) if origins else None
    origins = [entry.origin for entry in entries]
    if named:
        return _Fit(True, 1, template.batch_size, origins)
    pairs = zip(entries, launch.names, strict=True)
    verdicts = [name in entry.seen_kernels for entry, name in pairs if entry.seen_kernels]
    if sum(verdicts) < _LEAST_AGREEMENT * len(verdicts):
        return None
    return _Fit(False, sum(verdicts), template.batch_size, origins)


def _can_be(entry: Entry, name: str, is_kernel: bool | None) -> bool:
    return is_kernel in (None, entry.is_kernel) and entry.kernel in ("", name)


def _in_any_order(launch: Launch, entries: Sequence[Entry]) -> list[Origin] | None:
    """A graph's branches start in any order, so a kernel is known only by its name."""
    by_name: dict[str, list[Origin]] = defaultdict(list)
    for entry in entries:
        by_name[entry.kernel].append(entry.origin)
    keys = [name if name in by_name else "" for name in launch.names]
    if Counter(keys) != {name: len(origins) for name, origins in by_name.items()}:
        return None
    agreed = {name: _agreed(origins) for name, origins in by_name.items()}
    return [agreed[key] for key in keys]


def _for_batch(fits: list[_Fit], batch_size: int) -> tuple[list[_Fit], bool]:
    """Narrow to the graph of the step's batch size; say whether the shapes can be the step's."""
    if not batch_size or not all(fit.batch_size for fit in fits):
        return fits, True
    limit = batch_size + min(batch_size, _MOST_PADDING)
    padded = min((f.batch_size for f in fits if batch_size <= f.batch_size < limit), default=0)
    if not padded:
        return fits, False
    return [fit for fit in fits if fit.batch_size == padded], True


def _agreed(origins: Sequence[Origin]) -> Origin:
    if len(set(origins)) == 1:
        return origins[0]
    fields = zip(Origin._fields, zip(*origins, strict=True), strict=True)
    agreed = Origin(**{name: values[0] for name, values in fields if len(set(values)) == 1})
    if not agreed.op:
        return Origin()
    if not agreed.stack:
        shared = set(origins[0].stack).intersection(*(origin.stack for origin in origins))
        agreed = agreed._replace(stack=tuple(f for f in origins[0].stack if f in shared))
    # Arguments mean nothing without their shapes, and a call cannot be counted without positions.
    return agreed if agreed.shapes and agreed.position >= 0 else agreed._replace(arguments="")
