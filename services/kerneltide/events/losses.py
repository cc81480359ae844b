"""Every way in which an event is left unlinked, changed or lost.

Warnings, metric labels and the manual all take their words from this registry.
"""

from typing import Literal, NamedTuple

import msgspec

LINKED = "linked"

Severity = Literal["info", "warning", "loss"]


class Reason(NamedTuple):
    """`info` is normal, `warning` deserves a look, and `loss` means that events are missing."""

    severity: Severity
    help: str


REASONS: dict[str, Reason] = {
    # GPU events that are kept, without a launch.
    "before_capture": Reason("info", "Launched before the capture began."),
    "no_launches": Reason("info", "The profiler recorded no runtime or driver calls."),
    "no_correlation": Reason("warning", "The GPU event has no correlation id."),
    "launch_not_found": Reason(
        "warning", "No call with this correlation id starts within the linker's time bounds."
    ),
    # Reading.
    "zero_timestamp": Reason("loss", "The event's timestamp is 0, so it was dropped."),
    "negative_duration": Reason("loss", "The event ends before it starts, so it was dropped."),
    "overflowed_duration": Reason("loss", "The event's duration overflowed, so it was dropped."),
    "invalid_time": Reason("loss", "The event has no usable time, so it was dropped."),
    "unreadable": Reason("loss", "A damaged stretch could not be repaired and was skipped."),
    "truncated": Reason("loss", "The file stops early; the whole events in it were kept."),
    "repaired": Reason("warning", "Damaged text was repaired; no event was lost."),
    "name_shortened": Reason("warning", "A name was over the length limit and was shortened."),
    "detail_left_out": Reason(
        "info", "A Python call or memory event is unusable or over a limit, so it was left out."
    ),
    "unsupported_device": Reason("warning", "Device work of an unknown kind was left out."),
    "merged_ranks": Reason(
        "warning",
        "The file mixes processes that cannot be told apart; give a file for each.",
    ),
    "skipped_file": Reason("info", "A file in the folder is not a trace."),
    "duplicate_capture": Reason("info", "The same capture was given again and counts once."),
    "several_jobs": Reason(
        "info", "The folders hold several jobs, so each is a workload named after its folder."
    ),
    "bad_file": Reason("loss", "A file could not be read."),
    "nothing_selected": Reason("warning", "No capture matches the selection."),
    # Records that the rest of their capture contradicts.
    "records_lost": Reason(
        "loss",
        "The profiler lost the GPU work of a launch, so idle time is overstated.",
    ),
    "stray_timestamp": Reason(
        "loss",
        "The other events contradict the event's timestamp, so it was dropped.",
    ),
    "wrong_end": Reason(
        "warning",
        "A kernel outlasted five later ones of its stream, so its end was estimated.",
    ),
    # Naming the operators of a graph launch from the trace of its capture.
    "graph_without_operators": Reason(
        "info",
        "Kernels of graph launches have no operator. To name them, give --graph-capture a trace "
        "of the job capturing its graphs.",
    ),
    "graph_attributed": Reason("info", "Kernels of a graph launch got their operators by name."),
    "graph_by_position": Reason(
        "info", "Kernels of a graph launch got their operators by number and order alone."
    ),
    "graph_not_attributed": Reason(
        "warning", "A graph launch matches no captured graph, so its kernels have no operator."
    ),
    # Delivery.
    "gap": Reason("loss", "Batches are missing from the middle of a capture."),
    "never_arrived": Reason(
        "loss", "The capture's end is missing: its agent or its recording stopped early."
    ),
    "late": Reason("warning", "A batch came after its side of the capture had been ended."),
    "over_limit": Reason("loss", "The capture has more events than the linker's limit."),
    "too_costly": Reason(
        "loss",
        "The capture was set aside, as its cost grows faster than its events: it has very many "
        "GPUs, windows, long events or waiting threads.",
    ),
    "set_aside": Reason(
        "loss", "The capture was set aside: a service died, and then a retry of it alone failed."
    ),
    "expired": Reason("loss", "The log's retention removed messages before they were read."),
    "undecodable": Reason("loss", "A message could not be decoded; see the dead-letter topic."),
    "spool_full": Reason("loss", "The agent's spool was full, so a capture was dropped."),
    "step_times_dropped": Reason(
        "warning", "The agent's spool was full, so a pulse with step times was dropped."
    ),
}


class Notice(msgspec.Struct, frozen=True):
    """A warning for the user. `code` is a key of `REASONS`."""

    path: str
    code: str
    count: int
    message: str


def notice(path: str, code: str, count: int = 1, detail: str = "") -> Notice:
    return Notice(path, code, count, f"{REASONS[code].help} {detail}".rstrip())
