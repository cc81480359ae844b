"""The fleet stage's metrics at the times of the events, as OpenMetrics for a backfill."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby, pairwise
from pathlib import Path

from kerneltide.analysis.backtest import end_ms, interleaved
from kerneltide.base.atomic import atomic_output
from kerneltide.base.errors import KerneltideError
from kerneltide.events.pulse import Pulse
from kerneltide.events.summary import Summary
from kerneltide.fleet.catalog import METRICS
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.metrics import scrape, series_name
from kerneltide.fleet.samples import Sample

#: Prometheus reads times as floats, so samples that are closer could fall on one millisecond.
_MIN_GAP_MS = 10


def write_openmetrics(
    path: Path,
    summaries: Iterable[Summary],
    config: FleetConfig,
    step_ms: int,
    pulses: Iterable[Pulse] = (),
) -> int:
    """Write what scraping every `step_ms` would have stored; return the number of samples."""
    timed = (s for s in summaries if s.capture.timed and s.t0_ns >= 0)
    ordered = sorted(timed, key=lambda s: (_end_ms(s), s.capture.source, s.index))
    messages = interleaved(ordered, pulses)
    try:
        with closing(_Samples()) as samples, atomic_output(path) as file:
            for before_ms, time_ms, found in _scrapes(messages, config, step_ms):
                samples.add(found, before_ms, time_ms)
            file.writelines(line.encode() for line in samples.lines())
            return samples.count
    except sqlite3.Error as error:
        raise KerneltideError(f"{path}: not written: in the temporary folder: {error}") from None


def _scrapes(
    messages: Iterable[Summary | Pulse], config: FleetConfig, step_ms: int
) -> Iterator[tuple[int, int, list[Sample]]]:
    """Yield a time when the scrape's new counters were 0, its own time, and what it finds.

    A scrape is at the end of the last message of its step, so totals are there as a capture ends.
    """
    fleet = Fleet(config)
    now_ms = -1

    def found() -> list[Sample]:
        # The series without a workload describe the process that is running.
        samples = chain.from_iterable(scrape([fleet], now_ms).values())
        return [sample for sample in samples if "workload" in METRICS[sample[0]].labels]

    groups = (list(group) for _, group in groupby(messages, lambda m: _end_ms(m) // step_ms))
    for group, following in pairwise(chain(groups, [[]])):
        last_ms = _end_ms(group[-1])
        while now_ms >= 0 and now_ms + step_ms * 3 // 2 < last_ms:
            now_ms += step_ms
            if not (samples := found()):
                break
            yield now_ms - step_ms, now_ms, samples
        for message in group:
            fleet.handle(message, _end_ms(message))
        if not following:
            fleet.finish()
        start_ms = min(map(_start_ns, group)) // 1_000_000
        before_ms = max(now_ms, min(start_ms, last_ms - _MIN_GAP_MS), 0)
        now_ms = max(last_ms, before_ms + _MIN_GAP_MS)
        yield before_ms, now_ms, found()


def _start_ns(message: Summary | Pulse) -> int:
    return message.ranks[0].start_ns if isinstance(message, Pulse) else message.t0_ns


def _end_ms(message: Summary | Pulse) -> int:
    return max(end_ms(message), 0)


class _Samples:
    """Samples arrive by time, and OpenMetrics wants them by series. They are sorted on disk."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE samples (family, series, time_ms, value)")
        self._families: dict[str, int] = {}
        self._series: dict[tuple[str, tuple[str, ...]], int] = {}
        self._names: list[str] = []
        self.count = 0

    def add(self, samples: list[Sample], before_ms: int, time_ms: int) -> None:
        rows = []
        for key, values, value in samples:
            family = self._families.setdefault(key, len(self._families))
            if (key, values) not in self._series:
                name, kind, _, _ = METRICS[key]
                self._series[key, values] = len(self._names)
                # A scrape drops empty labels, and backfilled series must join up with scraped ones.
                pairs = METRICS[key].labelled(values).items()
                self._names.append(
                    series_name(name, {label: text for label, text in pairs if text})
                )
                if kind != "gauge":
                    # Without this, `increase` would miss all that came before the first scrape.
                    rows.append((family, self._series[key, values], before_ms, "0.0"))
            rows.append((family, self._series[key, values], time_ms, repr(float(value))))
        self._db.executemany("INSERT INTO samples VALUES (?, ?, ?, ?)", rows)
        self.count += len(rows)

    def lines(self) -> Iterator[str]:
        metrics = [METRICS[key] for key in self._families]
        rows = self._db.execute("SELECT * FROM samples ORDER BY family, series, time_ms")
        for number, samples in groupby(rows, lambda row: row[0]):
            name, kind, _, text = metrics[number]
            # A typed histogram must be written by time, and this is written by series.
            name, typed = name.removesuffix("_total"), "unknown" if kind == "histogram" else kind
            yield f"# TYPE {name} {typed}\n# HELP {name} {text}\n"
            for _, series, time_ms, value in samples:
                yield f"{self._names[series]} {value} {time_ms // 1000}.{time_ms % 1000:03d}\n"
        yield "# EOF\n"

    def close(self) -> None:
        self._db.close()
