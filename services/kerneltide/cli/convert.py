"""`kerneltide convert`, with the flags of Chakra's own converter."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kerneltide.cli.messages import say

app = typer.Typer()

LogFile = Annotated[Path | None, typer.Option(help="Also write the messages to this file.")]


@app.callback()
def convert(context: typer.Context, log_filename: LogFile = None) -> None:
    """Convert a linked trace to a Chakra graph."""
    context.obj = log_filename


@app.command("PyTorch")
def pytorch(
    context: typer.Context,
    *,
    source: Annotated[
        Path, typer.Option("--input", help="A trace from `kerneltide link` or Chakra's linker.")
    ],
    output: Annotated[Path, typer.Option(help="The .et file; .gz compresses it.")],
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Simulate the graph, and compare with the trace.")
    ] = False,
    log_filename: LogFile = None,
) -> None:
    """Convert a linked PyTorch execution trace."""
    from kerneltide.base.outputs import output_file, refuse_overwrite
    from kerneltide.base.plain import printable
    from kerneltide.chakra import messages
    from kerneltide.chakra.convert import convert_file
    from kerneltide.chakra.et_file import write_et
    from kerneltide.chakra.simulation import simulate as simulated

    log_path = log_filename or context.obj
    refuse_overwrite(output, [source])
    conversion = convert_file(source)
    with output_file(output) as out:
        write_et(out, conversion.metadata, conversion.nodes)
    warnings = [f"warning: {source}: {text}" for text in messages.conversion_warnings(conversion)]
    lines = [f"Wrote {output}: {messages.describe_conversion(conversion)}."]
    if simulate:
        lines += messages.describe_simulation(simulated(conversion.nodes))
    for warning in warnings:
        say(warning)
    print(*map(printable, lines), sep="\n", file=sys.stdout if output.is_file() else sys.stderr)
    if log_path:
        refuse_overwrite(log_path, [source, output])
        with output_file(log_path) as log:
            log.writelines(
                f"{printable(line)}\n".encode(errors="replace") for line in warnings + lines
            )
