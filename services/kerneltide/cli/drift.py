"""`kerneltide drift`."""

from typing import Annotated, Any

import typer

from kerneltide.cli.messages import warn
from kerneltide.cli.options import Format, FormatOption, WindowOption, fleet_config, linker_config

app = typer.Typer()


def _threshold(metavar: str, text: str, default: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=default)


@app.command()
def drift(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="A recording, or traces and folders.")
    ],
    format: FormatOption = Format.TEXT,
    window: WindowOption = "60s",
    workload: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only this workload of a recording; the traces' name."),
    ] = None,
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
) -> None:
    """Backtest the alerts on a recording, or on traces taken as one workload's captures."""
    import json

    from kerneltide.analysis.backtest import backtest_paths
    from kerneltide.cli.progress import progress_bar
    from kerneltide.reports.drift import backtest_json, backtest_text

    config = fleet_config(
        baseline_captures=baseline_captures,
        min_ratio=min_ratio,
        peer_ratio=peer_ratio,
        host_ratio=host_ratio,
        min_share=min_share,
        straggler_share=straggler_share,
        page_share=page_share,
        false_alert_rate=false_alert_rate,
    )
    with progress_bar("Reading") as progress:
        result = backtest_paths(paths, config, linker_config(window), workload, progress)
    warn(result.notices)
    as_json = format == Format.JSON
    print(json.dumps(backtest_json(result), indent=1) if as_json else backtest_text(result))
    if any(notice.code == "bad_file" for notice in result.notices):
        raise typer.Exit(2)
