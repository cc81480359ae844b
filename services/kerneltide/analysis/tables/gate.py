"""Decides whether a comparison fails a limit on slowdown."""

import re
from dataclasses import dataclass
from enum import StrEnum

from kerneltide.analysis.tables.comparison import Comparison
from kerneltide.analysis.tables.noise import Change
from kerneltide.events.errors import InputError


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    limit: float
    reason: str


def parse_limit(text: str) -> float:
    """The sign is required: 0.03 could mean 3% or 0.03%."""
    if not (match := re.fullmatch(r"\s*\+?(\d{1,6}(?:\.\d*)?|\.\d+)\s*%\s*", text)):
        raise InputError(f"--fail-above takes a percentage such as 3%, not {text!r}")
    return float(match[1]) / 100


def why_inconclusive(comparison: Comparison) -> str:
    if not comparison.pairing.same_load:
        return "no step of one side has the load (batch size, context) of a step of the other"
    if not comparison.pairing.degrees:
        return f"a single {comparison.unit} per side gives no estimate of noise"
    return ""


def judge(comparison: Comparison, limit: float) -> Verdict:
    """Computation is steady, so it fails once it is over the limit and beyond its noise.

    A step's length wanders with the host and with other ranks, in stretches that look like a
    change. It fails only if it is still over the limit with its noise taken off.
    """
    if reason := why_inconclusive(comparison):
        return Verdict(Outcome.INCONCLUSIVE, limit, reason)
    computation, length = comparison.computation, comparison.length
    name = f"{comparison.unit} time"
    computes_longer = _is_over(computation, limit)
    if computes_longer and _is_over(computation, _noise(computation)):
        return Verdict(Outcome.FAIL, limit, _said("computation", computation))
    if _is_over(length, limit + _noise(length)):
        return Verdict(Outcome.FAIL, limit, _said(name, length))
    if computes_longer:
        reason = f"{_said('computation', computation)}: over the limit, but within noise"
        return Verdict(Outcome.INCONCLUSIVE, limit, reason)
    if _is_over(length, max(limit, _noise(length))):
        reason = f"{_said(name, length)}: over the limit, but by less than its noise"
        return Verdict(Outcome.INCONCLUSIVE, limit, reason)
    said = _said(name, length) + (", within noise" if _is_over(length, limit) else "")
    if computation.baseline_ms:
        said = f"{_said('computation', computation)}; {said}"
    return Verdict(Outcome.PASS, limit, said)


def _is_over(change: Change, ratio: float) -> bool:
    return (change.ratio or 0) > ratio + 1e-9


def _noise(change: Change) -> float:
    return (change.noise_ms or 0) / change.baseline_ms if change.baseline_ms else 0.0


def _said(name: str, change: Change) -> str:
    return f"{name} {change.ratio or 0:+.1%} (noise ±{_noise(change):.1%})"
