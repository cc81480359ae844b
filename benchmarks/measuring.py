"""What the benchmarks share: running whole processes, peers' environments, and the verdicts."""

import compileall
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerneltide" / "bench"
KERNELTIDE = [sys.executable, "-m", "kerneltide"]

# A child's peak memory starts at its parent's, so a bare interpreter stands in between.
_LAUNCHER = """
import json, os, sys, time
began = time.perf_counter()
_, status, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(json.dumps([used.ru_utime + used.ru_stime, time.perf_counter() - began, used.ru_maxrss]))
sys.exit(status and 1)
"""


@dataclass
class Run:
    output: str
    cpu_s: float
    wall_s: float
    #: Of the largest process, where there are several.
    peak_mb: float


def run(command: Sequence[object], env: dict[str, str] | None = None) -> Run:
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr[-2000:]}")
    output, _, usage = done.stdout.rstrip().rpartition("\n")
    cpu_s, wall_s, peak_kib = json.loads(usage)
    return Run(output, cpu_s, wall_s, peak_kib * 1024 / 1e6)


def compile_sources() -> None:
    """Give the checkout the bytecode that pip gives an installed package, such as a peer."""
    compileall.compile_dir(Path(__file__).parents[1] / "services", quiet=1)


def peer_python(name: str, *installs: Sequence[str]) -> Path:
    """Make a peer's own environment, once; each of `installs` is arguments for pip."""
    folder = CACHE / name
    python, stamp = folder / "bin/python", folder / "installed"
    if not stamp.exists() or stamp.read_text() != repr(installs):
        print(f"Installing {name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        for arguments in installs:
            subprocess.run([python, "-m", "pip", "-q", "install", *arguments], check=True)
        stamp.write_text(repr(installs))
    return python


def spread(values: Sequence[float], unit: str = "") -> str:
    """The median, with the lowest and highest."""
    low, middle, high = (
        f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        for value in (min(values), statistics.median(values), max(values))
    )
    return f"{middle}{unit}" + (f" ({low} to {high})" if len(values) > 1 else "")


class Verdicts:
    """Prints each figure beside its target, and remembers whether all were met."""

    def __init__(self) -> None:
        self.status = 0

    def at_least(self, what: str, values: Sequence[float], target: float, unit: str = "x") -> None:
        self._say(what, values, unit, f"at least {target:,}", statistics.median(values) >= target)

    def at_most(self, what: str, values: Sequence[float], target: float, unit: str = "x") -> None:
        self._say(what, values, unit, f"at most {target:,}", statistics.median(values) <= target)

    def _say(self, what: str, values: Sequence[float], unit: str, target: str, met: bool) -> None:
        verdict = "met" if met else "MISSED"
        print(f"  {what}: {spread(values, unit)}; target {target}{unit}: {verdict}", flush=True)
        self.status |= not met
