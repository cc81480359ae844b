"""The node agent: one shipper for jobs that cannot start their own, or may not reach the log.

Each job writes to a folder of its own. The queue for the log is elsewhere, out of the jobs' reach.
"""

import fcntl
import logging
import os
import threading
from contextlib import ExitStack, closing
from pathlib import Path

from kerneltide.agent.graph_operators import GraphOperators
from kerneltide.agent.inbox import Inbox
from kerneltide.agent.job.folder import Folder
from kerneltide.agent.job_folders import JobFolders
from kerneltide.agent.pulses import Pulses
from kerneltide.agent.requests import RequestRelay
from kerneltide.agent.sender import Sender
from kerneltide.agent.spool import Spool, SpoolBusy
from kerneltide.base.errors import InputError
from kerneltide.events.vendors import VendorTable
from kerneltide.log.protocol import Log

_TICK_S = 0.25
_logger = logging.getLogger(__name__)


class NodeAgent:
    def __init__(
        self,
        log: Log,
        root: Path,
        own: Folder,
        limit_bytes: int,
        vendors: VendorTable,
        graphs: GraphOperators,
    ) -> None:
        self._jobs = JobFolders(root)
        with ExitStack() as stack:
            stack.callback(os.close, _claim(root))
            self.spool = stack.enter_context(Spool(own, limit_bytes))
            self.sender = stack.enter_context(closing(Sender(log, self.spool)))
            self._relay = stack.enter_context(closing(RequestRelay(log, own)))
            self._inbox = stack.enter_context(closing(Inbox(self.spool, vendors, graphs)))
            self.pulses = stack.enter_context(closing(Pulses(self.spool)))
            self.close = stack.pop_all().close

    def run(self, stop: threading.Event) -> None:
        """What is still in a job's folder at the end is taken by the next node agent."""
        _logger.info("serving the jobs in %s", self._jobs.root)
        while not stop.is_set():
            try:
                self.turn()
            except OSError as error:
                # A job may do anything to its folder, also while we read it.
                _logger.warning("a job's folder could not be served: %s", error)
                stop.wait(_TICK_S)
            if not self.sender.ready:
                stop.wait(_TICK_S)

    def turn(self) -> None:
        folders = self._jobs.current()
        self.pulses.poll(self._relay.until_ms, folders=folders)
        self._inbox.poll(folders=folders)
        more = self.sender.send()
        if self.sender.ready:
            self._relay.poll(0 if more else _TICK_S)
        self._relay.pass_on(folders)


def _claim(root: Path) -> int:
    """Lock the folder, since two agents would each take a part of what a job writes."""
    try:
        descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise InputError(f"{root}: --serve needs a folder to read: {error.strerror}") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise SpoolBusy(f"{root}: another node agent serves this folder") from None
    return descriptor
