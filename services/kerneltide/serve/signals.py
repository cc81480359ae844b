"""Lets a long-running command finish its work when it is asked to stop."""

import signal
import threading


def stop_on_signals(stop: threading.Event) -> threading.Event:
    """The first SIGTERM or Ctrl-C sets `stop`, which is returned. A second one ends the process."""

    def request_stop(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        # Not set here: a handler may interrupt this very thread inside the event's lock.
        threading.Thread(target=stop.set).start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, request_stop)
    return stop
