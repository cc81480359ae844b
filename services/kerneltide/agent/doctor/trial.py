"""Runs a program under the real agent, with a log and a spool of its own.

Nothing reaches the fleet's log. The program's last argument is a folder, and it runs for as long
as that holds a file named `running`.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from kerneltide.agent.job.folder import Folder
from kerneltide.agent.remote import Reassembly
from kerneltide.events.batch import SIDES
from kerneltide.events.capture import Capture
from kerneltide.events.pulse import Pulse, RankPulse
from kerneltide.events.status import NOT_CAPTURED, OTHER
from kerneltide.log.location import LogLocation
from kerneltide.log.scan import all_partitions
from kerneltide.log.topics import TopicsConfig
from kerneltide.wire.codec import decode, type_of

#: Options of `kerneltide agent` with which captures follow each other as closely as they can.
OFTEN = ("--budget", "100%", "--min-interval", "0", "--report-interval", "2s")
#: A job waits up to 7 s for its last delivery. The rest is for PyTorch to unload on a busy node.
_EXIT_WAIT_S = 30.0
_SHIPPER_WAIT_S = 5.0


def own_environment() -> dict[str, str]:
    """Without the variables that would choose the fleet's log, or turn the agent off."""
    kept = {name: text for name, text in os.environ.items() if not name.startswith("KERNELTIDE_")}
    return kept | {"KERNELTIDE_CONFIG": os.devnull}


class Trial:
    def __init__(self, command: Sequence[str], folder: Path, options: Sequence[str]) -> None:
        self.folder = folder
        self.location = LogLocation(data=str(folder / "log"), topics=TopicsConfig(partitions=1))
        self._log = self.location.open()
        self._log.ensure_topics()
        self._reader = self._log.reader()
        for partition in all_partitions(self._log, *SIDES):
            self._reader.seek(partition, 0)
        self._arrived = Reassembly()
        #: Step times and the agent's status, oldest first.
        self.reports: list[RankPulse] = []
        (folder / "running").touch()
        own = ["--workload", "trial", "--data", self.location.data, "--spool", str(folder)]
        agent = [sys.executable, "-P", "-m", "kerneltide", "agent", *own, *options]
        agent += ["--log-format", "text"]
        with (folder / "output").open("wb") as output:
            self._job = subprocess.Popen(
                [*agent, "--", *command, str(folder)],
                env=own_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()
        self._reader.close()
        self._log.close()
        # The caller removes the folder next, and a shipper that is still writing would remake it.
        deadline_s = time.monotonic() + _SHIPPER_WAIT_S
        for path in self.folder.glob("jobs-*"):
            while Folder(path).has_shipper() and time.monotonic() < deadline_s:
                time.sleep(0.05)

    @property
    def captures(self) -> list[Capture]:
        return [capture for capture in self._arrived.captures if capture.info.events]

    @property
    def not_captured(self) -> str:
        """The latest reason that the agent gave for taking no captures."""
        return self.reports[-1].not_captured if self.reports else ""

    def wait_for(self, condition: Callable[[], object], deadline_s: float) -> bool:
        """Read the log until `condition` holds. False if the job or the time ends first."""
        while not condition():
            if self._job.poll() is not None or time.monotonic() > deadline_s:
                return False
            self._read(0.1)
        return True

    def finish(self) -> int:
        """Let the job end, and return its exit status. One that hangs is killed."""
        (self.folder / "running").unlink(missing_ok=True)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._job.wait(_EXIT_WAIT_S)
        self._kill()
        while self._read(0):
            pass
        return self._job.returncode

    def trouble(self) -> str:
        """The best account there is of why a capture did not come."""
        if self.not_captured:
            return NOT_CAPTURED.get(self.not_captured, NOT_CAPTURED[OTHER])
        logs = [self.folder / "output", *self.folder.glob("jobs-*/shipper.log")]
        ends = (path.read_text(errors="replace").strip().splitlines()[-1:] for path in logs)
        return " ".join(line.strip()[:300] for lines in ends for line in lines)

    def _read(self, timeout_s: float) -> bool:
        records = self._reader.poll(timeout_s).records
        for record in records:
            if type_of(record.value) is Pulse:
                self.reports += decode(record.value).ranks
            else:
                self._arrived.add(record.value)
        return bool(records)

    def _kill(self) -> None:
        if self._job.poll() is None:
            # The whole group, since a wrapper such as `conda run` has the job for a child.
            os.killpg(self._job.pid, signal.SIGKILL)
            self._job.wait()
