"""`kerneltide compare`."""

import re
from collections.abc import Callable
from typing import Annotated

import typer

from kerneltide.base.errors import InputError
from kerneltide.cli.source_options import KINDS, Sources, with_sources
from kerneltide.cli.table_options import TableRequest, with_tables

#: The exit status when --fail-above fails.
REGRESSION = 3

_STEP_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:(-)\s*([0-9]{0,18})\s*)?")

_Side = Annotated[
    list[str], typer.Option(metavar="SIDE", help=f"{KINDS} Or a workbook. Repeatable.")
]
_Label = Annotated[str, typer.Option(metavar="TEXT", help="Its name in the report.")]
_Steps = Annotated[
    str | None, typer.Option(metavar="LIST", help="Only these step numbers, such as 3-5,8.")
]


@with_sources
@with_tables
def compare(
    baseline: _Side,
    test: _Side,
    baseline_label: _Label = "baseline",
    test_label: _Label = "test",
    baseline_steps: _Steps = None,
    test_steps: _Steps = None,
    fail_above: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Exit with 3 if the test is this much slower: 3%."),
    ] = None,
    fail_inconclusive: Annotated[
        bool, typer.Option("--fail-inconclusive", help="Also exit with 3 if that cannot be told.")
    ] = False,
    *,
    request: TableRequest,
    sources: Sources,
) -> None:
    """Rank kernels and operators by the time that they gained or lost, or gate CI on it."""
    from kerneltide.analysis.compare import comparison, gate
    from kerneltide.analysis.compare.sides import on_equal_terms, read_side
    from kerneltide.analysis.compare.wall_times import WallTimes
    from kerneltide.reports.sections.comparison import comparison_document

    limit = None if fail_above is None else gate.parse_limit(fail_above)
    if fail_inconclusive and limit is None:
        raise InputError("--fail-inconclusive needs --fail-above")
    if len({"", "diff", baseline_label.strip(), test_label.strip()}) < 4:
        raise InputError("--baseline-label and --test-label must differ, and not be '' or 'diff'")
    runs, failures = [], []
    for option, texts, label, steps in (
        ("--baseline", baseline, baseline_label, baseline_steps),
        ("--test", test, test_label, test_steps),
    ):
        wanted = None if steps is None else _parse_steps(steps, f"{option}-steps")
        wall = WallTimes(wanted)
        pieces, loader = request.load(sources.inputs(texts), wall)
        run = read_side(label.strip(), pieces, wall, loader)
        runs.append(comparison.with_steps(run, wanted, f"{option}-steps") if wanted else run)
        failures += loader.failures
    compared = comparison.compare(*on_equal_terms(*runs))
    verdict = None if limit is None else gate.judge(compared, limit)
    request.show(comparison_document(compared, verdict, request.geometric, failures))
    if failures:
        raise typer.Exit(2)
    failing = [gate.Outcome.FAIL, *[gate.Outcome.INCONCLUSIVE] * fail_inconclusive]
    if verdict and verdict.outcome in failing:
        raise typer.Exit(REGRESSION)


def _parse_steps(text: str, option: str) -> Callable[[int], bool]:
    spans = []
    for part in text.split(","):
        if not (match := _STEP_RANGE.fullmatch(part)):
            raise InputError(f"{option} takes step numbers such as 3-5,8 or 10-, not {text!r}")
        spans.append(range(int(match[1]), int(match[3] or 2**62 if match[2] else match[1]) + 1))
    return lambda number: any(number in span for span in spans)
