"""A progress bar on stderr, for input that takes long enough to need one."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SHOW_AFTER_S = 0.5


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, float], None] | None]:
    """Yield a function to call with the bytes done and the total; None without a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    next_draw_s = time.monotonic() + _SHOW_AFTER_S
    bar: Any = None

    def update(done: float, total: float) -> None:
        nonlocal bar, next_draw_s
        if time.monotonic() < next_draw_s:
            return
        next_draw_s = time.monotonic() + 0.1
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, auto_refresh=False)
            bar.add_task(title)
            bar.start()
        bar.update(bar.task_ids[0], completed=done, total=total, refresh=True)

    try:
        yield update
    finally:
        if bar is not None:
            bar.stop()
