"""The process that parses and publishes what the jobs on a node export."""

import contextlib
import threading
import time
from contextlib import closing
from pathlib import Path

from kerneltide.agent.graph_operators import GraphOperators
from kerneltide.agent.inbox import Inbox, empty_inbox
from kerneltide.agent.job.folder import BEAT, ENTRY, QUEUED, Folder, spool_root, write_whole
from kerneltide.agent.job.pauses import stored_pauses
from kerneltide.agent.launch import destination_of
from kerneltide.agent.pulses import Pulses
from kerneltide.agent.requests import RequestRelay
from kerneltide.agent.sender import Sender
from kerneltide.agent.spool import Spool, SpoolBusy
from kerneltide.events.vendors import VendorTable
from kerneltide.log.location import LogLocation

#: How long a shipper whose jobs have ended waits for the log to come back.
LINGER_S = 3600.0
_TICK_S = 0.25
#: After SIGTERM, which a scheduler sends to the jobs too, how long it waits to tell of their end.
_LAST_WORDS_S = 2.0
_DESTINATION = "destination"


def ship(
    location: LogLocation,
    folder: Folder,
    limit_bytes: int,
    vendors: VendorTable,
    graphs: GraphOperators,
    stop: threading.Event,
) -> None:
    """Run until the jobs have ended and all is delivered. The inbox has half of the limit."""
    with (
        Spool(folder, limit_bytes // 2) as spool,
        closing(location.open()) as log,
        closing(Sender(log, spool)) as sender,
        closing(RequestRelay(log, folder)) as relay,
        closing(Inbox(spool, vendors, graphs)) as inbox,
        closing(Pulses(spool)) as pulses,
    ):
        with contextlib.suppress(OSError):
            (folder.path / _DESTINATION).write_text(destination_of(location))
            folder.warning.unlink(missing_ok=True)
            if warning := location.warning():
                write_whole(folder.warning, warning.encode(errors="replace"))
        lock = folder.shipper_lock.stat()
        needed_s = time.monotonic()
        while not stop.is_set() and _still_ours(folder, lock.st_ino):
            # Asked first: an agent writes its last entry before it lets go.
            has_agents = folder.has_agents()
            pulses.poll(relay.until_ms)
            inbox.poll()
            more = sender.send()
            if has_agents or pulses.busy or inbox.busy:
                needed_s = time.monotonic()
            elif not spool.pending or time.monotonic() - needed_s > LINGER_S:
                return
            if sender.ready:
                relay.poll(0 if more else _TICK_S)
            else:
                relay.confirm_pauses()
                stop.wait(_TICK_S)
        deadline_s = time.monotonic() + _LAST_WORDS_S
        while pulses.busy and _still_ours(folder, lock.st_ino) and time.monotonic() < deadline_s:
            time.sleep(_TICK_S)
            pulses.poll(relay.until_ms)
            if sender.ready:
                sender.send()


def drain(
    location: LogLocation, root: str, limit_bytes: int, vendors: VendorTable, graphs: GraphOperators
) -> int:
    """Deliver what ended jobs left for this log, and return how many captures that was."""
    sent = 0
    with closing(location.open()) as log, closing(log.producer()) as producer:
        log.ensure_topics()
        for folder in _folders_for(destination_of(location), root):
            # A folder that is busy has a shipper, which delivers it.
            with contextlib.suppress(SpoolBusy), Spool(folder, limit_bytes) as spool:
                with closing(Pulses(spool)) as pulses:
                    # The second look tells the end of processes that the first one met.
                    for _ in range(2):
                        pulses.poll(stored_pauses(folder.path), hurry=True)
                while spool.pending or _has_traces(folder):
                    while spool.pending:
                        spool.send_some(producer)
                    empty_inbox(spool, vendors, graphs)
                folder.trouble.unlink(missing_ok=True)
                sent += spool.sent
    return sent


def _has_traces(folder: Folder) -> bool:
    return any(not path.name.endswith(BEAT + ENTRY) for path in folder.inbox.glob("*" + ENTRY))


def waiting_for_other_logs(location: LogLocation, root: str) -> list[Path]:
    """The folders that `drain` leaves alone although they hold something."""
    ours = {folder.path for folder in _folders_for(destination_of(location), root)}
    held = (spool_root(root).glob(f"jobs-*/*/*{ending}") for ending in (ENTRY, QUEUED))
    return sorted({path.parents[1] for paths in held for path in paths} - ours)


def _folders_for(destination: str, root: str) -> list[Folder]:
    marks = spool_root(root).glob(f"jobs-*/{_DESTINATION}")
    paths = {mark.parent for mark in marks if mark.read_text() == destination}
    paths.add(Folder.for_destination(root, destination).path)
    return [Folder(path) for path in sorted(paths) if path.is_dir()]


def _still_ours(folder: Folder, lock_inode: int) -> bool:
    """Someone may have deleted the folder, and an agent then starts another shipper."""
    try:
        return folder.shipper_lock.stat().st_ino == lock_inode
    except FileNotFoundError:
        return False
