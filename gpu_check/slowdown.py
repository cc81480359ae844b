"""A kernel that really becomes slower, through the linker and the detector to /metrics."""

import re
import subprocess
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from gpu_check.runs import KERNELTIDE, Outcome, Site, background, finished
from kerneltide.agent.doctor.trial import OFTEN, own_environment
from kerneltide.fleet.config import DriftConfig

#: Scattered lookups take several times as long. An alert with a smaller ratio has another cause.
_LEAST_RATIO = 1.5
_SCRAPE_S = 0.5


class Metrics:
    """Scrapes the `kerneltide run` that writes to `output`."""

    def __init__(self, output: Path) -> None:
        self._output, self._due_s = output, 0.0
        self._samples: list[Sample] = []

    def named(self, name: str) -> list[Sample]:
        if time.monotonic() > self._due_s:
            self._due_s = time.monotonic() + _SCRAPE_S
            if url := re.search(r"http://\S+/metrics", self._output.read_text()):
                with build_opener(ProxyHandler({})).open(url[0], timeout=30) as answer:
                    families = text_string_to_metric_families(answer.read().decode())
                self._samples = [sample for family in families for sample in family.samples]
        return [sample for sample in self._samples if sample.name == f"kerneltide_{name}"]

    def captures(self) -> int:
        return int(sum(sample.value for sample in self.named("captures_total")))

    def critical(self) -> list[Sample]:
        """The ratio of each finding for which the alert rules raise a critical alert."""
        pages = [sample.labels for sample in self.named("finding_page") if sample.value]
        return [sample for sample in self.named("finding_ratio") if sample.labels in pages]

    def of_the_lookup(self) -> list[Sample]:
        return [s for s in self.critical() if _is_lookup(s) and s.value >= _LEAST_RATIO]


def _is_lookup(finding: Sample) -> bool:
    labels = finding.labels
    return labels["kind"] in ("kernel", "op") and "gather" in labels["name"] + labels["op"]


def slow_kernel(site: Site, out: Outcome) -> None:
    baseline = 8 if site.quick else DriftConfig().baseline_captures
    with site.watched("slow_kernel", OFTEN) as trial:
        config, output = trial.folder / "run.toml", trial.folder / "run-output"
        config.write_text(f"[drift]\nbaseline_captures = {baseline}\n")
        log = ["--data", trial.location.data]
        with background([*KERNELTIDE, "run", *log, "--port=0", f"--config={config}"], output):
            metrics = Metrics(output)
            site.wait(trial, lambda: metrics.captures() >= baseline, "the baseline was learnt")
            early, healthy = metrics.critical(), len(trial.captures)
            (trial.folder / "slow").touch()
            site.wait(trial, metrics.of_the_lookup, "the alert")
            alerts, slow = metrics.critical(), metrics.captures() - healthy
        finished(trial)
    for alert in alerts:
        name, kind = alert.labels["name"], alert.labels["kind"]
        out.figures.append(f"Critical alert: {kind} {name} takes {alert.value:.1f} times as long.")
    out.figures.append(f"It took {slow} captures, after a baseline of {baseline}.")
    # On a CPU the other scenarios share the cores, so other operators really do slow down.
    if site.on_gpu:
        out.require(not early, f"Critical alerts before the slowdown: {len(early)}.")
        out.require(all(map(_is_lookup, alerts)), "An alert names something that was not slowed.")
    record = [*KERNELTIDE, "record", *log, "--output", site.output / "slow-kernel.avro"]
    subprocess.run(record, env=own_environment(), check=True, capture_output=True)
