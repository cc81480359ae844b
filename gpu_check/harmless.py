"""The scenarios in which the agent must capture a job without changing what it does."""

import gzip
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import numpy as np

from gpu_check.runs import Outcome, Seen, Site, Stopped, finished
from kerneltide.agent.doctor.trial import OFTEN, Trial
from kerneltide.demo.kineto import write_kineto
from kerneltide.events.capture import Capture
from kerneltide.events.raw import CpuKind, GpuKind


def eager(site: Site, reference: Future[Seen], out: Outcome) -> None:
    wanted = 4 if site.quick else 50
    with site.watched("eager", OFTEN) as trial:
        seen = _run(site, trial, lambda: len(trial.captures) >= wanted, f"{wanted} captures", out)
    _judge_training(site, trial, seen, reference.result()["eager"], out)
    write_kineto(trial.captures[0], site.output / "eager.json.gz")
    counts = [work_in(capture, site.on_gpu) for capture in trial.captures]
    judge_counts(counts, reference.result()["count"], _unit(site), "captures", out)


def compiled(site: Site, reference: Future[Seen], out: Outcome) -> None:
    # Only after the reference, so that both take the same kernels from Inductor's cache.
    expected, wanted = reference.result()["compiled"], 2 if site.quick else 5
    if "error" in expected:
        raise Stopped(f"The model does not compile even without the agent: {expected['error']}")
    with site.watched("compiled", OFTEN) as trial:
        seen = _run(site, trial, lambda: len(trial.captures) >= wanted, f"{wanted} captures", out)
    _judge_training(site, trial, seen, expected, out)
    write_kineto(trial.captures[0], site.output / "compiled.json.gz")
    graphs = f"Graphs compiled: {seen['graphs']} with the agent, {expected['graphs']} without."
    (out.figures if seen["graphs"] == expected["graphs"] > 0 else out.faults).append(graphs)


def own_profiler(site: Site, reference: Future[Seen], out: Outcome) -> None:
    wanted = 2 if site.quick else 10
    with site.watched("own_profiler", OFTEN) as trial:
        profiles = trial.folder / "profiles"
        profiles.touch()
        seen = _run(
            site, trial, lambda: profiles.stat().st_size >= wanted, f"{wanted} of its profiles", out
        )
    _judge_training(site, trial, seen, reference.result()["eager"], out)
    profile = (trial.folder / "own-profile.json").read_bytes()
    (site.output / "own-profiler.json.gz").write_bytes(gzip.compress(profile))
    judge_counts(seen["counts"], reference.result()["count"], _unit(site), "own profiles", out)


def server(site: Site, reference: Future[Seen], out: Outcome) -> None:
    wanted = 1 if site.quick else 5
    with site.watched("server", [*OFTEN, "--duration", "300ms"]) as trial:
        mark = trial.folder / "serving"

        def later() -> list[Capture]:
            since_ns = mark.read_text() if mark.exists() else ""
            return [c for c in trial.captures if since_ns and c.info.start_ns > int(since_ns)]

        seen = _run(
            site, trial, lambda: len(later()) >= wanted, f"{wanted} captures of its graph", out
        )
    _judge(site, trial, seen, reference.result()["server"], out)
    write_kineto(trial.captures[-1], site.output / "server.json.gz")
    out.require(seen["met_capture"], "No capture was running when the job needed one.")
    stopped = "was still on after" if seen["stuck"] else "stopped within"
    replaying = f"With no module called, the profiler {stopped} {seen['on_s']:.1f} s."
    (out.faults if seen["stuck"] else out.figures).append(replaying)
    if site.on_gpu:
        counts = [graph_kernels(capture) for capture in later()] or [0]
        out.figures.append(f"Kernels of graph launches in a capture: {min(counts)} or more.")
        out.require(min(counts), "A capture lacks the kernels of the graph.")
    else:
        out.figures.append("Calls of functions stood in for the graph.")


def work_in(capture: Capture, on_gpu: bool) -> int:
    """Count the kernels that were launched during a capture, or on a CPU its operators."""
    cpu, gpu = capture.cpu, capture.gpu
    if on_gpu:
        launched = np.isin(gpu.correlation, cpu.correlation[cpu.correlation != 0])
        return int(np.count_nonzero(launched & (gpu.kind == GpuKind.KERNEL)))
    return sum(name.startswith("aten::") for name in cpu.text(cpu.name[cpu.kind == CpuKind.OP]))


def graph_kernels(capture: Capture) -> int:
    cpu, gpu = capture.cpu, capture.gpu
    launches = cpu.correlation[["GraphLaunch" in name for name in cpu.text(cpu.name)]]
    return int(np.count_nonzero(np.isin(gpu.correlation, launches) & (gpu.kind == GpuKind.KERNEL)))


def judge_counts(counts: Sequence[int], expected: int, unit: str, where: str, out: Outcome) -> None:
    found = ", ".join(f"{count} in {times}" for count, times in Counter(counts).most_common())
    text = f"{unit} in three steps: {found} of {len(counts)} {where}; {expected} without the agent."
    (out.figures if expected and set(counts) == {expected} else out.faults).append(text)


def _run(site: Site, trial: Trial, done: Callable[[], object], what: str, out: Outcome) -> Seen:
    """Where time runs out, the captures that did come are still worth judging."""
    try:
        site.wait(trial, done, what)
    except Stopped as stopped:
        if not trial.captures:
            raise
        out.faults.append(str(stopped))
    return finished(trial)


def _unit(site: Site) -> str:
    return "Kernels" if site.on_gpu else "Operators"


def _judge_training(site: Site, trial: Trial, seen: Seen, expected: Seen, out: Outcome) -> None:
    _judge(site, trial, seen, expected, out)
    counted = sum(len(info.step_times.wall_ns) for info in trial.reports if info.step_times)
    steps = f"Steps: {seen['steps']:,} taken, {counted:,} timed."
    # The agent starts at the end of the first step, and so may not time that one.
    (out.figures if 0 <= seen["steps"] - counted <= 1 else out.faults).append(steps)


def _judge(site: Site, trial: Trial, seen: Seen, expected: Seen, out: Outcome) -> None:
    cut = sum((Counter(info.cut_short) for info in trial.reports), Counter())
    causes = "".join(f", {count} cut short ({cause})" for cause, count in cut.items())
    out.figures.append(f"Captures: {len(trial.captures)} delivered{causes}.")
    if seen["results"] == expected["results"]:
        out.figures.append("Results are the same to the bit.")
    else:
        out.faults.append("Results differ from those without the agent.")
    out.require(trial.captures, "No capture was delivered.")
    if site.on_gpu:
        empty = sum(not work_in(capture, on_gpu=True) for capture in trial.captures)
        out.require(not empty, f"Captures without a kernel: {empty}.")
        named = all(d.model and d.uuid for c in trial.captures for d in c.info.devices)
        out.require(named, "A capture does not name its GPU's model and UUID.")
