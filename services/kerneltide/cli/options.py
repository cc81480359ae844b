"""Options that several commands share."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from kerneltide.base.durations import parse_duration_ns
from kerneltide.cli import settings
from kerneltide.events.vendors import Vendor

if TYPE_CHECKING:
    from kerneltide.fleet.config import FleetConfig
    from kerneltide.linker.config import LinkerConfig


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="Output.")]
WindowOption = Annotated[
    str, typer.Option("--window", metavar="DURATION", help="Length of the linker's windows.")
]
ProcessesOption = Annotated[
    int, typer.Option("--processes", min=0, metavar="N", help="Files to read at once; 0 chooses.")
]
TopOption = Annotated[int, typer.Option("--top", min=1, help="Lines in each table of text.")]
GraphCaptureOption = Annotated[
    list[str] | None,
    typer.Option(
        "--graph-capture",
        metavar="PATH",
        help="A trace of capturing the job's CUDA or HIP graphs, to name their operators.",
    ),
]


def vendors() -> tuple[Vendor, ...]:
    """The user's own rows of the vendor table."""
    return settings.section("vendors", tuple[Vendor, ...], default=[])


def linker_config(window: str = "60s") -> "LinkerConfig":
    """Combine --window with the TOML file's settings, which every command must agree on."""
    from kerneltide.linker.config import LinkerConfig

    def duration_ns(key: str, default_ns: int) -> int:
        return parse_duration_ns(settings.section(key, str, default=f"{default_ns}ns"), key)

    return LinkerConfig(
        window_ns=parse_duration_ns(window, "--window"),
        retention_ns=duration_ns("launch_retention", LinkerConfig.retention_ns),
        skew_ns=duration_ns("clock_skew", LinkerConfig.skew_ns),
        max_events=settings.section("max_capture_events", int, default=LinkerConfig.max_events),
        max_window_events=settings.section(
            "max_window_events", int, default=LinkerConfig.max_window_events
        ),
        vendors=vendors(),
        step_patterns=settings.section("step_patterns", tuple[str, ...], default=[]),
    )


def fleet_config(**thresholds: float | None) -> "FleetConfig":
    """Read [metrics], [drift] and [prices] from the TOML file. `thresholds` beat it."""
    from kerneltide.fleet.config import DriftConfig, FleetConfig, MetricsConfig

    given: dict[str, Any] = {key: value for key, value in thresholds.items() if value is not None}
    table = msgspec.structs.asdict(settings.section("drift", DriftConfig))
    return FleetConfig(
        metrics=settings.section("metrics", MetricsConfig),
        drift=DriftConfig(**table | given),
        prices=settings.section("prices", dict[str, float]),
    )
