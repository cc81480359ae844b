"""Runs every benchmark, each as a process of its own, or the one that is named.

python -m benchmarks [NAME [ITS OPTIONS]]
"""

import subprocess
import sys

EVERYTHING = (
    ["analyze"],
    ["parsing"],
    ["linker_core"],
    ["simulator"],
    ["streaming"],
    ["shapes"],
    ["recovery"],
    ["clients"],
    ["tables"],
    ["fleet_scale"],
    ["fleet", "large"],
    ["fleet", "cores"],
    ["fleet", "soak"],
    ["overhead"],
    ["overhead", "--job", "device"],
    ["pulses"],
    ["incidents"],
    ["step_noise"],
    ["drift", "power"],
    ["drift", "quiet"],
    ["drift", "week"],
)


def main() -> int:
    missed = []
    for name, *options in [sys.argv[1:]] if sys.argv[1:] else EVERYTHING:
        title = " ".join([name, *options])
        print(f"\n== {title}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options]).returncode:
            missed.append(title)
    if missed:
        print(f"\nFailed, or missed a target: {', '.join(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
