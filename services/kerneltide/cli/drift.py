"""`kerneltide drift`."""

from typing import Annotated, Any

import typer

from kerneltide.cli.messages import warn
from kerneltide.cli.options import (
    Format,
    FormatOption,
    GraphCaptureOption,
    ProcessesOption,
    WindowOption,
    fleet_config,
    linker_config,
)
from kerneltide.cli.source_options import Sources, SourcesArgument, with_sources


def _threshold(metavar: str, text: str, default: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=default)


@with_sources
def drift(
    texts: SourcesArgument = None,
    format: FormatOption = Format.TEXT,
    window: WindowOption = "60s",
    graph_capture: GraphCaptureOption = None,
    processes: ProcessesOption = 0,
    baseline_captures: Annotated[
        int | None, _threshold("N", "Captures from which a baseline is learnt.", "20")
    ] = None,
    min_ratio: Annotated[
        float | None, _threshold("RATIO", "Least slowdown against the baseline.", "1.03")
    ] = None,
    peer_ratio: Annotated[
        float | None, _threshold("RATIO", "Least slowdown of a GPU against its peers.", "1.05")
    ] = None,
    host_ratio: Annotated[
        float | None, _threshold("RATIO", "Least slowdown in a job without GPUs.", "1.1")
    ] = None,
    step_ratio: Annotated[
        float | None, _threshold("RATIO", "Least slowdown of whole steps.", "1.1")
    ] = None,
    stall_share: Annotated[
        float | None, _threshold("SHARE", "Least share of time that new stalls cost.", "0.05")
    ] = None,
    min_share: Annotated[
        float | None, _threshold("SHARE", "Least share of GPU time for a kernel.", "0.001")
    ] = None,
    straggler_share: Annotated[
        float | None, _threshold("SHARE", "Least share of time that others wait.", "0.02")
    ] = None,
    page_share: Annotated[
        float | None, _threshold("SHARE", "Share of a step lost that makes a page.", "0.01")
    ] = None,
    false_alert_rate: Annotated[
        float | None, _threshold("RATE", "False alerts to allow per capture round.", "0.001")
    ] = None,
    *,
    sources: Sources,
) -> None:
    """Backtest the alerts on past captures. Here --workload names the workload of trace files."""
    import json

    from kerneltide.analysis.backtest import backtest_sources
    from kerneltide.analysis.result import Options
    from kerneltide.analysis.sources import Loader
    from kerneltide.cli.progress import progress_bar
    from kerneltide.reports.drift import backtest_json, backtest_text

    config = fleet_config(
        baseline_captures=baseline_captures,
        min_ratio=min_ratio,
        peer_ratio=peer_ratio,
        host_ratio=host_ratio,
        step_ratio=step_ratio,
        stall_share=stall_share,
        min_share=min_share,
        straggler_share=straggler_share,
        page_share=page_share,
        false_alert_rate=false_alert_rate,
    )
    inputs = [i._replace(trace_workload=i.selection.workload) for i in sources.inputs(texts)]
    graphs = tuple(graph_capture or ())
    options = Options(linker=linker_config(window), graph_captures=graphs, processes=processes)
    with progress_bar("Reading") as progress:
        loader = Loader(inputs, options, progress)
        result = backtest_sources(loader, config)
    warn(result.notices)
    as_json = format == Format.JSON
    print(json.dumps(backtest_json(result), indent=1) if as_json else backtest_text(result))
    if loader.failures:
        raise typer.Exit(2)
