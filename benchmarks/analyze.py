"""`analyze` as a whole process: beside HolisticTraceAnalysis, on 1 GB, and on a 64-rank job.

python -m benchmarks.analyze [--traces ../shared/traces] [--runs 3] [peer] [large] [job]
"""

import argparse
import json
import math
import sys
from pathlib import Path

from benchmarks import traces
from benchmarks.measuring import (
    KERNELTIDE,
    Run,
    Verdicts,
    compile_sources,
    peer_python,
    run,
    spread,
)

# Its own list of dependencies brings in JupyterLab, which the analysis does not import.
HTA = (
    ["--no-deps", "holistictraceanalysis==0.5.0"],
    ["pandas<3", "plotly", "networkx", "pydot", "psutil", "pyyaml", "--no-warn-conflicts"],
)
# Its exact times, without the optional passes that its breakdowns do not need.
HTA_SETTINGS = {
    "HTA_DISABLE_NS_ROUNDING": "1",
    "HTA_DISABLE_CG_DEPTH": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def analyze(path: Path, *options: str) -> Run:
    return run([*KERNELTIDE, "analyze", path, "--format", "json", *options])


def pair(trace: Path) -> tuple[Run, Run]:
    """Run both, and stop unless they agree."""
    script = Path(__file__).with_name("hta_peer.py")
    ours, theirs = (
        analyze(trace),
        run([peer_python("hta", *HTA), "-P", script, trace.parent], HTA_SETTINGS),
    )
    (gpu,) = json.loads(ours.output)["gpus"]
    answer = {**gpu["timeline_us"], "largest_kernel": gpu["kernels"][0]["gpu_us"]}
    for name, value in json.loads(theirs.output.splitlines()[-1]).items():
        if not math.isclose(answer[name], value, rel_tol=1e-4):
            raise SystemExit(f"the answers differ: {name} is {answer[name]} us here, {value} there")
    return ours, theirs


def beside_the_peer(folder: Path, runs: int, verdicts: Verdicts) -> None:
    cpu_s = {}
    for times, target in ((1, 8), (10, 12)):
        trace = traces.repeated(folder / "kineto/h100-owlv2.json.gz", times)
        ours, theirs = zip(*(pair(trace) for _ in range(runs)), strict=True)
        print(f"h100-owlv2{f', {times} times over' if times > 1 else ''}; the answers agree")
        for name, side in (("kerneltide", ours), ("HolisticTraceAnalysis", theirs)):
            cpu, peak = [r.cpu_s for r in side], [r.peak_mb for r in side]
            print(f"  {name}: CPU {spread(cpu, ' s')}, peak {spread(peak, ' MB')}")
        both = list(zip(ours, theirs, strict=True))
        verdicts.at_least("less CPU time", [b.cpu_s / a.cpu_s for a, b in both], target)
        verdicts.at_most("of its peak memory", [a.peak_mb / b.peak_mb for a, b in both], 0.33)
        cpu_s[times] = [r.cpu_s for r in ours]
    verdicts.at_most(
        "growth of our time", [b / a for a, b in zip(*cpu_s.values(), strict=True)], 11
    )


def one_gigabyte(folder: Path, runs: int, verdicts: Verdicts) -> None:
    for name, times in (("h100-owlv2", 18), ("nccl", 100)):
        source = folder / f"kineto/{name}.json.gz"
        trace = traces.repeated(source, times)
        size_mb, large = (
            traces.uncompressed_bytes(trace) / 1e6,
            [analyze(trace) for _ in range(runs)],
        )
        once, (gpu,) = (
            json.loads(analyze(source).output)["gpus"][0],
            json.loads(large[0].output)["gpus"],
        )
        if gpu["linked"] != times * once["linked"]:
            raise SystemExit(
                f"{trace}: {gpu['linked']} events linked, not {times} x {once['linked']}"
            )
        cpu = spread([r.cpu_s for r in large], " s")
        print(f"{name}, {times} times over: {size_mb:,.0f} MB; CPU {cpu}")
        verdicts.at_most("peak memory over size", [r.peak_mb / size_mb for r in large], 0.4)


def job_folder(folder: Path, runs: int, verdicts: Verdicts) -> None:
    job = traces.as_job(folder / "kineto/nccl.json.gz", 64)
    both = [[analyze(job, "--processes", count) for count in "12"] for _ in range(runs)]
    if any(one.output != two.output for one, two in both):
        raise SystemExit("one process and two give different answers")
    alone = analyze(job / "rank0.json.gz")
    print(f"nccl as 64 ranks; one process takes {spread([one.wall_s for one, _ in both], ' s')}")
    verdicts.at_least("faster on two cores", [one.wall_s / two.wall_s for one, two in both], 1.7)
    ratios = [max(one.peak_mb, two.peak_mb) / alone.peak_mb for one, two in both]
    print(
        f"  peak memory of a process over one file's {alone.peak_mb:.0f} MB: {spread(ratios, 'x')}"
    )


PARTS = {"peer": beside_the_peer, "large": one_gigabyte, "job": job_folder}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--traces", type=Path, default=Path("../shared/traces"))
    parser.add_argument("--runs", type=int, default=3)
    options, verdicts = parser.parse_args(), Verdicts()
    compile_sources()
    for part in options.parts or PARTS:
        PARTS[part](options.traces, options.runs, verdicts)
    return verdicts.status


if __name__ == "__main__":
    sys.exit(main())
