"""HolisticTraceAnalysis on a folder with one trace: load, temporal and kernel breakdowns."""

import json
import logging
import sys

from hta.trace_analysis import TraceAnalysis

logging.disable(logging.WARNING)
analysis = TraceAnalysis({0: "trace.json.gz"}, sys.argv[1], include_last_profiler_step=True)
(times,) = analysis.get_temporal_breakdown(visualize=False).to_dict("records")
_, kernels = analysis.get_gpu_kernel_breakdown(visualize=False, include_memory_kernels=True)
named = kernels[kernels["name"] != "others"]
answer = {
    "total": times["kernel_time(us)"],
    "idle": times["idle_time(us)"],
    "largest_kernel": named["sum (us)"].max(),
}
print(json.dumps({name: float(value) for name, value in answer.items()}))
