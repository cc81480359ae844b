"""Whether real faults raise the right alert, how soon, and whether it names the true cause.

python -m benchmarks.incidents record DIR [NAME...]    # About ten minutes, mostly asleep.
python -m benchmarks.incidents check DIR
"""

import argparse
import re
from pathlib import Path

from benchmarks.incidents.cases import CASES, true_cause
from benchmarks.incidents.record import record
from kerneltide.analysis.backtest import end_ms, messages_of
from kerneltide.analysis.result import Options
from kerneltide.analysis.sources import Loader
from kerneltide.fleet.core import Fleet
from kerneltide.fleet.findings import Finding

FRAMEWORKS = Path.home() / ".cache/kerneltide/envs/frameworks/bin/python"


def first_critical(recording: Path) -> tuple[Finding, int] | None:
    """The first critical finding as it was when it became so, and that time."""
    fleet = Fleet(counting=False)
    for message in messages_of(Loader([recording], Options())):
        fleet.handle(message, end_ms(message))
        for workload in fleet.state.workloads.values():
            for finding in workload.detection.incidents.firing(fleet.state.now_ms):
                if finding.severity == "page":
                    return finding, fleet.state.now_ms * 10**6
    return None


def check(folder: Path, names: list[str], healthy_s: float) -> None:
    print("| Injected | Critical alert | After | First cause | Right |\n|---|---|--:|---|---|")
    for name in names:
        if not (recording := folder / f"{name}.avro").exists():
            continue
        case, cells, right = CASES[name], "none | |", not CASES[name].kind
        if found := first_critical(recording):
            finding, time_ns = found
            began = re.search(r"first step at (\d+)", (folder / f"{name}.log").read_text())
            after_s = (time_ns - int(began[1])) / 10**9 - healthy_s
            cause = finding.causes[0].name if finding.causes else finding.name
            cells = f"`{finding.kind}` | {after_s:.0f} s | {cause}"
            right = finding.kind == case.kind and cause == true_cause(name)
        print(f"| {case.title} | {cells} | {'yes' if right else 'NO'} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=("record", "check"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--python", type=Path, default=FRAMEWORKS, help="with the frameworks")
    parser.add_argument("--healthy", type=float, default=240, help="seconds before the fault")
    parser.add_argument("--faulty", type=float, default=200, help="seconds with it")
    options = parser.parse_args()
    names, folder = options.names or list(CASES), options.folder.resolve()
    if unknown := set(names) - CASES.keys():
        parser.error(f"there is no job {min(unknown)!r}")
    if options.what == "record":
        record(names, options.python, folder, options.healthy, options.faulty)
    check(folder, names, options.healthy)


if __name__ == "__main__":
    main()
