"""`kerneltide compare`."""

import os
import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltide.base.errors import InputError
from kerneltide.base.times import parse_time_ns
from kerneltide.cli.connection import with_connection
from kerneltide.cli.messages import warn
from kerneltide.cli.selection_options import WorkloadOption
from kerneltide.cli.table_options import TableRequest, with_tables
from kerneltide.log.location import LogLocation
from kerneltide.log.recording.selection import Selection

if TYPE_CHECKING:
    from kerneltide.analysis.compare.sources import Loaded

app = typer.Typer()

#: The exit status when --fail-above fails.
REGRESSION = 3

_SIDE = "Traces, a recording or a workbook; FROM..TO of the log; or RECORDING@FROM..TO."
_RANGE = re.compile(r"(?:(?P<file>.+)@)?(?P<since>[^/@]*?)\.\.(?P<until>[^/@]*)")
_STEP_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:(-)\s*([0-9]{0,18})\s*)?")

_Side = Annotated[list[str], typer.Option(metavar="SIDE", help=f"{_SIDE} Repeatable.")]
_Label = Annotated[str, typer.Option(metavar="TEXT", help="Its name in the report.")]
_Steps = Annotated[
    str | None, typer.Option(metavar="LIST", help="Only these step numbers, such as 3-5,8.")
]


@app.command()
@with_connection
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
    workload: WorkloadOption = None,
    *,
    request: TableRequest,
    location: LogLocation,
) -> None:
    """Rank kernels and operators by the time that they gained or lost, or gate CI on it."""
    from kerneltide.analysis.compare import comparison, gate
    from kerneltide.analysis.compare.runs import side_of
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
        loaded, paths = _load(texts, option, workload, request, location)
        run = side_of(loaded.pieces, paths, label.strip())
        runs.append(comparison.with_steps(run, wanted, f"{option}-steps") if wanted else run)
        failures += loaded.failures
    compared = comparison.compare(*runs)
    verdict = None if limit is None else gate.judge(compared, limit)
    request.show(comparison_document(compared, verdict, request.geometric, failures))
    if failures:
        raise typer.Exit(2)
    failing = [gate.Outcome.FAIL, *[gate.Outcome.INCONCLUSIVE] * fail_inconclusive]
    if verdict and verdict.outcome in failing:
        raise typer.Exit(REGRESSION)


def _load(
    texts: list[str], option: str, workload: str | None, request: TableRequest, where: LogLocation
) -> tuple["Loaded", list[Path]]:
    from kerneltide.analysis.compare.sources import load_log

    if "" in texts:
        raise InputError(f"{option} is empty. {_SIDE}")
    spans = [
        span for text in texts if not os.path.lexists(text) and (span := _RANGE.fullmatch(text))
    ]
    if not spans:
        paths = [Path(text) for text in texts]
        return request.load(paths, Selection(workload=workload)), paths
    if len(texts) > 1:
        raise InputError(f"{option}: a time range cannot be combined with more input")
    ends = spans[0].group("since", "until")
    since_ns, until_ns = (parse_time_ns(text, option) if text else None for text in ends)
    if since_ns is not None and until_ns is not None and since_ns >= until_ns:
        raise InputError(f"{option}: the range {texts[0]} does not start before it ends")
    selection = Selection(since_ns=since_ns, until_ns=until_ns, workload=workload)
    if file := spans[0]["file"]:
        return request.load([Path(file)], selection), [Path(file)]
    with closing(where.open()) as log:
        loaded = load_log(log, request.options, selection)
    warn(loaded.notices)
    return loaded, []


def _parse_steps(text: str, option: str) -> Callable[[int], bool]:
    spans = []
    for part in text.split(","):
        if not (match := _STEP_RANGE.fullmatch(part)):
            raise InputError(f"{option} takes step numbers such as 3-5,8 or 10-, not {text!r}")
        spans.append(range(int(match[1]), int(match[3] or 2**62 if match[2] else match[1]) + 1))
    return lambda number: any(number in span for span in spans)
