"""Ships whatever a profiler drops in a folder."""

import logging
import os
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from kerneltide.agent.files import read_named
from kerneltide.agent.graph_operators import GraphOperators
from kerneltide.agent.job.folder import Folder, short_hash
from kerneltide.agent.job.pauses import DISABLE_VARIABLE, disabled, is_paused
from kerneltide.agent.job.settings import DEFAULT_SPOOL_BYTES
from kerneltide.agent.naming import SIDECAR, Identity, PathTemplate, identities
from kerneltide.agent.requests import RequestRelay
from kerneltide.agent.rounds import with_watched_round
from kerneltide.agent.sender import Sender
from kerneltide.agent.spool import Spool, lasting_folder, pack
from kerneltide.agent.watched_files import (
    Handled,
    Outcome,
    Stamp,
    State,
    key_of,
    list_files,
    modified_ns,
    path_of,
    same_run,
)
from kerneltide.base.errors import InputError, KerneltideError
from kerneltide.events.vendors import VendorTable
from kerneltide.linker.graphs.templates import records_graph_capture
from kerneltide.log.protocol import Log
from kerneltide.readers.bystanders import is_bystander
from kerneltide.readers.paths import covering_file

#: A file that looks cut short gets this many times `settle_s` to grow.
_PATIENCE = 30
_ROUND_OF_WORK_S = 5.0
_KERNEL_TABLE = "kernel_trace.csv"
#: What is read along with the kernel table.
_OTHER_TABLES = (
    "agent_info.csv",
    *(f"{table}_trace.csv" for table in ("memory_copy", "hip_api", "hsa_api", "marker_api")),
)
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WatchConfig:
    folder: Path
    identity: Identity = field(default_factory=Identity)
    template: PathTemplate | None = None
    vendors: VendorTable | None = None
    #: Holds the spool and the list of shipped files; by default under ~/.local/state.
    spool: str = ""
    spool_bytes: int = DEFAULT_SPOOL_BYTES
    #: Tells apart the watchers of one folder that publish to different logs.
    destination: str = ""
    #: A file is complete once it has not changed for this long.
    settle_s: float = 2.0
    #: Delete a file once all of it is in the spool.
    delete: bool = False
    graphs: GraphOperators | None = None


def state_folder(config: WatchConfig, log: Log) -> Folder:
    return lasting_folder(config.spool, "watch", config.folder, config.destination or log.name)


def watch(log: Log, config: WatchConfig, stop: threading.Event) -> None:
    with closing(Watcher(log, config)) as watcher:
        watcher.run(stop)


