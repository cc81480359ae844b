"""Lets a long-running command finish its work when it is asked to stop."""

import signal
import threading
import time

#: `make` and `timeout` send a signal twice, and people press Ctrl-C twice. That must not cut the
#: clearing up short.
REPEAT_S = 1.0


def stop_on_signals(stop: threading.Event) -> threading.Event:
    """The first SIGTERM or Ctrl-C sets `stop`, which is returned. A later one ends the process."""
    came_s: list[float] = []

    def request_stop(number: int, frame: object) -> None:
        came_s.append(time.monotonic())
        if came_s[-1] - came_s[0] > REPEAT_S:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        # Not set here: a handler may interrupt this very thread inside the event's lock.
        threading.Thread(target=stop.set).start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, request_stop)
    return stop
