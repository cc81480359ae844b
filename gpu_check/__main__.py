"""Tries the agent on real PyTorch jobs, and writes a report and a few small traces."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpu_check import harmless
from gpu_check.overhead import overhead
from gpu_check.runs import Outcome, Site, Stopped, run_reference
from gpu_check.slowdown import slow_kernel
from kerneltide.agent.doctor.checks import Check, check_job

#: Seconds from the start by which each part gives up, so that the whole ends inside 8 minutes.
#: Time that one part does not need is left to the next.
_DOCTOR_S, _HARMLESS_S, _SLOWDOWN_S, _OVERHEAD_S = 90, 235, 335, 420
_TRACES = (f"{name}.json.gz" for name in ("eager", "compiled", "server", "own-profiler"))
_RESULTS = ("report.md", "logs.txt", "slow-kernel.avro", *_TRACES)
_NO_GPU = "**This ran on a CPU. It shows that the check works, and says nothing about a GPU.**"
_HARMLESS = {
    "Eager training, and its kernel counts": harmless.eager,
    "Compiled training": harmless.compiled,
    "A server that captures and replays a graph": harmless.server,
    "The job's own profiler, right after ours": harmless.own_profiler,
}


def attempt(title: str, scenario: Callable[[Outcome], None]) -> Outcome:
    """Whatever happens to one scenario, the others run and the report is written."""
    out = Outcome(title)
    try:
        scenario(out)
    except Exception as error:
        out.faults.append(str(error) if isinstance(error, Stopped) else repr(error))
    print(f"{'FAILED' if out.faults else 'passed'}: {title}", file=sys.stderr, flush=True)
    return out


def run_scenarios(site: Site, began_s: float) -> list[Outcome]:
    shared, slowed, timed = (
        replace(site, deadline_s=began_s + end_s)
        for end_s in (_HARMLESS_S, _SLOWDOWN_S, _OVERHEAD_S)
    )
    measuring = {
        "A slowed kernel, through to its alert": partial(slow_kernel, slowed),
        "The overhead": partial(overhead, timed),
    }
    with ThreadPoolExecutor(1 + len(_HARMLESS) + len(measuring)) as pool:
        reference = pool.submit(run_reference, shared)
        together = {title: partial(run, shared, reference) for title, run in _HARMLESS.items()}
        # Those that measure time have the machine to themselves, except in the short form.
        if site.quick:
            together, measuring = together | measuring, {}
        try:
            outcomes = list(pool.map(attempt, together, together.values()))
        finally:
            # After Ctrl-C, this ends the jobs that the pool would otherwise wait for.
            for running in site.scratch.glob("*/running"):
                running.unlink(missing_ok=True)
    return outcomes + list(map(attempt, measuring, measuring.values()))


def report(site: Site, checks: list[Check], outcomes: list[Outcome], took_s: float) -> str:
    lines = ["# GPU check", "", *([] if site.on_gpu else [_NO_GPU, ""])]
    lines += [f"- {check.name} ({check.status}): {check.text}" for check in checks]
    for out in outcomes:
        lines += ["", f"## {out.title}: {'FAILED' if out.faults else 'passed'}", ""]
        lines += [f"- {text}" for text in (*out.figures, *(f"**{f}**" for f in out.faults))]
    passed = sum(not out.faults for out in outcomes)
    where = "a GPU" if site.on_gpu else "a CPU, not a GPU"
    summary = f"{passed} of {len(outcomes)} scenarios passed on {where}, in {took_s:.0f} s."
    return "\n".join([*lines, "", summary if outcomes else "No scenario could run.", ""])


def main() -> int:
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the Python that has PyTorch")
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), help="by default cuda, if there is one"
    )
    parser.add_argument("--quick", action="store_true", help="the short form that CI runs")
    parser.add_argument("--output", type=Path, default=Path("gpu-check-results"))
    given, began_s = parser.parse_args(), time.monotonic()
    given.output.mkdir(parents=True, exist_ok=True)
    for name in _RESULTS:
        (given.output / name).unlink(missing_ok=True)
    # With this, cuBLAS gives the same bits on every stream.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    checks = list(check_job([given.python], given.device or "", _DOCTOR_S))
    status = {check.name: check.status for check in checks}
    device = given.device or ("cuda" if status.get("devices") == "ok" else "cpu")
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        site = Site(given.python, device, given.quick, Path(scratch), given.output)
        # A failed trial capture stops nothing, since the scenarios may show more of its cause.
        outcomes = run_scenarios(site, began_s) if "devices" in status else []
        failed = "failed" in status.values() or any(out.faults for out in outcomes)
        if failed:
            _keep_logs(site)
    text = report(site, checks, outcomes, time.monotonic() - began_s)
    (given.output / "report.md").write_text(text, encoding="utf-8")
    print(f"{text}\nThe report and the traces are in {given.output}.")
    return int(failed)


def _keep_logs(site: Site) -> None:
    logs = sorted([*site.scratch.glob("*/*output"), *site.scratch.glob("*/*/shipper.log")])
    with (site.output / "logs.txt").open("wb") as file:
        for log in logs:
            name = str(log.relative_to(site.scratch)).encode()
            file.write(b"--- %s\n%s\n" % (name, log.read_bytes()[-20_000:]))


if __name__ == "__main__":
    sys.exit(main())
