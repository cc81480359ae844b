"""`kerneltide.load`: captures as Arrow tables, with their report and what-if."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import pyarrow as pa
import typer

from kerneltide.analysis.pipeline import analyze_sources
from kerneltide.analysis.result import Options
from kerneltide.analysis.sources import Input, Loader
from kerneltide.base.errors import InputError
from kerneltide.cli import settings
from kerneltide.cli.options import GraphCaptureOption, linker_config
from kerneltide.cli.source_options import Sources, SourcesArgument, with_sources
from kerneltide.events.losses import REASONS
from kerneltide.measure.efficiency import settings as efficiency
from kerneltide.reports.renderers.analysis_json import to_json
from kerneltide.simulator.what_if import WhatIf
from kerneltide.tables.in_memory import read_tables

_Path = str | os.PathLike[str]
#: From a regular expression to the factor by which the times that it finds are multiplied.
_Factors = Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Profile:
    """What `load` returns. docs/tables.md lists each table's columns."""

    gpu_events: pa.Table
    host_events: pa.Table
    steps: pa.Table
    collectives: pa.Table
    kernels: pa.Table
    captures: pa.Table
    findings: pa.Table
    _request: "_Request" = field(repr=False)

    def __repr__(self) -> str:
        tables = (item for item in vars(self).items() if isinstance(item[1], pa.Table))
        return f"Profile({', '.join(f'{name}: {len(table):,} rows' for name, table in tables)})"

    @cached_property
    def report(self) -> dict[str, Any]:
        """What `analyze --format json` prints. The sources are read again when it is first used."""
        return self.what_if()

    def what_if(
        self,
        *,
        scale: _Factors | None = None,
        scale_op: _Factors | None = None,
        scale_host: _Factors | float | None = None,
        scale_comm: _Factors | float | None = None,
    ) -> dict[str, Any]:
        """The report with changed durations, as by `analyze --scale` and its kin."""
        rules = WhatIf.parse(*map(_rule_texts, (scale, scale_op, scale_host, scale_comm)))
        request = self._request
        efficiency.use(request.formulas)
        return to_json(analyze_sources(request.inputs, replace(request.options, what_if=rules)))


def load(
    *sources: _Path,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    workload: str | None = None,
    host: str | None = None,
    rank: int | None = None,
    kafka: str | None = None,
    data: _Path | None = None,
    prefix: str | None = None,
    graph_capture: _Path | None = None,
    config: _Path | None = None,
) -> Profile:
    """Read traces, folders, recordings or ranges of the log. With no source, it reads the log.

    Arguments mean what the options of `kerneltide sql` do, and the same variables and TOML file
    apply. Raises `InputError` if nothing can be read. If only some can, it warns of the rest.
    """
    given = {"since": since, "until": until, "workload": workload, "host": host, "rank": rank}
    paths = {"data": data, "graph-capture": graph_capture, "config": config}
    named = {**given, "kafka": kafka, "prefix": prefix, **paths}
    flags = [f"--{name}={_text(value)}" for name, value in named.items() if value is not None]
    request = _parsed([*flags, "--", *map(_text, sources)])
    loader = Loader(request.inputs, request.options)
    tables = read_tables(loader)
    for notice in loader.notices:
        if REASONS[notice.code].severity != "info":
            where = f"{notice.path}: " * (notice.code != "bad_file")
            warnings.warn(f"{where}{notice.message} ({notice.code})", stacklevel=2)
    return Profile(**tables, _request=request)


@dataclass(frozen=True)
class _Request:
    inputs: list[Input]
    options: Options
    formulas: efficiency.EfficiencyConfig


@with_sources
def _request(
    texts: SourcesArgument = None, graph_capture: GraphCaptureOption = None, *, sources: Sources
) -> _Request:
    # Forking a notebook's process, with its threads, would not be safe.
    options = Options(
        linker=linker_config(), graph_captures=tuple(graph_capture or ()), processes=1
    )
    inputs = sources.inputs(texts, log_by_default=True)
    return _Request(inputs, options, settings.section("efficiency", efficiency.EfficiencyConfig))


def _parsed(arguments: list[str]) -> _Request:
    """Go through the command line's own parser, so that the two cannot come to differ."""
    app = typer.Typer(add_completion=False)
    app.command()(_request)
    command = settings.bind(typer.main.get_command(app), "load")
    try:
        with command.make_context("load", arguments) as context:
            request: _Request = command.invoke(context)
    except typer.TyperException as error:
        raise InputError(error.format_message()) from None
    return request


def _text(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat()
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _rule_texts(factors: _Factors | float | None) -> list[str]:
    if isinstance(factors, Mapping):
        return [f"{pattern}={factor}" for pattern, factor in factors.items()]
    return [] if factors is None else [str(factors)]
