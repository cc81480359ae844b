"""The codes with which a job says what keeps it from being captured. They become label values."""

from typing import Literal

#: Why a source is not being captured just now. Empty while it is.
NotCaptured = Literal[
    "",
    "paused",  # By `kerneltide capture --pause`.
    "no_steps",  # It has stepped no optimizer, and captures are not timed.
    "other_profiler",  # The job's own profiler, Nsight Systems or rocprofv3 is running.
    "unsupported_torch",  # Its PyTorch lacks a name that captures need.
    "no_safe_point",  # A capture is due, but the job offers no place to start or stop one.
    "cut_short",  # The last three captures all were.
    "spool_full",
    "profiler_error",
]

#: What ended a capture early, so that it was discarded.
CutShort = Literal[
    "fork",
    "time_limit",  # Its steps did not come in time, as during an evaluation.
    "other_profiler",
    "graph_capture",
    "compilation",
    "paused",
    "exit",  # The job ended, or the thread that was being recorded.
    "error",
]
