"""Turns a request to end into `KeyboardInterrupt`, so that drafts and workers are cleared away."""

import signal
import time

from kerneltide.serve.signals import REPEAT_S

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interruption:
    """In force from construction until `close`. A signal that is ignored, as by nohup, stays so."""

    def __init__(self) -> None:
        #: The signal that came last; 0 if none did.
        self.number = 0
        self._quiet_until_s = 0.0
        self._heeded = [n for n in _SIGNALS if signal.getsignal(n) != signal.SIG_IGN]
        for number in self._heeded:
            signal.signal(number, self._interrupt)

    def close(self) -> None:
        """End the process by the signal that came, unless that was Ctrl-C."""
        for number in self._heeded:
            signal.signal(number, signal.SIG_DFL)
        if self.number not in (0, signal.SIGINT):
            signal.raise_signal(self.number)

    def _interrupt(self, number: int, frame: object) -> None:
        if time.monotonic() >= self._quiet_until_s:
            self.number, self._quiet_until_s = number, time.monotonic() + REPEAT_S
            raise KeyboardInterrupt
