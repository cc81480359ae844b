"""Child processes: the command line, background services and other interpreters."""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import ROOT
from tests.support.waiting import wait_until

KERNELTIDE = (sys.executable, "-m", "kerneltide")


def checkout_env():
    """Variables that make any interpreter import this checkout's code and no other's."""
    return {"PYTHONPATH": os.pathsep.join([str(ROOT / "services"), str(ROOT)])}


def run(command, *, env=None, check=False, timeout=120, text=True, **options):
    """`subprocess.run` with output captured, and `env` added to the environment."""
    options.setdefault("stdout", subprocess.PIPE)
    options.setdefault("stderr", subprocess.PIPE)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    command = [str(word) for word in command]
    done = subprocess.run(command, env=_with(env), timeout=timeout, text=text, **options)
    if check and done.returncode:
        raise AssertionError(
            f"{command} exited with {done.returncode}\n{done.stdout}\n{done.stderr}"
        )
    return done


def _with(env):
    return {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}


@dataclass(frozen=True)
class Interpreter:
    """A Python in another environment."""

    executable: Path
    env: dict[str, str]

    def __fspath__(self):
        return str(self.executable)

    def __str__(self):
        return str(self.executable)

    def run(self, *args, env=None, check=True, timeout=240, **options):
        env = {**self.env, **(env or {})}
        return run([self.executable, *args], env=env, check=check, timeout=timeout, **options)


class Process:
    """A background process whose output, both streams, is appended to `log_path`."""

    def __init__(self, command, log_path, *, env=None, cwd=None):
        self.log_path = Path(log_path)
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=_with(env),
                cwd=cwd,
            )
        self.pid = self._child.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def output(self):
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    @property
    def returncode(self):
        return self._child.poll()

    @property
    def running(self):
        return self.returncode is None

    def send_signal(self, number):
        self._child.send_signal(number)

    def wait(self, timeout_s=60.0):
        return self._child.wait(timeout_s)

    def stop(self, timeout_s=30.0):
        """SIGTERM, then SIGKILL if that is not enough. Returns the exit status."""
        self.send_signal(signal.SIGTERM)
        self.send_signal(signal.SIGCONT)  # A paused process cannot act on the SIGTERM.
        try:
            return self.wait(timeout_s)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self):
        self._child.kill()
        return self.wait()

    def wait_until(self, condition, timeout_s=60.0, what=None, interval_s=0.1):
        """Poll like `wait_until`, but give up at once, with the log, if the process exits."""

        def while_running():
            was_running = self.running
            try:
                result = condition()
            except OSError:
                if was_running:
                    raise
                result = None
            if not result and not was_running:
                raise AssertionError(f"the process exited with {self.returncode}")
            return result

        try:
            return wait_until(while_running, timeout_s, what or "the process", interval_s)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log_path}:\n{self.output[-4000:]}") from None

    def wait_for_output(self, text, timeout_s=60.0):
        self.wait_until(lambda: text in self.output, timeout_s, repr(text))
