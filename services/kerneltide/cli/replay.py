"""`kerneltide replay`."""

import math
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from kerneltide.base.durations import parse_duration_ns
from kerneltide.base.errors import InputError
from kerneltide.cli.analysis_options import Request, with_analysis
from kerneltide.cli.connection import refuse_log_as_output, with_connection
from kerneltide.cli.messages import say, warn
from kerneltide.cli.options import fleet_config
from kerneltide.cli.progress import progress_bar
from kerneltide.cli.selection_options import with_selection
from kerneltide.events.losses import Notice
from kerneltide.log.location import LogLocation
from kerneltide.log.protocol import Log
from kerneltide.log.recording.selection import Selection

if TYPE_CHECKING:
    from kerneltide.analysis.result import Result

app = typer.Typer()


@app.command()
@with_connection
@with_selection
@with_analysis
def replay(
    file: Annotated[
        Path | None, typer.Argument(help="A recording. Without one, the live topics are read.")
    ] = None,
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
    *,
    request: Request,
    selection: Selection,
    location: LogLocation,
) -> None:
    """Analyse a recording or a stretch of the topics, without touching any live state."""
    outputs = [path for path in (openmetrics, request.html) if path]
    _check_outputs(outputs, file, location)
    _check_publishing(to_prefix, speed, location.prefix, bool(outputs or request.options.what_if))
    step_ms = parse_duration_ns(openmetrics_step, "--openmetrics-step") // 1_000_000
    if step_ms < 1000:
        raise InputError("--openmetrics-step must be at least 1s")
    with ExitStack() as opened:
        source = file or opened.enter_context(closing(location.open()))
        if to_prefix is not None:
            target = msgspec.structs.replace(location, prefix=to_prefix).open()
            _publish(source, selection, opened.enter_context(closing(target)), speed)
            return
        result = _analyze(source, selection, request)
    if openmetrics:
        _write_metrics(openmetrics, result, step_ms)
    request.show(result)


def _check_outputs(outputs: list[Path], file: Path | None, location: LogLocation) -> None:
    from kerneltide.base.outputs import refuse_missing_folder, refuse_overwrite

    for output in outputs:
        refuse_missing_folder(output)
        refuse_overwrite(output, [file] if file else [])
        refuse_log_as_output(output, location)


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


def _analyze(source: Path | Log, selection: Selection, request: Request) -> "Result":
    from kerneltide.analysis.pipeline import analyze_windows
    from kerneltide.analysis.replay import name_of, replay_windows

    notices: list[Notice] = []
    with progress_bar("Replaying") as progress:
        windows = replay_windows(source, selection, request.options.linker, notices, progress)
        result = analyze_windows(windows, request.options, name_of(source))
    result.notices[:0] = notices
    return result


def _write_metrics(path: Path, result: "Result", step_ms: int) -> None:
    from kerneltide.analysis.replay_metrics import write_openmetrics

    summaries = (summary for capture in result.captures for summary in capture.summaries)
    count = write_openmetrics(path, summaries, fleet_config(), step_ms)
    say(f"Wrote {count:,} samples to {path}")


def _publish(source: Path | Log, selection: Selection, target: Log, speed: float | None) -> None:
    from kerneltide.analysis.replay import Losses, name_of, read_entries
    from kerneltide.analysis.replay_publish import republish

    notices: list[Notice] = []
    losses = Losses(name_of(source))
    with progress_bar("Publishing") as progress:
        tally = republish(read_entries(source, selection, notices, progress), target, speed, losses)
    warn(notices + losses.notices())
    say(f"Published {tally} to {target.name}")
