"""Turns sources into rows that wait on disk, in a file for each capture.

Windows of different captures interleave, several processes may read at once, and the loader may
read a source twice. So each window's rows are put aside as they are made, and only the captures
that the loader keeps are read back. Memory holds one window's rows, and each capture's info.
"""

import pickle
import uuid
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa

from kerneltide.agent.rounds import job_of
from kerneltide.analysis.pipeline import loss_notices
from kerneltide.analysis.result import CaptureResult
from kerneltide.analysis.sources import Loader
from kerneltide.events.capture import CaptureInfo
from kerneltide.events.losses import Notice
from kerneltide.events.summary import Summary
from kerneltide.events.window import Window
from kerneltide.ranks.rounds import group_rounds
from kerneltide.ranks.stragglers import find_stragglers
from kerneltide.reports.sections.late_ranks import straggler_texts
from kerneltide.simulator.summary import summarize
from kerneltide.tables import events
from kerneltide.tables.arrays import Arrow, table_of_rows
from kerneltide.tables.totals import capture_tables
from kerneltide.wire import codec

_PACKED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_DAY_NS = 86_400 * 10**9


def day_of(info: CaptureInfo) -> date:
    return date(1970, 1, 1) + timedelta(info.start_ns // _DAY_NS)


class Staging:
    def __init__(self, folder: Path, is_wanted: Callable[[CaptureInfo], bool] = bool) -> None:
        self._folder, self._is_wanted = folder, is_wanted
        #: Captures that `is_wanted` turned down.
        self.passed_over = 0

    def read(self, loader: Loader) -> list[CaptureResult]:
        """Return the captures that have rows, in order of workload, time and rank."""
        loader.tell_jobs_apart()
        found = loader.captures(self._add)
        self.passed_over = sum(bool(c.info.events) and not c.rows_file for c in found)
        kept = sorted((c for c in found if self._ending(c).exists()), key=_order)
        for capture in kept:
            loader.notices += self._ended(capture)[0]
        self._add_stragglers(kept)
        return kept

    def rows(self, capture: CaptureResult) -> Iterator[tuple[str, Arrow]]:
        """Yield pieces of its tables, each with the table's name, and free their disk space."""
        path = self._folder / capture.rows_file
        with path.open("rb") as file:
            while file.peek(1):
                name, data = pickle.load(file)
                yield name, pa.ipc.open_stream(data).read_all()
        path.unlink()

    def lost_its_end(self, capture: CaptureResult) -> bool:
        return any(loss.code == "never_arrived" for loss in self._ended(capture)[0])

    def _add(self, capture: CaptureResult, window: Window) -> None:
        if not (capture.rows_file or (capture.info.events and self._is_wanted(capture.info))):
            return
        capture.rows_file = capture.rows_file or uuid.uuid4().hex
        capture.summaries.append(summary := summarize(window))
        tables = {
            "gpu_events": events.gpu_events(window),
            "host_events": events.host_events(window),
            "collectives": events.collectives(window, summary.collectives),
        }
        self._append(capture, tables | (capture_tables(capture) if window.last else {}))
        if window.last:
            meets = any(len(summary.collectives) for summary in capture.summaries)
            held = [codec.encode(summary) for summary in capture.summaries if meets]
            self._ending(capture).write_bytes(pickle.dumps((loss_notices(capture), held)))
            capture.summaries = []

    def _append(self, capture: CaptureResult, tables: dict[str, Arrow]) -> None:
        with (self._folder / capture.rows_file).open("ab") as file:
            for name, table in tables.items():
                if len(table):
                    sink = pa.BufferOutputStream()
                    with pa.ipc.new_stream(sink, table.schema, options=_PACKED) as stream:
                        stream.write_table(table)
                    pickle.dump((name, sink.getvalue()), file)

    def _ending(self, capture: CaptureResult) -> Path:
        """It exists once the capture's last window has come."""
        return self._folder / f"{capture.rows_file}.end"

    def _ended(self, capture: CaptureResult) -> tuple[list[Notice], list[bytes]]:
        """What the linker lost, and the summaries of a capture that has collectives."""
        ended: tuple[list[Notice], list[bytes]] = pickle.loads(self._ending(capture).read_bytes())
        return ended

    def _add_stragglers(self, captures: list[CaptureResult]) -> None:
        """This finding needs a whole round. It goes to the capture of the first late rank."""
        infos, jobs = [c.info for c in captures], [job_of(c.path) for c in captures]
        for indices in group_rounds(infos, jobs):
            ranks = {infos[at].source.rank: captures[at] for at in indices}
            held = (codec.decode(data) for c in ranks.values() for data in self._ended(c)[1])
            if summaries := [summary for summary in held if isinstance(summary, Summary)]:
                one = find_stragglers(summaries)
                for text in straggler_texts([one]):
                    late = ranks[one.culprit.rank if one.culprit else one.late_together[0]]
                    row = {"kind": "straggler", "text": text}
                    self._append(late, {"findings": table_of_rows("findings", late.info, [row])})


def _order(capture: CaptureResult) -> tuple[str, int, int, str]:
    info = capture.info
    return info.source.workload, info.start_ns, info.source.rank, info.id
