"""Decides whether a comparison fails a limit on slowdown."""

import re
from dataclasses import dataclass
from enum import StrEnum

from kerneltide.analysis.compare.comparison import Comparison
from kerneltide.analysis.compare.model import Unit
from kerneltide.analysis.compare.noise import Change
from kerneltide.base.errors import InputError

WALL_TIME = "step wall time"
_UNPROVEN = "over the limit, but noise could explain that; profile more steps"
_TOO_NOISY = "noise this large could hide a slowdown; profile more steps"
_LONE_CAUTION = 3
#: How far over the limit noise may reach in a pass. Halves of one real run reach 3% in computation
#: and 30% in step time; these leave room for that, and no more.
_COMPUTATION_DOUBT, _LENGTH_DOUBT = 0.1, 1 / 3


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
    # Steps with bad records have been left out one by one. Whole captures still hold theirs.
    damaged = comparison.baseline.damaged + comparison.test.damaged
    if damaged and comparison.unit != Unit.STEP:
        return f"{damaged[0]} has missing or wrong GPU records; profile again"
    if not comparison.pairing.same_load:
        return "no step of one side has the load (batch size, context) of a step of the other"
    if comparison.length_ratio is None:
        return (
            "no step is marked, and the captures launch their kernels a different number of times;"
            " mark the steps, or capture as many iterations on each side"
        )
    if not comparison.pairing.degrees:
        return f"a single {comparison.unit} per side gives no estimate of noise"
    return ""


def judge(comparison: Comparison, limit: float) -> Verdict:
    if (wall := comparison.wall) and _is_over(wall, limit + _noise(wall)):
        return Verdict(Outcome.FAIL, limit, _said(WALL_TIME, wall))
    if reason := why_inconclusive(comparison):
        return Verdict(Outcome.INCONCLUSIVE, limit, reason)
    if reason := _regression(comparison, limit):
        return Verdict(Outcome.FAIL, limit, reason)
    computation, length = comparison.computation, wall or comparison.length
    computing, lasting = _said("computation", computation), _said(_name(comparison), length)
    if _is_over(computation, limit):
        return Verdict(Outcome.INCONCLUSIVE, limit, f"{computing}: {_UNPROVEN}")
    # Noise excuses step time only where the kernels vouch for the run, as they cannot for pauses.
    excused = _noise(length) if computation.baseline_ms and not wall else 0
    if _is_over(length, max(limit, excused)):
        return Verdict(Outcome.INCONCLUSIVE, limit, f"{lasting}: {_UNPROVEN}")
    for said, change, doubt in (
        (computing, computation, _COMPUTATION_DOUBT),
        (lasting, length, _LENGTH_DOUBT),
    ):
        if _is_over(change, limit + doubt - _noise(change)):
            return Verdict(Outcome.INCONCLUSIVE, limit, f"{said}: {_TOO_NOISY}")
    lasting += ", within noise" if _is_over(length, limit) else ""
    reason = f"{computing}; {lasting}" if computation.baseline_ms else lasting
    return Verdict(Outcome.PASS, limit, reason)


def _regression(comparison: Comparison, limit: float) -> str:
    """Name the measure that is over the limit for certain, if any is."""
    computation, length = comparison.computation, comparison.length
    lone, noise = comparison.pairing.has_lone_side, _noise(computation)
    if _is_over(computation, limit + noise if lone else max(limit, noise)):
        return _said("computation", computation)
    # Where the sum is too noisy to tell, most kernels can still show a slowdown. Where the sum
    # is surely under the limit, a gain in some kernels has paid for the loss in the others.
    typical = comparison.typical_kernel
    may_be_over = _is_over(computation, limit - noise * (_LONE_CAUTION if lone else 2))
    if typical and may_be_over and _is_over(typical, max(limit, _noise(typical))):
        return _said("the typical kernel", typical)
    if comparison.wall:
        return ""
    if comparison.length_ratio != 1:
        # A capture lacks the pause after its last iteration, so its length is not in proportion.
        return ""
    # A step's length wanders with the host and other ranks, in stretches that look like a change.
    if _is_over(length, limit + _noise(length) * (_LONE_CAUTION if lone else 1)):
        return _said(_name(comparison), length)
    return ""


def _name(comparison: Comparison) -> str:
    return WALL_TIME if comparison.wall else f"{comparison.unit} time"


def _is_over(change: Change, ratio: float) -> bool:
    return (change.ratio or 0) > ratio + 1e-9


def _noise(change: Change) -> float:
    return (change.noise_ms or 0) / change.baseline_ms if change.baseline_ms else 0.0


def _said(name: str, change: Change) -> str:
    return f"{name} {change.ratio or 0:+z.1%} (noise ±{_noise(change):.1%})"
