"""The checks. Each says what it found and, where that is wrong, what to do."""

import platform
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from kerneltide.agent.control import read_pauses
from kerneltide.agent.doctor.trial import OFTEN, Trial
from kerneltide.agent.job.folder import ENTRY, QUEUED, Folder, spool_root
from kerneltide.agent.job.pauses import FLEET, disabled, is_paused
from kerneltide.agent.launch import device_types
from kerneltide.base.errors import InputError, KerneltideError
from kerneltide.base.wording import counted
from kerneltide.events.capture import Capture
from kerneltide.log.checks import check_partition_counts
from kerneltide.log.location import LogLocation
from kerneltide.log.topics import TOPICS

Status = Literal["ok", "warning", "failed"]
_TRIAL_JOB = Path(__file__).with_name("trial_job.py")
#: Waiting does not mend these reasons for taking no captures.
_LASTING = ("other_profiler", "unsupported_torch", "profiler_error")


class Check(msgspec.Struct, frozen=True):
    name: str
    status: Status
    text: str


class Facts(msgspec.Struct, frozen=True):
    """What the trial job found out before it ended."""

    python: str = ""
    path: str = ""
    #: Whether the agent got into that Python.
    agent: bool = False
    torch: str = ""
    built_for: dict[str, str] = {}
    gpus: list[str] = []
    device: str = ""


def check_node(
    python: Sequence[str],
    location: LogLocation,
    *,
    device: str,
    spool: str,
    spool_bytes: int,
    timeout_s: float,
) -> Iterator[Check]:
    """`python` is the command that starts the job's Python; if empty, one is looked for."""
    device_types(device)  # Refuses an unknown one.
    version = next((found.version for found in distributions(name="kerneltide")), "(a checkout)")
    yield Check("kerneltide", "ok", f"{version} on Python {platform.python_version()}")
    if disabled():
        yield Check("switch", "warning", "KERNELTIDE_DISABLE is set, so jobs run without the agent")
    yield from check_job(python, device, timeout_s)
    yield check_spool(spool, spool_bytes)
    yield from check_log(location)


def check_job(python: Sequence[str], device: str, timeout_s: float) -> Iterator[Check]:
    default = sys.executable if find_spec("torch") else shutil.which("python3") or sys.executable
    command = [*(python or [default]), str(_TRIAL_JOB), device]
    with (
        tempfile.TemporaryDirectory(prefix="kerneltide-", ignore_cleanup_errors=True) as folder,
        Trial(command, Path(folder), [*OFTEN, "--device", device]) as trial,
    ):
        deadline_s = time.monotonic() + timeout_s
        in_time = trial.wait_for(
            lambda: trial.captures or trial.not_captured in _LASTING, deadline_s
        )
        timed_out = not in_time and time.monotonic() > deadline_s
        # A job that is still importing PyTorch would keep us waiting for its end.
        status = 0 if timed_out else trial.finish()
        written = trial.folder / "facts.json"
        facts = msgspec.json.decode(written.read_bytes() if written.exists() else "{}", type=Facts)
        trouble = f"nothing came in {timeout_s:g} s (--timeout). " * timed_out + trial.trouble()
        captures = trial.captures
    if not facts.python:
        yield Check("python", "failed", f"{command[0]} did not run a Python program. {trouble}")
        return
    yield Check("python", "ok", f"{facts.python} at {facts.path}")
    if not facts.torch:
        # A node that only ships trace files needs none.
        advice = "Name the job's Python: kerneltide doctor -- /path/to/python"
        yield Check("pytorch", "failed" if python else "warning", f"{trouble}. {advice}")
        return
    builds = "".join(f", {name.upper()} {version}" for name, version in facts.built_for.items())
    yield Check("pytorch", "ok", facts.torch + builds)
    yield _devices(facts)
    if not facts.agent:
        advice = "It must heed PYTHONPATH, which rules out -I, -E and -S, and see our files."
        yield Check("capture", "failed", f"the agent did not get into this Python. {advice}")
    elif status:
        yield Check("capture", "failed", f"the trial job ended with status {status}: {trouble}")
    elif not captures:
        yield Check("capture", "failed", f"no capture arrived: {trouble}")
    else:
        yield judge_capture(captures[0], facts.device)


