"""The list of what to fix, joined with the findings that speak of the same thing."""

from collections.abc import Sequence

from kerneltide.base.durations import format_duration
from kerneltide.measure.advice.items import ADVICE, Item, remarks
from kerneltide.measure.advice.rules.communication import COMMUNICATION
from kerneltide.measure.advice.rules.input_pipeline import INPUT_PIPELINE, LOADER
from kerneltide.measure.advice.rules.launches import LAUNCH_BOUND
from kerneltide.measure.scope import Scope
from kerneltide.measure.simulation import IDLE, idle_places
from kerneltide.reports.document import Advised, Lead
from kerneltide.reports.sections.findings import Finding

#: Longer waits for the host than this, on average, are not those of launching a kernel.
_LAUNCH_WAIT_NS = 300_000


def lead(scope: Scope, found: Sequence[Finding], *, what_if: bool = False) -> Lead | None:
    """None where nothing was simulated, and where the user asked a question of their own."""
    items, notes = scope[ADVICE], scope.section(ADVICE).notes
    if what_if or not (items or remarks(scope)):
        return None
    texts = {finding.kind: finding.text for finding in found}
    told = {COMMUNICATION.name: texts.get("comm", ""), _idle_rule(scope): texts.get("idle", "")}
    summed = f", summed over {len(scope.gpus):,} GPUs" * (len(scope.gpus) > 1)
    return Lead(
        "What to fix first" + f" (simulated gains{summed})" * bool(items and scope.gpus),
        [_advised(item, told.get(item.rule, "")) for item in items],
        notes,
    )


def _advised(item: Item, finding: str) -> Advised:
    gain = f"saves {item.saved_share:.1%} of the time ({format_duration(item.saved_ns)})"
    return Advised(
        item.title, gain, item.saved_share, finding, item.evidence, item.owner, item.remedy
    )


def _idle_rule(scope: Scope) -> str:
    """The rule that deals with the cause which the finding on idle time names."""
    if not scope[IDLE] or (top := idle_places(scope)[0].idle).cause != "host":
        return ""
    if LOADER.search(top.annotation) or LOADER.search(top.op):
        return INPUT_PIPELINE.name
    return LAUNCH_BOUND.name if top.total_ns <= _LAUNCH_WAIT_NS * top.count else ""
