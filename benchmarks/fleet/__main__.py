"""One very large job, the cores for a large fleet, and memory while jobs come and go.

python -m benchmarks.fleet large [--ranks 8192]     # About an hour.
python -m benchmarks.fleet cores [--ranks 8192]     # About 10.
python -m benchmarks.fleet soak [--minutes 60]

All data is simulated. Each capture is the h100-owlv2 trace, with 1% noise on each kernel. In the
large job's baselines, a few captures are also far slower, as `benchmarks.series.Noise` describes.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks.fleet.jobs import Agents, Job
from benchmarks.measuring import Verdicts, spread
from benchmarks.series import Noise, summary_of
from benchmarks.streaming.site import Service, Site, cluster
from kerneltide.events.capture import Capture
from kerneltide.readers.files import read_file
from kerneltide.wire.codec import encode
from tests.support.waiting import http_get

FLEET_GPUS, JOB_GPUS = 100_000, 50


def get(service: Service, path: str) -> str:
    return http_get(f"http://127.0.0.1:{service.port}/{path}", timeout_s=120)


def alerts(simulator: Service, kind: str) -> list[dict]:
    """Prometheus scrapes at the same time, since that is part of the load."""
    get(simulator, "metrics")
    found = json.loads(get(simulator, "api/v1/fleet"))["alerts"]
    return [alert for alert in found if alert["kind"] == kind and alert["severity"] == "page"]


def wait_for_fleet_stage(simulator: Service, messages: int, interval_s: float) -> None:
    """Each look is a scrape, which takes the simulator's time."""

    def has_read() -> bool:
        return simulator.metric("kerneltide_stage_messages_total", stage="fleet") >= messages

    simulator.wait_until(has_read, 3_600, f"{messages:,} messages", interval_s)


def page_s(simulator: Service, views: tuple[str, ...], ranks: int) -> Iterator[float]:
    for view in views:
        began_s, text = time.monotonic(), get(simulator, f"api/v1/{view}?workload=llm")
        yield time.monotonic() - began_s
        if view == "workload" and len(json.loads(text)["gpus"]) != ranks:
            raise SystemExit("the page lacks some ranks")


def large(site: Site, agents: Agents, trace: Capture, options: argparse.Namespace) -> int:
    verdicts, ranks, gap_s = Verdicts(), options.ranks, options.gap
    site.start("linker")
    simulator = site.start("simulator")
    with closing(site.log.producer()) as producer:
        earlier, noise = Job("llm", ranks, trace, gap_s, 0), Noise(outliers=options.outliers)
        for summary in earlier.past(summary_of(trace), options.turns, noise):
            producer.send("summaries", encode(summary), key=b"llm")
        producer.flush()
    wait_for_fleet_stage(simulator, ranks * options.turns, interval_s=20)
    print(f"{ranks:,} ranks with baselines of {options.turns} captures each", flush=True)

    job = Job("llm", ranks, trace, gap_s, delay_s=30)
    job.slow, agents.jobs = ranks // 12, [job]
    began_s, cpu_s, marks = time.time(), simulator.cpu_s, []

    def is_found() -> bool:
        marks.append((time.time(), simulator.cpu_s))
        return [alert["ranks"] for alert in alerts(simulator, "gpu")] == [[job.slow]]

    found = agents.run(8 * gap_s, is_found)
    after_s = time.time() - began_s - 30 if found else float("inf")
    print(f"  the slow GPU's alert came after {after_s / 60:.1f} min")
    # Its turn came at once here. At worst it has just passed, and comes after a whole rotation.
    worst_s = after_s + job.turn.cycle_ms / 1000
    verdicts.at_most("to the slow GPU's alert, with a whole rotation", [worst_s / 60], 60, " min")
    # Whole rounds only, so that the share of bursts is right.
    at_s, used_s = min(marks, key=lambda mark: abs(mark[0] - began_s - 2 * gap_s))
    verdicts.at_most("the simulator's cores", [(used_s - cpu_s) / (at_s - began_s)], 0.5, "")
    views = ("fleet", "workload", "report")
    for view, took_s in zip(views, page_s(simulator, views, ranks), strict=True):
        verdicts.at_most(f"the page's view {view!r}", [took_s], 2, " s")

    job.hung, began_s = ranks - 5, time.time()
    found = agents.run(300, lambda: [a["ranks"] for a in alerts(simulator, "hang")] == [[job.hung]])
    verdicts.at_most("to the hang's alert", [time.time() - began_s if found else 300], 120, " s")
    verdicts.at_most("the simulator's peak memory", [simulator.peak_mb / 1073.7], 2, " GiB")
    return verdicts.status


