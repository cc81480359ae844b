"""`kerneltide usage`."""

import shutil
from typing import Annotated

import typer

from kerneltide.cli.messages import warn
from kerneltide.cli.options import (
    Format,
    FormatOption,
    ProcessesOption,
    TopOption,
    fleet_config,
    linker_config,
)
from kerneltide.cli.progress import progress_bar
from kerneltide.cli.source_options import Sources, SourcesArgument, with_sources


@with_sources
def usage(
    texts: SourcesArgument = None,
    by: Annotated[
        str, typer.Option("--by", metavar="LABEL", help="A label, such as team; or model.")
    ] = "workload",
    price: Annotated[
        list[str] | None,
        typer.Option("--price", metavar="MODEL=PRICE", help="Of one GPU hour. Repeatable."),
    ] = None,
    format: FormatOption = Format.TEXT,
    top: TopOption = 15,
    processes: ProcessesOption = 0,
    *,
    sources: Sources,
) -> None:
    """Show where the GPU hours went, and the kernels and fixes that are worth most.

    Without a SOURCE it takes the simulator's running totals, which is quick for any range.
    """
    import msgspec

    from kerneltide.analysis.result import Options
    from kerneltide.analysis.sources import Loader
    from kerneltide.analysis.usage import new_ledgers, stored_ledgers
    from kerneltide.fleet.usage.hours import Range, fleet_usage
    from kerneltide.fleet.usage.prices import check_prices, parse_prices
    from kerneltide.reports.renderers.analysis_json import dumps
    from kerneltide.reports.renderers.terminal import to_terminal
    from kerneltide.reports.usage import FROM_LEDGERS, usage_document, usage_json

    config = fleet_config()
    check_prices(prices := config.prices | parse_prices(price or ()))
    inputs = sources.inputs(texts, log_by_default=True)
    selection = inputs[0].selection if len(inputs) == 1 else sources.selection
    within = Range.of(selection.since_ns, selection.until_ns)
    stored = () if texts else stored_ledgers(inputs, config, by)
    found, notes = fleet_usage(stored, within, by, prices, selection.workload), [FROM_LEDGERS]
    with progress_bar("Reading") as progress:
        loader = Loader(inputs, Options(linker=linker_config(), processes=processes), progress)
        if not found.workloads:
            found, notes = fleet_usage(new_ledgers(loader, config, by), within, by, prices), []
    warn(loader.notices)
    if format == Format.JSON:
        print(dumps(usage_json(found, notes) | {"warnings": msgspec.to_builtins(loader.notices)}))
    else:
        document = usage_document(found, notes)
        print(to_terminal(document, shutil.get_terminal_size((120, 0)).columns, top))
    if loader.failures:
        raise typer.Exit(2)
