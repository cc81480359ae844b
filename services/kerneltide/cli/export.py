"""`kerneltide export`."""

from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltide.base.errors import InputError
from kerneltide.cli.analysis_options import with_what_if
from kerneltide.cli.connection import refuse_log_as_output, with_connection
from kerneltide.cli.messages import say, warn
from kerneltide.cli.options import GraphCaptureOption, linker_config
from kerneltide.cli.selection_options import with_selection
from kerneltide.log.location import LogLocation
from kerneltide.log.recording.selection import Selection

if TYPE_CHECKING:
    from kerneltide.analysis.export_sources import Gathered
    from kerneltide.analysis.result import Options
    from kerneltide.simulator.what_if import WhatIf

app = typer.Typer()


class Target(StrEnum):
    CHAKRA = "chakra"
    PERFETTO = "perfetto"


_TARGETS = {".et": Target.CHAKRA, ".json": Target.PERFETTO}


@app.command()
@with_connection
@with_selection
@with_what_if
def export(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Traces, folders or recordings; else the log."),
    ] = None,
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="NAME.json[.gz], NAME.et[.gz] or a folder.")
    ],
    # --to comes first, so that KERNELTIDE_FORMAT=json, meant for other commands, does not set it.
    target: Annotated[
        Target | None,
        typer.Option(
            "--to", "--format", case_sensitive=False, help="By default, as --output ends."
        ),
    ] = None,
    graph_capture: GraphCaptureOption = None,
    what_if: "WhatIf",
    selection: Selection,
    location: LogLocation,
) -> None:
    """Write captures as Chakra graphs or as a Perfetto trace.

    The --scale options and --graph-capture are for Perfetto, which shows the simulated run too.
    """
    from kerneltide.analysis.export_sources import gather_files, gather_log
    from kerneltide.analysis.result import Options
    from kerneltide.base.outputs import refuse_missing_folder
    from kerneltide.chakra.link import unwindowed

    target = target or _TARGETS.get(Path(output.name.lower().removesuffix(".gz")).suffix)
    if target is None:
        raise InputError(f"{output}: the name gives no format; add --format chakra or perfetto")
    if (what_if or graph_capture) and target is Target.CHAKRA:
        raise InputError("--scale and --graph-capture are for Perfetto, not for a Chakra graph")
    refuse_missing_folder(output)
    refuse_log_as_output(output, location)
    config = unwindowed(linker_config())
    if paths:
        gathered = gather_files(paths, selection, config)
    else:
        with closing(location.open()) as log:
            gathered = gather_log(log, selection, config)
    warn(gathered.notices)
    if target is Target.CHAKRA:
        _as_chakra(gathered, output)
    else:
        captured = tuple(graph_capture or ())
        options = Options(linker=config, what_if=what_if, graph_captures=captured, keep_graphs=True)
        _as_perfetto(gathered, output, options)


def _as_chakra(gathered: "Gathered", output: Path) -> None:
    from kerneltide.chakra.export import export_chakra
    from kerneltide.chakra.messages import conversion_warnings, describe_conversion

    for path, conversion in export_chakra(gathered.windows, output, gathered.files):
        for warning in conversion_warnings(conversion):
            say(f"warning: {path}: {warning}")
        say(f"Wrote {path}: {describe_conversion(conversion)}.")


def _as_perfetto(gathered: "Gathered", output: Path, options: "Options") -> None:
    from kerneltide.analysis.pipeline import Analysis
    from kerneltide.base.outputs import output_file, refuse_overwrite
    from kerneltide.reports.exports.perfetto.export import export_perfetto

    refuse_overwrite(output, gathered.files)
    analysis = Analysis(options)
    for window, origin in zip(gathered.windows, gathered.origins, strict=True):
        analysis.add_window(window, origin)
    result = analysis.finish()
    warn(analysis.notices)
    with output_file(output) as out:
        unaligned = export_perfetto(out, result)
    if unaligned and len({capture.info.source for capture in result.captures}) > 1:
        say(
            f"warning: {len(unaligned):,} of {len(result.captures):,} captures share no collective "
            "with another rank, and stay on their own host's clock"
        )
    say(f"Wrote {output}; open it at https://ui.perfetto.dev.")
