"""The job waits for its next batch."""

import re
from functools import partial

import numpy as np

from kerneltide.base.durations import format_duration
from kerneltide.base.wording import counted
from kerneltide.columns.scans import among_rows, where
from kerneltide.measure.advice.cases import host_cases
from kerneltide.measure.advice.facts import Facts
from kerneltide.measure.advice.rule import Fix, Found, Rule

#: What PyTorch, Lightning, TensorFlow and DALI call it, and the usual names of a job's own ranges.
LOADER = re.compile(
    r"(?i)data[ _-]?load|(next|get|fetch|load)[ _-]batch|IteratorGetNext|DALI\w*Iterator|DataPipe"
)
#: A range that launches more of the computation than this is a loop over batches, not a loader.
_MOST_COMPUTATION = 0.1


def find(facts: Facts) -> Fix | None:
    if not len(rows := facts.spans(LOADER)):
        return None
    host, gpu = facts.host, facts.gpu
    kernels = where(facts.computes & (gpu.launch >= 0))
    span = facts.enclosing(rows, gpu.launch[kernels])
    for name in set(host.name[span[span >= 0]].tolist()):
        inside_ns = gpu.dur_ns[kernels[(span >= 0) & (host.name[span] == name)]].sum()
        if inside_ns > _MOST_COMPUTATION * gpu.dur_ns[kernels].sum():
            rows = rows[host.name[rows] != name]
    # A thread that only fetches batches does so ahead of time, and holds nobody up.
    working = host.thread[gpu.launch[kernels]] if len(kernels) else np.array([facts.busiest_thread])
    rows = rows[among_rows(host.thread[rows], working, len(host.strings))]
    own = rows[rows >= facts.window.own_rows.start]
    return Fix(partial(host_cases, facts, own, within=True), skipped=rows) if len(rows) else None


def words(found: Found) -> tuple[str, str]:
    each, name = format_duration(found.time_ns / max(found.count, 1)), found.subjects[0]
    calls = f"{each} on average, over {counted(found.count, 'call')}"
    if "SingleProcess" in name:
        return (
            f"The DataLoader has no workers, so the job itself prepares each batch: {calls}.",
            "Give the DataLoader enough num_workers to prepare batches while the model runs.",
        )
    if "MultiProcessing" in name:
        return (
            f"The DataLoader's workers do not keep up: getting a batch takes {calls}.",
            "Raise num_workers and prefetch_factor, set persistent_workers=True, or make a sample"
            " cheaper to read and decode.",
        )
    return (
        f"Getting a batch in {found.named(1)} takes {calls}.",
        "Prepare the next batches in other threads or processes while the model runs.",
    )


INPUT_PIPELINE = Rule("input_pipeline", "Input pipeline stalls", find, words, host_only=True)
