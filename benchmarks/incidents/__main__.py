"""Whether real faults raise the right alert, how soon, and whether it names the true cause.

python -m benchmarks.incidents [NAME...]            # 25 minutes, mostly asleep.
python -m benchmarks.incidents --keep DIR           # Keeps the recordings, and uses those there.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.incidents.cases import CASES, FAILURES, names_the_cause
from benchmarks.incidents.record import record
from benchmarks.incidents.replaying import alerts_of, onset_ms
from benchmarks.measuring import CACHE, Verdicts
from kerneltide.fleet.alert_text import summary
from kerneltide.fleet.config import FleetConfig

FRAMEWORKS = CACHE.parent / "envs/frameworks/bin/python"
HEALTHY_S, FAULTY_S = 240, 200
#: By kind, how soon after the fault its alert must come.
WITHIN_S = {"step": 180, "stall": 180, "straggler": 180, "hang": 120, "crash": 60, "memory": 300}


def check(folder: Path, names: list[str]) -> int:
    verdicts, delays_s, named, needless = Verdicts(), defaultdict(list), [], 0
    print("| Injected | Alert | After | Names the cause | Text |\n|---|---|--:|---|---|")
    for name in names:
        case = (CASES | FAILURES)[name]
        began_ms = onset_ms(folder / f"{name}.log", HEALTHY_S)
        # A leak is a notice for as long as the memory will last for hours.
        alerts = [
            alert
            for alert in alerts_of(folder / f"{name}.avro", FleetConfig())
            if alert.finding.severity == "page" or alert.finding.kind == case.kind == "memory"
        ]
        first = next((alert for alert in alerts if alert.finding.kind == case.kind), None)
        for finding, time_ms in alerts:
            is_wanted = first is not None and finding.incident == first.finding.incident
            needless += not is_wanted
            right = "yes" if is_wanted and names_the_cause(name, finding) else "NO"
            cells = f"`{finding.kind}` | {(time_ms - began_ms) / 1000:.0f} s | {right}"
            print(f"| {case.title} | {cells} | {summary([finding])} |", flush=True)
        if not alerts:
            print(f"| {case.title} | none | | {'NO' * bool(case.kind)} | |", flush=True)
        if case.kind:
            delays_s[case.kind].append((first.time_ms - began_ms) / 1000 if first else float("inf"))
            named.append(first is not None and names_the_cause(name, first.finding))
    for kind, seconds in delays_s.items():
        verdicts.at_most(f"slowest `{kind}` alert", [max(seconds)], WITHIN_S[kind], " s")
    if named:
        verdicts.at_least("true cause first", [100 * sum(named) / len(named)], 90, "%")
    verdicts.at_most("needless critical alerts", [needless], 0, "")
    return verdicts.status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES | FAILURES))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="the folder for the recordings")
    parser.add_argument("--python", type=Path, default=FRAMEWORKS, help="with the frameworks")
    options = parser.parse_args()
    names = options.names or [*CASES, *FAILURES]
    if unknown := set(names) - {*CASES, *FAILURES}:
        parser.error(f"there is no job {min(unknown)!r}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch).resolve()
        # All of them at once would keep two cores too busy to hold their pace.
        for group in (CASES, FAILURES):
            if new := [n for n in names if n in group and not (folder / f"{n}.avro").exists()]:
                record(new, options.python, folder, HEALTHY_S, FAULTY_S)
        return check(folder, names)


if __name__ == "__main__":
    sys.exit(main())
