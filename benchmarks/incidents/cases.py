"""What is injected into each job of jobs.py and failing.py, and what its alert must say."""

import re
from pathlib import Path
from typing import NamedTuple

from kerneltide.fleet.findings import Finding

JOBS = Path(__file__).with_name("jobs.py")
FAILING = JOBS.with_name("failing.py")


class Case(NamedTuple):
    title: str
    #: The kind of the critical finding; empty where there must be none.
    kind: str = ""
    #: The first cause, up to its file and line.
    cause: str = ""
    #: The agent's options, where the job needs any.
    options: tuple[str, ...] = ()


CASES = {
    "augment": Case("A slower transform in the Dataset", "step", "augment"),
    "workers": Case(
        "A slower DataLoader worker", "step", "waiting for DataLoader workers in plain"
    ),
    "spread": Case("Four new functions under one", "step", "transform"),
    "library": Case("Time deep inside a library", "step", "query_node"),
    "hook": Case("A slower gradient hook", "step", "clip"),
    "late-rank": Case("One late rank of two, on gloo", "straggler", "augment"),
    "pause": Case("A pause of 3 s every 60 steps", "stall", "upload_metrics"),
    "gc": Case("Full collections every 20 steps", "stall", "garbage collection in tidy"),
    "checkpoint": Case("New checkpoints every 50 steps", "stall", "checkpointing in persist"),
    "hf-callback": Case("Trainer: a slower callback", "step", "Report.on_step_end"),
    "hf-collator": Case("Trainer: a slower collator", "step", "collate"),
    "hf-model": Case("Trainer: a new method in the model", "step", "Model.attend"),
    "lightning-callback": Case("Lightning: a callback", "step", "Average.on_train_batch_end"),
    "lightning-metric": Case("Lightning: a metric in every fourth step", "step", "Module.accuracy"),
    "healthy": Case("Nothing"),
    "epochs": Case("Epoch ends that restart a worker"),
    "checkpoints": Case("Checkpoints that the job always had"),
    "evaluation": Case("A first evaluation, of minutes"),
    "batch-size": Case("A batch half as large again"),
}

#: Only some kernels tell the signal to a process that is not the parent.
_KILLED = "rank 1 died of SIGKILL|rank 1 vanished"
#: The jobs of failing.py. Here `cause` is a pattern that the finding's text must hold, with `LINE`
#: for the file and line of the fault.
FAILURES = {
    "paused": Case("A hang while the agent is paused"),
    "leak": Case("A leak of 2 MB/s", "memory", "host memory .* grows by"),
    "hang": Case(
        "One rank of three hangs before a collective",
        "hang",
        r"wait in all-reduce \d+; rank 2 has not entered it, and is in `save_shard` \(LINE\)",
    ),
    "gil": Case("A rank holds the GIL", "hang", "rank 1 holds the GIL"),
    "stopped": Case("A rank gets SIGSTOP", "hang", "rank 1 is stopped"),
    "busy-loop": Case("A single process polls and logs in one function", "hang", "in `poll`"),
    "unnoticed": Case(
        "A rank gets SIGKILL, and the other waits",
        "crash",
        _KILLED,
    ),
    "killed": Case(
        "SIGKILL, which breaks the other's collective",
        "crash",
        _KILLED,
    ),
    "killed-torchrun": Case("SIGKILL under torchrun", "crash", "rank 1 died of SIGKILL"),
    "exception": Case(
        "An exception under torchrun",
        "crash",
        r"rank 1 raised ValueError in `parse_row` \(LINE\)\.",
    ),
    "segfault": Case("A segmentation fault under torchrun", "crash", "rank 1 died of SIGSEGV"),
    "cancelled": Case("SIGTERM to torchrun"),
    "ctrl-c": Case("Ctrl-C in one rank, which breaks the other's collective"),
    "saving": Case("One rank writes a first checkpoint for minutes"),
    "evaluating": Case("One rank evaluates for minutes, and hardly uses the CPU"),
    "compiling": Case("One rank compiles for minutes"),
    "idle-server": Case("A server without requests", options=("--duration", "1s")),
    "start-up": Case("One rank takes minutes to start"),
}


def names_the_cause(name: str, finding: Finding) -> bool:
    """Whether a finding says what was injected, with the function and line where it can."""
    case, program = (FAILURES[name], FAILING) if name in FAILURES else (CASES[name], JOBS)
    lines = enumerate(program.read_text().splitlines(), 1)
    number = next((number for number, line in lines if line.endswith(f"  # {name}")), 0)
    line = f"{program.name}:{number}"
    if name in FAILURES:
        return bool(re.search(case.cause.replace("LINE", line), finding.text, re.IGNORECASE))
    return bool(finding.causes) and finding.causes[0].name == f"{case.cause} ({line})"
