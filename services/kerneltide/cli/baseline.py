"""`kerneltide baseline show` and `kerneltide baseline accept`."""

import time
from contextlib import closing
from typing import Annotated

import typer

from kerneltide.base.plain import printable
from kerneltide.cli.connection import with_connection
from kerneltide.cli.options import Format, FormatOption, TopOption, fleet_config
from kerneltide.log.location import LogLocation

app = typer.Typer(help="Show or accept a workload's baseline.")


@app.command()
@with_connection
def show(
    workload: Annotated[str | None, typer.Option(metavar="NAME", help="Only this one.")] = None,
    format: FormatOption = Format.TEXT,
    top: TopOption = 20,
    *,
    location: LogLocation,
) -> None:
    """List what has a baseline, how far it is from that now, and the alerts that are firing."""
    import json

    from kerneltide.analysis.baselines import read_baselines
    from kerneltide.reports.drift import baselines_json, baselines_text

    with closing(location.open()) as log:
        found = read_baselines(log, fleet_config(), workload, int(time.time() * 1000))
    as_json = format == Format.JSON
    print(json.dumps(baselines_json(found), indent=1) if as_json else baselines_text(found, top))


@app.command()
@with_connection
def accept(
    workload: Annotated[str, typer.Option(metavar="NAME", help="The workload.")],
    name: Annotated[
        str,
        typer.Option("--name", metavar="NAME", help="Only this: an alert's name, or a GPU's UUID."),
    ] = "",
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Kept with it in the log.")] = "",
    *,
    location: LogLocation,
) -> None:
    """Take the present speed as normal: resolve its alerts, and learn the baseline afresh."""
    from kerneltide.analysis.baselines import accept_baseline

    with closing(location.open()) as log:
        accept_baseline(log, fleet_config(), workload, name, reason[:1_000])
    what = f"{name} in {workload}" if name else workload
    print(printable(f"Accepted {what}. The next captures make its new baseline."))
