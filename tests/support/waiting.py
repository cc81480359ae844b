"""Polling, ports and HTTP on loopback."""

import os
import secrets
import socket
import time
import urllib.request
from contextlib import suppress

_handed_out = set()
# A proxy from the environment must not come between a test and its own server.
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    """A loopback port that nothing listens on and that no earlier call returned.

    It lies below the ports that Linux gives to outgoing connections, in a range of this pytest
    worker's own, so that it stays free until its server has started.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    while True:
        port = 20_000 + worker % 8 * 1_500 + secrets.randbelow(1_500)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _handed_out:
                _handed_out.add(port)
                return port


def wait_until(condition, timeout_s=60.0, what=None, interval_s=0.1):
    """Return the first true value of `condition()`. An OSError counts as "not yet"."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if last := condition():
                return last
        except OSError as error:
            last = error
        if time.monotonic() >= deadline:
            subject = what or getattr(condition, "__qualname__", "the condition")
            raise AssertionError(f"waited {timeout_s:g} s for {subject}; last saw {last!r}")
        time.sleep(interval_s)


def http_get(url, timeout_s=30.0):
    """The body as text. A refused connection or an error status raises OSError."""
    with _opener.open(url, timeout=timeout_s) as response:
        return response.read().decode()