class Watcher:
    """While the spool is full, files wait where they are, so none is dropped for room.

    So do the files of a paused workload.
    """

    def __init__(self, log: Log, config: WatchConfig) -> None:
        if not config.folder.is_dir():
            raise InputError(f"{config.folder}: --watch needs a folder that exists")
        self._config = config
        self._graphs = config.graphs or GraphOperators()
        self.spool = Spool(state_folder(config, log), config.spool_bytes)
        self.sender = Sender(log, self.spool)
        self._control = RequestRelay(log, self.spool.folder)
        self.outcomes: Counter[str] = Counter()
        self._state_path = self.spool.folder.path / "files.json"
        self._state = State.read(self._state_path)
        self._adopt_template(config.template.text if config.template else "")
        #: When each file that is not yet handled was first seen as it is now.
        self._waiting: dict[str, tuple[Stamp, float]] = {}
        self._doubtful: set[str] = set()
        #: The workload of each file that waits because of a pause.
        self.paused: dict[str, str] = {}
        self._full = False
        self._listing_s = 0.0

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def run(self, stop: threading.Event) -> None:
        _logger.info("watching %s; state is in %s", self._config.folder, self.spool.folder.path)
        if disabled():
            _logger.warning("%s is set, so files wait where they are", DISABLE_VARIABLE)
        self.sender.send()
        while not stop.is_set():
            if self.sender.ready:
                self._control.poll(0.05)
            more = self.scan(time.monotonic())
            if not (self.sender.send() or more):
                # A large folder is listed less often, so that an idle watcher stays idle.
                stop.wait(max(min(self._config.settle_s / 2, 1.0), 20 * self._listing_s))

    def close(self) -> None:
        self._control.close()
        self.sender.close()
        self.spool.close()

    def scan(self, now_s: float) -> bool:
        """Spool the files that are complete. Return whether it broke off with more to do."""
        before_s = time.thread_time()
        stamps = dict(list_files(self._config.folder, skip=self.spool.folder.path))
        self._listing_s = time.thread_time() - before_s
        changed = self._forget_missing(stamps)
        began_s, more = time.monotonic(), False
        self._full = self._full and self.spool.pending > 0
        self.paused = {n: w for n, w in self.paused.items() if n in stamps and self._is_paused(w)}
        for name, stamp in stamps.items():
            if self._is_handled(name, stamp) or not self._is_settled(name, stamp, now_s):
                continue
            if name in self.paused or disabled():
                continue
            more = time.monotonic() - began_s > _ROUND_OF_WORK_S
            if not (more or self._full):
                changed |= self._take(name, stamp, now_s)
        if changed:
            self._state.write(self._state_path)
        return more

    def _is_paused(self, workload: str) -> bool:
        return is_paused(self._control.until_ms, workload)

    def _adopt_template(self, text: str) -> None:
        """Files that were set aside may have been right, and the template wrong."""
        if text != self._state.template:
            kept = {n: seen for n, seen in self._state.files.items() if seen.outcome != "set_aside"}
            self._state = State(files=kept, template=text)

    def _forget_missing(self, stamps: dict[str, Stamp]) -> bool:
        for name in self._waiting.keys() - stamps.keys():
            del self._waiting[name]
            self._doubtful.discard(name)
            if self._full:
                self.spool.count_drop(self._workload_of(name), "spool_full")
        # An empty folder may be a mount that is away, and its files must not be sent again.
        gone = self._state.files.keys() - stamps.keys() if stamps else ()
        for name in gone:
            del self._state.files[name]
            self._cause_path(name).unlink(missing_ok=True)
        return bool(gone)

    def _is_handled(self, name: str, stamp: Stamp) -> bool:
        known = self._state.files.get(name)
        if not known:
            return False
        # A shipped file is not sent again under the name that a later sidecar gives it.
        return known.stamp[:2] == stamp[:2] if known.outcome == "shipped" else known.stamp == stamp

    def _is_settled(self, name: str, stamp: Stamp, now_s: float) -> bool:
        if name not in self._waiting or self._waiting[name][0] != stamp:
            self._waiting[name] = stamp, now_s
            self._doubtful.discard(name)
        wait_s = self._config.settle_s * (_PATIENCE if name in self._doubtful else 1)
        return now_s - self._waiting[name][1] >= wait_s

    def _take(self, name: str, stamp: Stamp, now_s: float) -> bool:
        config, path = self._config, self._config.folder / path_of(name)
        if twin := self._twin(path):
            _logger.info("skipped %s: its run comes in with %s", path, twin.name)
            return self._done(name, stamp, "skipped")
        patient = now_s - self._waiting[name][1] < config.settle_s * _PATIENCE
        try:
            reading = read_named(path, config.identity, config.template, config.vendors)
            if patient and any(notice.code == "truncated" for notice in reading.notices):
                raise InputError("it may still be growing")
            named = [self._graphs.named(c, path, self._files) for c in reading.captures]
            packed = [pack(with_watched_round(path_of(name), c)) for c, _ in named]
        except Exception as failure:
            # Whatever one file does to a reader, a restart would only meet it again.
            unknown = InputError(f"{path}: could not be read: {failure!r}")
            error = failure if isinstance(failure, InputError) else unknown
            if is_bystander(path, error, ()):
                _logger.info("skipped %s", error)
                return self._done(name, stamp, "skipped")
            if patient:
                self._doubtful.add(name)
                return False
            return self._set_aside(name, stamp, error)
        # Only now, since a trace may name its workload itself.
        workloads = (capture.info.source.workload for capture in reading.captures)
        if paused := next(filter(self._is_paused, workloads), None):
            self.paused[name] = paused
        if paused or not self._spooled(packed):
            return False
        for notice in reading.notices:
            _logger.warning("%s: %s (%d)", path, notice.message, notice.count)
        for notice in (notice for _, own in named for notice in own):
            _logger.info("%s: %s (%d)", path, notice.message, notice.count)
        _logger.info("shipping %s", path)
        # A damaged file is kept, as the only copy of what could not be read. So is a trace of
        # graph capture, from which a restarted watcher learns the graphs again.
        needed = reading.notices or any(map(records_graph_capture, reading.captures))
        if config.delete and not needed and modified_ns(path) == stamp.modified_ns:
            _delete(path)
        return self._done(name, stamp, "shipped")

    def _files(self) -> list[Path]:
        found = list_files(self._config.folder, skip=self.spool.folder.path)
        return [self._config.folder / path_of(name) for name, _ in found]

    def _twin(self, path: Path) -> Path | None:
        """A profiler can write one run in several formats, and one after the other."""
        if lead := covering_file(path):
            return lead
        for table in same_run(path, _KERNEL_TABLE, "results.db"):
            known = self._state.files.get(key_of(table.relative_to(self._config.folder)))
            if known and (known.outcome, known.stamp[1]) == ("shipped", modified_ns(table)):
                return table
        return None

    def _spooled(self, packed: list[bytes]) -> bool:
        if self.spool.pending and not self.spool.fits(*packed):
            _logger.warning("the spool is full, so files wait in %s", self._config.folder)
            self._full = True
            return False
        try:
            for data in packed:
                self.spool.put(data, make_room=False)
        except KerneltideError as error:
            _logger.warning("files wait in %s: %s", self._config.folder, error)
            self._full = True
        return not self._full

    def _set_aside(self, name: str, stamp: Stamp, error: InputError) -> bool:
        _logger.warning("set aside %s", error)
        self.spool.count_drop(self._workload_of(name), "bad_file")
        self._done(name, stamp, "set_aside")
        try:
            self._cause_path(name).parent.mkdir(exist_ok=True)
            self._cause_path(name).write_text(f"{error}\n", errors="backslashreplace")
        except OSError as failure:
            _logger.warning("the cause was not saved: %s", failure)
        return True

    def _workload_of(self, name: str) -> str:
        config = self._config
        known = [config.identity]
        with suppress(InputError):
            known = identities(config.folder / path_of(name), config.identity, config.template)
        return next((each.workload for each in reversed(known) if each.workload), "default")

    def _done(self, name: str, stamp: Stamp, outcome: Outcome) -> bool:
        self._state.files[name] = Handled(stamp, outcome)
        self.outcomes[outcome] += 1
        del self._waiting[name]
        self._doubtful.discard(name)
        self._cause_path(name).unlink(missing_ok=True)
        return True

    def _cause_path(self, name: str) -> Path:
        short = os.fsdecode(os.fsencode(path_of(name).name)[:120])
        return self.spool.folder.path / "set-aside" / f"{short}.{short_hash(name)[:8]}.txt"


def _delete(path: Path) -> None:
    try:
        path.unlink()
        if _KERNEL_TABLE in path.name:
            for table in same_run(path, *_OTHER_TABLES):
                table.unlink()
        path.with_name(f"{path.name}.{SIDECAR}").unlink(missing_ok=True)
    except OSError as error:
        _logger.warning("%s: not deleted: %s", path, error.strerror)
