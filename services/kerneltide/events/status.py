"""Why a source takes no captures, and why a capture was cut short.

Metric labels, the page and the manual all take their words from here.
"""

#: Stands for a reason that a later version of the agent gives, so that labels stay bounded.
OTHER = "other"

NOT_CAPTURED = {
    "paused": "Captures are paused. Someone ran kerneltide capture --pause.",
    "no_steps": "The job steps no optimizer. If it is a server, give the agent --duration.",
    "other_profiler": "Another profiler is running: the job's own, Nsight Systems or rocprofv3.",
    "unsupported_torch": "This PyTorch lacks something that captures need; the job's log names it.",
    "no_safe_point": "The job offers no place where a capture can safely start and stop.",
    "cut_short": "The last three captures were all cut short.",
    "spool_full": "The agent's spool is full.",
    "profiler_error": "PyTorch's profiler failed; the job's log has the error.",
    OTHER: "The agent gave a reason that this version does not know.",
}

CUT_SHORT = {
    "fork": "The job forked, as a DataLoader does in each epoch.",
    "time_limit": "The job's steps stopped coming, as during an evaluation.",
    "other_profiler": "The job started its own profiler.",
    "graph_capture": "The job began to capture a CUDA graph.",
    "compilation": "The job began to compile.",
    "paused": "Captures were paused.",
    "exit": "The job ended, or the thread that was being recorded.",
    "error": "The profiler failed.",
    OTHER: "The agent gave a cause that this version does not know.",
}


def known(code: str, registry: dict[str, str]) -> str:
    return code if code in registry else OTHER
