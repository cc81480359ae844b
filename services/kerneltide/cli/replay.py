"""`kerneltide replay`."""

import math
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from kerneltide.base.durations import parse_duration_ns
from kerneltide.base.errors import InputError
from kerneltide.base.outputs import refuse_missing_folder, refuse_overwrite
from kerneltide.cli.analysis_options import Request, with_analysis
from kerneltide.cli.connection import refuse_log_as_output
from kerneltide.cli.messages import say, warn
from kerneltide.cli.options import ProcessesOption, fleet_config
from kerneltide.cli.progress import progress_bar
from kerneltide.cli.source_options import Sources, SourcesArgument, with_sources
from kerneltide.events.losses import Notice
from kerneltide.log.protocol import Log

if TYPE_CHECKING:
    from kerneltide.analysis.result import Result
    from kerneltide.analysis.sources import Input


@with_sources
@with_analysis
def replay(
    texts: SourcesArgument = None,
    openmetrics: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write metrics, at their times, for a backfill."),
    ] = None,
    openmetrics_step: Annotated[
        str, typer.Option(metavar="DURATION", help="Time between their samples.")
    ] = "30s",
    to_prefix: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Publish under this prefix instead of analysing."),
    ] = None,
    speed: Annotated[
        float | None,
        typer.Option(metavar="N", help="Publish N times as fast as it arrived; else at once."),
    ] = None,
    processes: ProcessesOption = 0,
    *,
    request: Request,
    sources: Sources,
) -> None:
    """Analyse a recording or a stretch of the log, without touching any live state."""
    inputs, location = sources.inputs(texts, log_by_default=True), sources.location
    outputs = [path for path in (openmetrics, request.html) if path]
    for output in outputs:
        refuse_missing_folder(output)
        refuse_overwrite(output, [each.where for each in inputs if isinstance(each.where, Path)])
        refuse_log_as_output(output, location)
    _check_publishing(to_prefix, speed, location.prefix, bool(outputs or request.options.what_if))
    step_ms = parse_duration_ns(openmetrics_step, "--openmetrics-step") // 1_000_000
    if step_ms < 1000:
        raise InputError("--openmetrics-step must be at least 1s")
    if to_prefix is not None:
        with closing(msgspec.structs.replace(location, prefix=to_prefix).open()) as target:
            _publish(inputs, target, speed)
        return
    result = request.analyze(inputs, processes, or_pulses=bool(openmetrics))
    if openmetrics:
        _write_metrics(openmetrics, result, inputs, step_ms)
    request.show(result)


def _check_publishing(
    to_prefix: str | None, speed: float | None, live_prefix: str, analyses: bool
) -> None:
    if speed is not None and to_prefix is None:
        raise InputError("--speed needs --to-prefix: an analysis always runs as fast as it can")
    if speed is not None and not 0 < speed < math.inf:
        raise InputError(f"--speed takes a number above 0, not {speed:g}")
    if to_prefix == live_prefix:
        raise InputError(
            f"--to-prefix {to_prefix!r} is the live --prefix, and replay never writes there: "
            "choose another, and start a linker and a simulator with it"
        )
    if to_prefix is not None and analyses:
        raise InputError("--to-prefix only publishes: leave out --openmetrics, --html and --scale")


def _write_metrics(path: Path, result: "Result", inputs: "list[Input]", step_ms: int) -> None:
    from kerneltide.analysis.replay_metrics import write_openmetrics
    from kerneltide.analysis.result import Options
    from kerneltide.analysis.sources import Loader

    summaries = (
        summary for capture in result.captures for summary in capture.alone or capture.summaries
    )
    refuse_overwrite(path, {Path(capture.path) for capture in result.captures})
    pulses = Loader(inputs, Options()).pulses()
    count = write_openmetrics(path, summaries, fleet_config(), step_ms, pulses)
    say(f"Wrote {count:,} samples to {path}")


def _publish(inputs: "list[Input]", target: Log, speed: float | None) -> None:
    from kerneltide.analysis.replay_publish import republish

    for each in inputs:
        notices: list[Notice] = []
        with progress_bar("Publishing") as progress:
            tally = republish(each, target, speed, notices, progress)
        warn(notices)
        say(f"Published {tally} to {target.name}")
