"""Which findings belong together, what they cost together, and which of them is the cause.

Assumptions: a `step` or `stall` finding is a symptom: it measures the whole loss, whatever the
reason. The other slowdowns each name a reason, and measure their own part. Ranks run in lockstep,
so losses on one GPU add up, and losses on different GPUs overlap.
"""

from collections.abc import Sequence

from kerneltide.fleet.findings import FAILURES, SYMPTOMS, Finding
from kerneltide.fleet.open_finding import OpenFinding

#: The kinds of `Cause` that no slow kernel or GPU can be the reason for.
_HOST_CAUSES = ("host", "gc", "checkpoint", "sync")
#: Reasons explain a symptom if they make up this much of it. Both figures are rough.
_EXPLAINED = 0.5
#: A finding takes the lead from another of its sort only if it costs this many times as much,
#: so that noise does not pass the lead to and fro.
_TAKE_OVER = 2


def beginning_ns(finding: Finding) -> tuple[int, int]:
    """The stretch in which it may have begun: from the last normal point until it fired."""
    normal = (time_ns for time_ns, _ in finding.history if time_ns < finding.onset_ns)
    return max(normal, default=finding.onset_ns), finding.fired_ns


def lost_together(findings: Sequence[OpenFinding], exact: bool = False) -> float:
    """The share of a step that is lost to these findings, with no time counted twice."""
    shares = [(each, each.lost_share(exact)) for each in findings]
    whole = sum(share for each, share in shares if each.finding.kind in SYMPTOMS)
    # A straggler's figure is its rank's whole cost, slow GPUs included.
    late = [share for each, share in shares if each.finding.kind == "straggler"]
    parts = [pair for pair in shares if pair[0].finding.kind not in (*SYMPTOMS, "straggler")]
    places = {each.first_place for each, _ in parts}
    by_place = [sum(share for each, share in parts if each.shows_at(place)) for place in places]
    return min(max([whole, *late, *by_place]), 1.0)


def explaining(findings: Sequence[OpenFinding]) -> list[OpenFinding]:
    """Those of the findings that are the reason for the symptoms among them, if any are."""
    symptoms = [each for each in findings if each.finding.kind in SYMPTOMS]
    if not symptoms:
        return []
    worst = max(symptoms, key=OpenFinding.lost_share)
    reasons = [each for each in findings if each.finding.kind not in (*SYMPTOMS, *FAILURES)]
    if is_on_host(worst.finding):
        reasons = [r for r in reasons if r.finding.kind == "straggler" or r.first_place.device < 0]
    return reasons if lost_together(reasons) >= _EXPLAINED * worst.lost_share() else []


def lead_of(findings: Sequence[OpenFinding]) -> OpenFinding:
    """The most specific cause: the costliest reason, or else the symptom that none explains."""
    symptoms = [each for each in findings if each.finding.kind in SYMPTOMS]
    return max(
        explaining(findings) or symptoms or findings,
        key=lambda each: each.lost_share() * (_TAKE_OVER if each.finding.severity == "page" else 1),
    )


def explain_stragglers(findings: Sequence[OpenFinding]) -> None:
    """A straggler's finding says who is late. Slower steps that came with it say why."""
    symptoms = [each for each in findings if each.finding.kind in SYMPTOMS and each.finding.causes]
    for late in findings if symptoms else ():
        if late.finding.kind == "straggler" and late.ranks.keys() == symptoms[0].ranks.keys():
            symptom = symptoms[0].finding
            late.finding.causes, late.finding.stacks = symptom.causes, symptom.stacks


def is_on_host(symptom: Finding) -> bool:
    return _is_most(symptom, sum(c.added_ns for c in symptom.causes if c.kind in _HOST_CAUSES))


def blamed_kernel(symptom: Finding) -> str:
    """The one kernel to which a symptom's causes put most of it down, or ""."""
    kernels = (c for c in symptom.causes if c.kind == "kernel" and _is_most(symptom, c.added_ns))
    return next((cause.name for cause in kernels), "")


def _is_most(symptom: Finding, added_ns: int) -> bool:
    return added_ns > _EXPLAINED * sum(max(cause.added_ns, 0) for cause in symptom.causes)
