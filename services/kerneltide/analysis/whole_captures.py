"""Gathers the windows that `export` writes."""

from kerneltide.analysis.result import CaptureResult
from kerneltide.analysis.sources import Loader
from kerneltide.base.errors import InputError
from kerneltide.events.losses import notice
from kerneltide.events.window import Window

#: Exported captures are held in memory together, and no viewer opens a trace of this size.
MAX_EVENTS = 5_000_000


def whole_captures(loader: Loader) -> list[CaptureResult]:
    """Return the captures that have a timeline, in order of workload, rank and time."""
    sizes: dict[str, int] = {}

    def keep(result: CaptureResult, window: Window) -> None:
        if result.info.events:
            sizes[result.info.id] = result.info.events
            result.windows.append(window)
        if sum(sizes.values()) > MAX_EVENTS:
            raise InputError(
                f"{result.path}: over {MAX_EVENTS:,} events to export; select fewer with "
                "--since, --until, --workload, --host or --rank"
            )

    kept = []
    for result in loader.captures(keep):
        for window in result.windows:
            for reason, count in (*window.lost_cpu.items(), *window.lost_gpu.items()):
                if reason not in result.info.dropped:
                    loader.notices.append(notice(result.path, reason, count))
        result.windows = [window for window in result.windows if len(window.host) + len(window.gpu)]
        if not result.info.timed:
            why = f"{result.path}: has durations but no start times, so there is no timeline"
            loader.notices.append(loader.unread(result.path, InputError(why)))
        elif result.windows:
            kept.append(result)
    if not kept:
        raise loader.nothing_found("no capture with events matches the selection")
    return sorted(kept, key=_order)


def _order(result: CaptureResult) -> tuple[str, int, int, str]:
    info = result.info
    return info.source.workload, info.source.rank, info.start_ns, info.id