def cores(site: Site, agents: Agents, trace: Capture, options: argparse.Namespace) -> int:
    verdicts, jobs, gap_s = Verdicts(), options.ranks // JOB_GPUS, options.gap
    services, scale = [site.start("linker"), site.start("simulator")], FLEET_GPUS / jobs / JOB_GPUS
    services[1].wait_for_output("resumed")
    alone_s = gap_s / 4
    delays_s = (40 + alone_s + gap_s * at / jobs for at in range(jobs))
    agents.jobs = [Job(f"job-{at}", JOB_GPUS, trace, gap_s, s) for at, s in enumerate(delays_s)]
    for at, job in enumerate(agents.jobs):
        # Each is at another point of its rotation.
        job.round_s, due_s = time.time() - gap_s * (at % 6) + 1, job.round_s
        while job.due():
            pass
        job.round_s = due_s

    def used(seconds: float) -> list[float]:
        began_s, before = time.time(), [service.cpu_s for service in services]
        sent = agents.pulses, agents.captures
        agents.run(seconds, lambda: not get(services[1], "metrics"))
        taken_s = time.time() - began_s
        # Work that a busy machine has put off counts too.
        wait_for_fleet_stage(services[1], agents.pulses + agents.captures, interval_s=2)
        each = [scale * (s.cpu_s - at) / taken_s for s, at in zip(services, before, strict=True)]
        pulses, captures = (
            scale * n / taken_s for n in (agents.pulses - sent[0], agents.captures - sent[1])
        )
        print(f"  {pulses:,.0f} pulses and {captures:.0f} captures a second: cores {each}")
        return each

    agents.run(30)
    print(f"{jobs} jobs of {JOB_GPUS} GPUs, times {scale:.1f}; linker and simulator", flush=True)
    verdicts.at_most("cores for pulses alone", [sum(used(alone_s))], 3, "")
    agents.run(10)
    verdicts.at_most(f"cores for {FLEET_GPUS:,} GPUs", [sum(used(gap_s))], 12, "")
    for topic in ("cpu", "gpu", "linked", "summaries"):
        name = "kerneltide_stage_read_bytes_total"
        print(f"  {topic}: {sum(s.metric(name, topic=topic) for s in services):,.0f} bytes in all")
    print(f"  from {agents.pulses:,} pulses and {agents.captures:,} captures")
    return verdicts.status


def soak(site: Site, agents: Agents, trace: Capture, options: argparse.Namespace) -> int:
    """A job of 8 ranks starts every 15 s, under a new name, and ends after two minutes."""
    # Limits that a fleet takes days to reach are lowered, so that they are reached early here.
    config = site.directory / "soak.toml"
    config.write_text("[metrics]\nlinger_minutes = 2\nresting_mib = 0.25\n")
    service, names, sizes_mb = site.start("run", "--config", str(config)), count(), []

    def turn_over() -> None:
        agents.jobs = [job for job in agents.jobs if not job.ended]
        agents.jobs.append(Job(f"job-{next(names)}", 8, trace, gap_s=600, delay_s=20))
        for job in agents.jobs[:-8]:
            job.ending = True
        for path in ("metrics", "api/v1/fleet"):
            get(service, path)
        sizes_mb.append(service.resident_mb)

    agents.run(options.minutes * 60, turn_over)
    quarters = [
        sizes_mb[at * len(sizes_mb) // 4 : (at + 1) * len(sizes_mb) // 4] for at in range(4)
    ]
    print(f"{next(names)} jobs. Memory by quarter: {'; '.join(spread(q, ' MB') for q in quarters)}")
    verdicts = Verdicts()
    verdicts.at_most("last quarter over second", [median(quarters[3]) / median(quarters[1])], 1.05)
    return verdicts.status


def main() -> int:
    parts = {"large": large, "cores": cores, "soak": soak}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--trace", type=Path, default="../shared/traces/kineto/h100-owlv2.json.gz")
    parser.add_argument("--ranks", type=int, default=8_192)
    parser.add_argument("--gap", type=float, default=360, help="seconds between rounds")
    parser.add_argument("--turns", type=int, default=20, help="captures in each rank's baseline")
    parser.add_argument("--outliers", type=float, default=Noise.outliers, help="their share there")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--kafka")
    options = parser.parse_args()
    (trace,) = read_file(options.trace).captures
    with cluster(options.kafka) as where, Site(where) as site:
        site.log.ensure_topics()
        agents = Agents(site.log, site.enter_context(closing(site.log.producer())), [])
        return parts[options.part](site, agents, trace, options)


if __name__ == "__main__":
    sys.exit(main())
