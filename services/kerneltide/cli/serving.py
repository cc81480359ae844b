"""The options that the long-running commands share."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from kerneltide.cli.connection import parse_size_bytes
from kerneltide.events.durations import parse_duration_ns
from kerneltide.events.errors import InputError

if TYPE_CHECKING:
    from kerneltide.linker.service import LinkerLimits
    from kerneltide.log.loop import LoopConfig

LOOPBACK = "127.0.0.1"
METRICS_PORT = 9464
LINKER_PORT = 9465
CHECKPOINT_INTERVAL = "5s"
SESSION_TIMEOUT = "10s"
SILENCE = "10m"
STATE_LIMIT = "1GiB"
SOURCE_STATE_LIMIT = "512MiB"
SOURCE_CAPTURES = 1000
REMEMBER_CAPTURES = 100_000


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
LogFormatOption = Annotated[
    LogFormat, typer.Option(case_sensitive=False, help="auto is text on a terminal, else json.")
]
LogLevelOption = Annotated[LogLevel, typer.Option(case_sensitive=False, help="Least to log.")]
CheckpointInterval = Annotated[
    str, typer.Option(metavar="DURATION", help="About how much work a crash repeats.")
]
SessionTimeout = Annotated[
    str, typer.Option(metavar="DURATION", help="Silence after which others take over.")
]
Silence = Annotated[
    str, typer.Option(metavar="DURATION", help="End a capture that stops arriving for this long.")
]
StateLimit = Annotated[
    str, typer.Option(metavar="SIZE", help="Memory for events; past it, captures are read twice.")
]
SourceStateLimit = Annotated[str, typer.Option(metavar="SIZE", help="The same, for one source.")]
SourceCaptures = Annotated[
    int, typer.Option(metavar="N", min=1, help="Unfinished captures that one source may have.")
]
RememberCaptures = Annotated[
    int, typer.Option(metavar="N", min=1, help="Ids kept in each partition to drop repeats.")
]


def loop_config(checkpoint_interval: str, session_timeout: str) -> "LoopConfig":
    from kerneltide.log.loop import LoopConfig

    return LoopConfig(
        checkpoint_interval_s=_seconds(checkpoint_interval, "--checkpoint-interval", least_s=0.0),
        session_timeout_s=_seconds(session_timeout, "--session-timeout", least_s=1.0),
    )


def linker_limits(
    silence: str, state: str, source_state: str, source_captures: int, remember_captures: int
) -> "LinkerLimits":
    from kerneltide.linker.service import LinkerLimits

    return LinkerLimits(
        silence_s=_seconds(silence, "--silence", least_s=1.0),
        state_bytes=parse_size_bytes(state, "--state-limit"),
        source_state_bytes=parse_size_bytes(source_state, "--source-state-limit"),
        source_captures=source_captures,
        remember_captures=remember_captures,
    )


def _seconds(text: str, option: str, least_s: float) -> float:
    seconds = parse_duration_ns(text, option) / 1e9
    if seconds < least_s:
        raise InputError(f"{option} must be at least {least_s:g}s, not {text!r}")
    return seconds
