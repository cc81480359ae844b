"""The options that the long-running commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltide.base.durations import parse_duration_ns
from kerneltide.base.errors import InputError
from kerneltide.cli.connection import parse_size_bytes
from kerneltide.cli.option_groups import option_group
from kerneltide.cli.options import WindowOption, linker_config

if TYPE_CHECKING:
    from kerneltide.linker.config import LinkerConfig
    from kerneltide.linker.service import LinkerLimits
    from kerneltide.log.consume.loop import LoopConfig

    Linking = tuple[LinkerConfig, LinkerLimits]

LOOPBACK = "127.0.0.1"
METRICS_PORT = 9464
LINKER_PORT = 9465


class LogFormat(StrEnum):
    AUTO = "auto"
    JSON = "json"
    TEXT = "text"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


Listen = Annotated[str, typer.Option(metavar="HOST", help="The address to serve HTTP on.")]
Port = Annotated[int, typer.Option(metavar="N", min=0, max=65_535, help="0 picks a free one.")]
TokenFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The page and its API ask for the token in this file."),
]
AllowHost = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A name by which a proxy reaches the page. Repeatable."),
]
LogFormatOption = Annotated[
    LogFormat, typer.Option(case_sensitive=False, help="auto is text on a terminal, else json.")
]
LogLevelOption = Annotated[LogLevel, typer.Option(case_sensitive=False, help="Least to log.")]


@option_group("loop")
def with_loop(
    checkpoint_interval: Annotated[
        str, typer.Option(metavar="DURATION", help="About how much work a crash repeats.")
    ] = "5s",
    session_timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="Silence after which others take over.")
    ] = "10s",
    log_format: LogFormatOption = LogFormat.AUTO,
    log_level: LogLevelOption = LogLevel.INFO,
) -> "LoopConfig":
    from kerneltide.log.consume.loop import LoopConfig
    from kerneltide.serve import logs

    logs.configure(log_format, log_level)
    return LoopConfig(
        checkpoint_interval_s=_seconds(checkpoint_interval, "--checkpoint-interval", least_s=0.0),
        session_timeout_s=_seconds(session_timeout, "--session-timeout", least_s=1.0),
    )


@option_group("linking")
def with_linking(
    window: WindowOption = "60s",
    silence: Annotated[
        str,
        typer.Option(metavar="DURATION", help="End a capture that stops arriving for this long."),
    ] = "10m",
    state_limit: Annotated[
        str,
        typer.Option(metavar="SIZE", help="Memory for events; past it, captures are read twice."),
    ] = "1GiB",
    source_state_limit: Annotated[
        str, typer.Option(metavar="SIZE", help="The same, for one source.")
    ] = "512MiB",
    source_captures: Annotated[
        int, typer.Option(metavar="N", min=1, help="Unfinished captures that one source may have.")
    ] = 1000,
    remember_captures: Annotated[
        int, typer.Option(metavar="N", min=1, help="Ids kept in each partition to drop repeats.")
    ] = 100_000,
) -> "Linking":
    from kerneltide.linker.service import LinkerLimits

    return linker_config(window), LinkerLimits(
        silence_s=_seconds(silence, "--silence", least_s=1.0),
        state_bytes=parse_size_bytes(state_limit, "--state-limit"),
        source_state_bytes=parse_size_bytes(source_state_limit, "--source-state-limit"),
        source_captures=source_captures,
        remember_captures=remember_captures,
    )


def _seconds(text: str, option: str, least_s: float) -> float:
    seconds = parse_duration_ns(text, option) / 1e9
    if seconds < least_s:
        raise InputError(f"{option} must be at least {least_s:g}s, not {text!r}")
    return seconds