def _devices(facts: Facts) -> Check:
    if facts.gpus:
        models = Counter(facts.gpus).items()
        return Check("devices", "ok", ", ".join(f"{count} x {model}" for model, count in models))
    cause = "check the driver, and which devices are visible"
    cause = cause if facts.built_for else "it was built for none"
    return Check("devices", "warning", f"PyTorch sees no GPU: {cause}")


def judge_capture(capture: Capture, device: str) -> Check:
    info = capture.info
    found = f"{info.cpu_events:,} host events and {info.gpu_events:,} GPU events on {device}"
    if device.partition(":")[0] in ("cpu", "mps"):
        return Check("capture", "ok", found)
    if not info.gpu_events:
        advice = "The profiler cannot trace this GPU: CUPTI may be missing, or held by another tool"
        return Check("capture", "failed", f"{found}. {advice}")
    launches = capture.cpu.correlation[capture.cpu.correlation != 0]
    if not np.isin(capture.gpu.correlation, launches).any():
        return Check("capture", "warning", f"{found}, but not the calls that launched them")
    return Check("capture", "ok", found)


def check_spool(given: str, limit_bytes: int) -> Check:
    try:
        root = spool_root(given)
        free_bytes = _room_bytes(root)
        problems = [text for path in sorted(root.glob("jobs-*")) if (text := _stuck(Folder(path)))]
    except (InputError, OSError) as error:
        return Check("spool", "failed", str(error))
    if free_bytes < limit_bytes:
        problems.append("That is less than --spool-limit.")
    text = " ".join([f"{root} has {free_bytes / 2**30:.1f} GiB free.", *problems])
    return Check("spool", "warning" if problems else "ok", text)


def _room_bytes(folder: Path) -> int:
    """An agent makes what is missing of a path, so the part that exists must take a file."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
            file.write(b"trial")
    except OSError as error:
        raise InputError(f"{folder}: cannot write here: {error.strerror}") from None
    return shutil.disk_usage(existing).free


def _stuck(folder: Folder) -> str:
    waiting = len([*folder.inbox.glob("*" + ENTRY), *folder.queue.glob("*" + QUEUED)])
    held = f"{folder.path.name} holds {counted(waiting, 'undelivered file')}"
    if waiting and not folder.has_shipper():
        return f"{held}: run `kerneltide agent --drain`."
    if waiting and folder.trouble.exists():
        return f"{held}: {folder.trouble.read_text(errors='replace')}"
    return ""


def check_log(location: LogLocation) -> Iterator[Check]:
    """Only reads, so that a mistyped prefix leaves no topics behind."""
    try:
        if not location.kafka:
            _room_bytes(location.directory)
        with closing(location.open()) as log:
            counts = {topic: log.partitions(topic) for topic in TOPICS}
            check_partition_counts(location.prefix, counts)
            until_ms = read_pauses(log) if counts["control"] else {}
    except (InputError, KerneltideError, OSError) as error:
        yield Check("log", "failed", str(error))
        return
    if warning := location.warning():
        yield Check("log", "warning", warning)
    elif not all(counts.values()):
        advice = "If the services are running, check --kafka and --prefix"
        yield Check("log", "warning", f"{log.name} does not have its topics yet. {advice}")
    else:
        yield Check("log", "ok", f"{log.name} has {counted(counts['cpu'], 'partition')}")
    if paused := [name for name in sorted(until_ms) if is_paused(until_ms, name)]:
        who = "the whole fleet" if FLEET in paused else ", ".join(paused[:10])
        yield Check("pauses", "warning", f"captures are paused for {who}")
