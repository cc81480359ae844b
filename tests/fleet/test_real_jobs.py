"""The pulses of real PyTorch jobs with faults, as `python -m benchmarks.incidents` records them.

Each job had steps of 0.1 s and default options, and was healthy for four minutes.
"""

import gzip
import re
import shlex
from pathlib import Path

import pytest

from benchmarks.incidents.__main__ import HEALTHY_S, WITHIN_S
from benchmarks.incidents.replaying import alerts_of
from kerneltide.analysis.result import Options
from kerneltide.analysis.sources import Loader
from kerneltide.fleet.config import FleetConfig

FOLDER = Path(__file__).with_name("real_jobs")
FAULTS = {
    "hf-callback": ("step", r"1\.\d\d. as long\. .* `Report\.on_step_end` \(jobs\.py:202\)"),
    "lightning-metric": ("step", r"`Module\.accuracy` \(jobs\.py:243\)"),
    "pause": ("stall", r"takes 3 s longer.* `upload_metrics` \(jobs\.py:84\)"),
    "gc": ("stall", r"garbage collection in `tidy` \(jobs\.py:102\)"),
    "hang": (
        "hang",
        r"Ranks 0-1 wait in all-reduce 2402; rank 2 .* `save_shard` \(failing\.py:25\)",
    ),
    "gil": ("hang", "rank 1 holds the GIL"),
    "stopped": ("hang", "rank 1 is stopped by a signal"),
    "unnoticed": ("crash", "rank 1 died of SIGKILL"),
    "exception": ("crash", r"rank 1 raised ValueError in `parse_row` \(failing\.py:57\)\. "),
    "leak": ("memory", "host memory .* grows by"),
}


def recording(name, folder):
    path = folder / "job.avro"
    path.write_bytes(gzip.decompress((FOLDER / f"{name}.avro.gz").read_bytes()))
    return path


@pytest.mark.parametrize("name", FAULTS)
def test_one_alert_comes_in_time_and_names_the_cause(name, tmp_path):
    (kind, words), path = FAULTS[name], recording(name, tmp_path)
    alerts = alerts_of(path, FleetConfig())
    finding, time_ms = next(a for a in alerts if a.finding.severity == "page" or kind == "memory")
    assert {a.finding.incident for a in alerts if a.finding.severity == "page"} <= {
        finding.incident
    }
    assert finding.kind == kind and re.search(words, finding.text)
    ranks = (own for pulse in Loader([path], Options()).pulses() for own in pulse.ranks)
    first = next(own for own in ranks if own.steps)
    began_ns = first.last_step_ns - sum(first.step_times.wall_ns)
    assert 0 < time_ms / 1e3 - began_ns / 1e9 - HEALTHY_S < WITHIN_S[kind]


@pytest.mark.parametrize("name", ["evaluation", "saving", "compiling", "idle-server", "cancelled"])
def test_minutes_without_a_step_wake_nobody(name, tmp_path):
    alerts = alerts_of(recording(name, tmp_path), FleetConfig())
    assert [alert.finding.severity for alert in alerts] == ["notice"] * (name == "cancelled")


@pytest.mark.parametrize("name", ["hf-callback", "pause", "hang", "exception", "leak"])
def test_the_alerts_command_shows_the_cause_again(name, tmp_path, kt):
    path, log = recording(name, tmp_path), ["--data", tmp_path / "log", "--prefix", "again."]
    kt("replay", path, "--to-prefix", "again.", *log[:2])
    finding, _ = alerts_of(path, FleetConfig())[0]
    _, *words = shlex.split(finding.replay_command())
    assert finding.causes[0].name.partition(" (")[0] in kt(*words, *log).out
