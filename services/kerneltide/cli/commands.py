"""The commands. Each is the function of its name, in the module of its name."""

from importlib import import_module
from typing import Any

import typer.main

COMMANDS = {
    "analyze": "Analyse traces now, and print what the GPUs did and why they were idle.",
    "run": "Run all services in one process, with the web page and /metrics.",
    "agent": "Publish traces, watch a folder, or profile a command.",
    "linker": "Run the service that joins host and GPU events.",
    "simulator": "Run the service that simulates graphs, detects drift and exports metrics.",
    "capture": "Ask running agents for a capture now, or pause and resume them.",
    "doctor": "Check that this node can capture a job and deliver the capture.",
    "record": "Save a stretch of the raw topics as a recording.",
    "replay": "Analyse a recording or a stretch of the topics.",
    "drift": "Backtest the alerts on a recording or on traces.",
    "baseline": "Show or accept a workload's baseline.",
    "usage": "Show where the fleet's GPU hours went, and what is worth fixing most.",
    "report": "Write the GPU timeline over the ranks of a job or a sweep.",
    "compare": "Compare two runs, or gate CI on the difference.",
    "link": "Join a PyTorch execution trace with its Kineto trace.",
    "convert": "Convert a linked trace to a Chakra graph.",
    "export": "Write captures for Perfetto, Chakra, flame graphs or pprof, or as Parquet.",
    "sql": "Query events, steps and kernels with SQL.",
}


def load_command(name: str) -> Any:
    """A command that has commands of its own is its module's `app` instead."""
    module = import_module(f"kerneltide.cli.{name}")
    if not (app := getattr(module, "app", None)):
        app = typer.Typer()
        app.command()(getattr(module, name))
    app._add_completion = False
    app.rich_markup_mode = None
    return typer.main.get_command(app)
