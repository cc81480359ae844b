"""`kerneltide export`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltide.base.errors import InputError
from kerneltide.cli.analysis_options import with_what_if
from kerneltide.cli.connection import refuse_log_as_output
from kerneltide.cli.messages import say, warn
from kerneltide.cli.options import GraphCaptureOption, linker_config
from kerneltide.cli.source_options import Sources, SourcesArgument, with_sources

if TYPE_CHECKING:
    from kerneltide.analysis.result import CaptureResult, Options
    from kerneltide.analysis.sources import Loader
    from kerneltide.simulator.what_if import WhatIf


class Target(StrEnum):
    CHAKRA = "chakra"
    PERFETTO = "perfetto"
    FOLDED = "folded"
    PPROF = "pprof"
    PARQUET = "parquet"


_TARGETS = {
    ".et": Target.CHAKRA,
    ".json": Target.PERFETTO,
    ".folded": Target.FOLDED,
    ".pb": Target.PPROF,
    ".pprof": Target.PPROF,
    ".parquet": Target.PARQUET,
}


@with_sources
@with_what_if
def export(
    texts: SourcesArgument = None,
    *,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="NAME.json[.gz], .et[.gz], .folded, .pb.gz, or a folder."
        ),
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
    sources: Sources,
) -> None:
    """Write captures as a Perfetto trace, Chakra graphs, stacks, or tables in Parquet.

    The --scale options are for Perfetto, which shows the simulated run too.
    """
    from kerneltide.analysis.result import Options
    from kerneltide.analysis.sources import Loader
    from kerneltide.analysis.whole_captures import whole_captures
    from kerneltide.base.outputs import refuse_missing_folder, refuse_overwrite
    from kerneltide.chakra.link import unwindowed

    target = target or _TARGETS.get(Path(output.name.lower().removesuffix(".gz")).suffix)
    if target is None:
        formats = "chakra or perfetto, folded or pprof for stacks, or parquet for tables"
        raise InputError(f"{output}: the name gives no format; add --format {formats}")
    by_stack = target in (Target.FOLDED, Target.PPROF)
    streams = by_stack or target is Target.PARQUET
    if what_if and streams:
        held = "stacks" if by_stack else "tables"
        raise InputError(f"the --scale options are for Perfetto; {held} hold the measured times")
    if (what_if or graph_capture) and target is Target.CHAKRA:
        raise InputError("--scale and --graph-capture are for Perfetto, not for a Chakra graph")
    refuse_missing_folder(output)
    refuse_log_as_output(output, sources.location)
    options = Options(
        linker=linker_config() if streams else unwindowed(linker_config()),
        what_if=what_if,
        graph_captures=tuple(graph_capture or ()),
        keep_graphs=True,
        processes=0 if streams else 1,  # The limit on events is counted as they are read.
    )
    loader = Loader(sources.inputs(texts, log_by_default=True), options)
    if by_stack:
        _as_stacks(loader, output, target)
    elif target is Target.PARQUET:
        _as_parquet(loader, output)
    else:
        captures = whole_captures(loader)
        warn(loader.notices)
        if target is Target.CHAKRA:
            _as_chakra(captures, output, loader.files)
        else:
            refuse_overwrite(output, loader.files)
            _as_perfetto(captures, output, options)
    if loader.failures:
        raise typer.Exit(2)


def _as_stacks(loader: "Loader", output: Path, target: Target) -> None:
    from kerneltide.base.durations import format_duration
    from kerneltide.base.outputs import output_file, refuse_overwrite
    from kerneltide.base.wording import counted
    from kerneltide.reports.exports.stacks.export import load_profile

    profile = load_profile(loader)
    warn(loader.notices)
    refuse_overwrite(output, loader.files)
    with output_file(output) as out:
        (profile.write_pprof if target is Target.PPROF else profile.write_folded)(out)
    captures, (side, _, time_ns) = profile.captures, profile.sample_types[0]
    simulated = ", simulated" * any(info.simulated for info in captures)
    traced = sum(info.with_stacks for info in captures)
    say(
        f"Wrote {output}: {format_duration(int(time_ns.sum()))} of {side.replace('gpu', 'GPU')}"
        f" time in {counted(len(captures), 'capture')}{simulated}; {traced:,} with Python stacks."
    )


def _as_parquet(loader: "Loader", output: Path) -> None:
    from kerneltide.base.wording import counted
    from kerneltide.tables.parquet import export_parquet

    captures, held, arriving = export_parquet(loader, output)
    warn(loader.notices)
    simulated = ", simulated" * any(info.simulated for info in captures)
    events = counted(sum(info.events for info in captures), "event")
    say(
        f"Wrote {output}: {counted(len(captures), 'new capture')} with {events}{simulated}."
        + f" It already held {held:,} of those that were read." * bool(held)
        + f" Still arriving, and left for the next export: {arriving:,}." * bool(arriving)
    )


def _as_chakra(captures: "list[CaptureResult]", output: Path, inputs: list[Path]) -> None:
    from kerneltide.chakra.export import export_chakra
    from kerneltide.chakra.messages import conversion_warnings, describe_conversion

    windows = [window for capture in captures for window in capture.windows]
    for path, conversion in export_chakra(windows, output, inputs):
        for warning in conversion_warnings(conversion):
            say(f"warning: {path}: {warning}")
        say(f"Wrote {path}: {describe_conversion(conversion)}.")


def _as_perfetto(captures: "list[CaptureResult]", output: Path, options: "Options") -> None:
    from kerneltide.analysis.pipeline import Simulating, finish
    from kerneltide.base.outputs import output_file
    from kerneltide.reports.exports.perfetto.export import export_perfetto

    add = Simulating(options)
    for capture in captures:
        for window in capture.windows:
            add(capture, window)
    result = finish(captures, [], options)
    with output_file(output) as out:
        unaligned = export_perfetto(out, result)
    if unaligned and len({capture.info.source for capture in result.captures}) > 1:
        say(
            f"warning: {len(unaligned):,} of {len(result.captures):,} captures share no collective "
            "with another rank, and stay on their own host's clock"
        )
    say(f"Wrote {output}; open it at https://ui.perfetto.dev.")
