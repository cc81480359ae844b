"""The document of `analyze`: advice and findings, each measure's section, and diagnostics."""

from kerneltide.analysis.result import Result
from kerneltide.base.plain import printable
from kerneltide.measure.advice.items import ADVICE
from kerneltide.measure.registry import MEASURES
from kerneltide.measure.scope import Scope
from kerneltide.reports.document import Document
from kerneltide.reports.renderers.terminal import to_terminal
from kerneltide.reports.sections.advice import lead
from kerneltide.reports.sections.diagnostics import diagnostics
from kerneltide.reports.sections.findings import findings
from kerneltide.reports.sections.ranks import rank_sections


def analysis_document(result: Result) -> Document:
    scope = Scope(result.captures)
    found = findings(result, scope)
    return Document(
        kind="analysis",
        title="Simulated data" if any(c.info.simulated for c in result.captures) else "",
        findings=[finding.text for finding in found],
        lead=lead(scope, found, what_if=bool(result.what_if)),
        sections=[
            *(scope.section(one) for one in MEASURES if one is not ADVICE),
            *rank_sections(result.rounds),
        ],
        notes=diagnostics(scope),
    )


def render(result: Result, width: int = 100, top: int = 8) -> str:
    """One report for each workload, under its name if there are several."""
    workloads, texts = result.by_workload(), []
    for name, own in workloads.items():
        heading = f"== Workload {printable(name)} ==\n" if len(workloads) > 1 else ""
        texts.append(heading + to_terminal(analysis_document(own), width, top))
    return "\n\n".join(texts)
