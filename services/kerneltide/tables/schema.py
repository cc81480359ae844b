"""The tables and their columns. docs/tables.md lists the same, and a test holds it to that."""

from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa

_INT, _FLOAT, _FLAG, _TEXT = pa.int64(), pa.float64(), pa.bool_(), pa.string()
#: Text that many events share. A kernel's name can have 2,000 characters, and a stack more.
WORD = pa.dictionary(pa.int32(), pa.string())


class Field(NamedTuple):
    name: str
    type: Any
    help: str


#: In Parquet, these are in the names of the folders and not in the files.
PARTITION = (
    Field("workload", WORD, "The capture's workload."),
    Field("day", pa.date32(), "The day on which the capture began, in UTC."),
)
SOURCE = (
    Field("capture_id", WORD, "Joins any two tables."),
    Field("host", WORD, "The machine."),
    Field("rank", _INT, "The process's rank in its job."),
)
_SPAN = (
    Field("start_ns", _INT, "When it began, by its host's clock."),
    Field("dur_ns", _INT, "How long it took."),
)
_PLACE = (
    Field("annotation", WORD, "The innermost annotation around it."),
    Field("step", _INT, "The number of its step."),
    Field("step_start_ns", _INT, "`start_ns` of its step, which joins steps that have no number."),
    Field("module", WORD, "The class of the innermost module in its stack."),
    Field(
        "function", WORD, "The innermost function in its stack that is not PyTorch's or Python's."
    ),
    Field("stack", WORD, "Its frames, from the outermost, with `;` between them."),
    Field("correlation", _INT, "The id that a launch shares with its GPU events."),
)
_DEVICE = Field("device", _INT, "The GPU's number in its process; null for the host.")

TABLES: dict[str, tuple[Field, ...]] = {
    "gpu_events": (
        Field("name", WORD, "The kernel, copy or memset."),
        *_SPAN,
        _DEVICE,
        Field("stream", _INT, "Its stream."),
        Field("kind", WORD, "`kernel`, `memcpy` or `memset`."),
        Field("work", WORD, "`computation`, `comm` or `memcpy`, as the timeline counts it."),
        Field("linked", _FLAG, "Whether its launch is known."),
        Field("outcome", WORD, "`linked`, or the reason why not."),
        Field("launch", WORD, "The call that launched it."),
        Field("launch_start_ns", _INT, "When that call began."),
        Field("op", WORD, "The operator that it ran for."),
        Field("shapes", WORD, "That operator's input shapes, as JSON."),
        *_PLACE,
        Field("grid", WORD, "Grid and block, as `56x2x1/384x1x1`."),
        Field("size_bytes", _INT, "The size of a copy or memset."),
        Field("family", WORD, "Its operator's family, such as `gemm`, if that has a formula."),
        Field("dtype", WORD, "The type that the formula counts in."),
        Field("flops", _FLOAT, "Its part of the operator's FLOPs, by duration."),
        Field("bytes", _FLOAT, "Its part of the bytes that the operator reads and writes."),
        Field("roofline_ns", _INT, "The least time that the GPU allows; at most `dur_ns`."),
    ),
    "host_events": (
        Field("name", WORD, "The operator, annotation or call."),
        *_SPAN,
        Field("thread", WORD, "Its thread."),
        Field("kind", WORD, "`op`, `annotation`, `api` or `overhead`."),
        Field("op", WORD, "The innermost other operator around it."),
        Field("shapes", WORD, "An operator's own input shapes, as JSON."),
        *_PLACE,
    ),
    "steps": (
        Field("step", _INT, "Its number."),
        _DEVICE,
        Field("start_ns", _INT, "When it began on the host."),
        Field("host_dur_ns", _INT, "Its span on the host."),
        Field("gpu_span_ns", _INT, "From its first GPU event to the end of its last."),
        Field("computation_ns", _INT, "The part of the GPU span that is computation."),
        Field("exposed_comm_ns", _INT, "Communication that computation does not hide."),
        Field("exposed_memcpy_ns", _INT, "Copies that neither of those hides."),
        Field("idle_ns", _INT, "The rest of the GPU span."),
        Field("gpu_events", _INT, "GPU events that it launched."),
        Field("partial", _FLAG, "Whether it was recorded only in part. Reports leave those out."),
        Field("bucket", _TEXT, "Its load, such as `batch=32`, if its name gives one."),
        Field("phase", _TEXT, "`prefill`, `decode` or `mixed`, for a server's step."),
        Field("tokens", _INT, "The tokens that a server's step processed."),
    ),
    "collectives": (
        Field("name", WORD, "Such as `allreduce`, `alltoall` or `send`."),
        *_SPAN,
        _DEVICE,
        Field("step", _INT, "The number of the step that launched it."),
        Field("group_name", WORD, "Its process group."),
        Field("group_size", _INT, "The number of ranks in that group."),
        Field("members", WORD, "Those ranks, as the trace spells them."),
        Field("sequence", _INT, "Its number in the group, which is the same on every rank."),
        Field("peer", _INT, "The other end of a send or receive."),
        Field("size_bytes", _INT, "The larger of its input and its output."),
    ),
    "kernels": (
        Field("name", WORD, "The kernel, copy or memset."),
        _DEVICE,
        Field("work", WORD, "As in `gpu_events`."),
        Field("op", WORD, "The operator that it ran for."),
        Field("shapes", WORD, "That operator's input shapes, as JSON."),
        Field("calls", _INT, "The number of such GPU events in the capture."),
        Field("total_ns", _INT, "The sum of their durations."),
    ),
    "captures": (
        Field("start_ns", _INT, "The start of its first event."),
        Field("end_ns", _INT, "The end of its last."),
        Field("labels", pa.map_(_TEXT, _TEXT), "Its labels, as in `labels['team']`."),
        Field("pid", _INT, "The process."),
        Field("world_size", _INT, "The number of ranks in its job."),
        Field("round_id", _TEXT, "Shared by the captures that a job's ranks took together."),
        Field("format", _TEXT, "The profiler's format, such as `kineto`."),
        Field("simulated", _FLAG, "Whether the data is simulated."),
        Field("timed", _FLAG, "False if the profiler gave durations only, as TVM does."),
        Field("gpu_model", _TEXT, "The model of its first GPU."),
        Field("gpus", _INT, "The number of GPUs that have events."),
        Field("host_events", _INT, "Its rows in `host_events`."),
        Field("gpu_events", _INT, "Its rows in `gpu_events`."),
        Field("lost_events", _INT, "Events that were lost or dropped, and so have no row."),
        Field("computation_ns", _INT, "Time in computation, summed over its GPUs' timelines."),
        Field("exposed_comm_ns", _INT, "Communication that computation does not hide."),
        Field("exposed_memcpy_ns", _INT, "Copies that neither of those hides."),
        Field("idle_ns", _INT, "The rest of those timelines."),
        Field("utilization", _FLOAT, "FLOP/s utilisation, where 1 is the peak."),
    ),
    "findings": (
        Field("kind", _TEXT, "`advice`, or a kind of `analyze`'s findings, such as `idle`."),
        Field("text", _TEXT, "What `analyze` says."),
        Field("rule", _TEXT, "The rule that gave the advice."),
        Field("remedy", _TEXT, "The fix that it proposes."),
        Field("saved_ns", _INT, "The simulated gain of that fix."),
    ),
}


@cache
def schema_of(table: str, *, partitioned: bool = False) -> Any:
    fields = (*(() if partitioned else PARTITION), *SOURCE, *TABLES[table])
    return pa.schema([(field.name, field.type) for field in fields])
