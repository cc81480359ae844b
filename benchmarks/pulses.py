"""What pulses cost a PyTorch job, at the default settings.

Two identical processes differ by more than the target, so each figure comes from one process.

Directly: the CPU time of the thread that samples and writes beats, as if the job stood still for
all of it, plus the callback that times each garbage collection.

End to end: turns of 0.25 s with that thread running and held, in random order. That difference is
close to the noise, so a third kind of turn samples 20 times as often, and a twentieth of what it
costs is given too. Both need an idle machine.

The job `compute` spends its time inside operators, without the GIL. The job `dispatch` has tiny
tensors and so mostly holds the GIL, as the host of a GPU does that cannot keep up.

    python -m benchmarks.pulses
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import KERNELTIDE, Verdicts, compile_sources
from benchmarks.overhead import interval, torch_python

JOB = Path(__file__).with_name("pulses_job.py")
FASTER = 20
TARGET_PERCENT = 0.2


def measure(python: str, kind: str, steady_s: float, turns_s: float, verdicts: Verdicts) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        agent = [*KERNELTIDE, "agent", "--min-interval", "1h", "--data", folder, "--spool", folder]
        job = [python, str(JOB), kind, *map(str, (steady_s, turns_s, FASTER))]
        done = subprocess.run([*agent, "--", *job], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"the job failed:\n{done.stderr}")
    seen = json.loads(done.stdout)
    rounds = seen["rounds"]
    print(f"{kind}: {seen['samples_per_s']:.1f} samples a second, {len(rounds)} rounds of turns")
    print(f"  the agent's thread: {seen['thread']:.3%}; collections: {seen['collections']:.4%}")
    usual_s = statistics.mean(one["off"] for one in rounds)
    shares = {
        title: interval([(one[mode] - one["off"]) / usual_s / times for one in rounds])
        for title, mode, times in (("end to end", "on", 1), ("from faster turns", "faster", FASTER))
    }
    for title, share in shares.items():
        print("  {}: {:+.3%} (95% interval {:+.3%} to {:+.3%})".format(title, *share))
    direct = seen["thread"] + seen["collections"]
    verdicts.at_most(f"{kind}, directly", [100 * direct], TARGET_PERCENT, "%")
    scaled = shares["from faster turns"][0]
    verdicts.at_most(f"{kind}, from faster turns", [100 * scaled], TARGET_PERCENT, "%")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torch-python", help="a Python with PyTorch; by default the tests' own")
    parser.add_argument("--job", choices=("compute", "dispatch"), help="by default both")
    parser.add_argument("--seconds", type=float, default=120, help="for each job")
    arguments = parser.parse_args()
    python, verdicts = arguments.torch_python or torch_python(), Verdicts()
    compile_sources()
    for kind in [arguments.job] if arguments.job else ["compute", "dispatch"]:
        measure(python, kind, arguments.seconds / 4, arguments.seconds / 2, verdicts)
    return verdicts.status


if __name__ == "__main__":
    sys.exit(main())
