"""How linker processes recover, on real Kafka with simulated captures. Needs Linux.

    python -m benchmarks.recovery [--kafka HOSTS]

Without --kafka it starts a broker of its own.
"""

import argparse
import re
import signal
import statistics
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from kerneltide.demo.job import DemoJob
from kerneltide.events.capture import Capture
from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from tests.support.kafka import KafkaBroker
from tests.support.pipeline import Scrape, publish
from tests.support.processes import KERNELTIDE, Process, checkout_env
from tests.support.waiting import free_port, wait_until

PARTITIONS = 12
SMALL = DemoJob(ranks=1, steps=1, layers=1).round(0)[0]


class Linker(Process):
    def __init__(self, site: "Site", *options: str) -> None:
        self.port = free_port()
        command = [*KERNELTIDE, "linker", *site.connection, "--port", self.port, *options]
        super().__init__(command, site.directory / f"{self.port}.log", env=checkout_env())

    def metric(self, name: str) -> float:
        return float(Scrape(self.port).total(name))

    def wait_for(self, name: str, value: float) -> None:
        wait_until(lambda: self.metric(name) == value, 600, f"{name} = {value}", interval_s=0.2)

    def memory_mb(self, field: str) -> float:
        found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())
        assert found
        return int(found[1]) * 1024 / 1e6


class Site:
    """Fresh topics on the broker."""

    def __init__(self, bootstrap: str, directory: Path) -> None:
        prefix = f"bench{uuid.uuid4().hex[:8]}."
        self.directory = directory
        self.connection = ["--kafka", bootstrap, "--prefix", prefix]
        self.log = KafkaLog(KafkaConfig(bootstrap), prefix=prefix)
        self.log.ensure_topics()

    def close(self) -> None:
        self.log.close()


def hand_over(site: Site, stop_signal: int, trials: int) -> str:
    """From the signal until the other linker holds every partition, with work under way."""
    seconds = []
    with Linker(site) as staying:
        for trial in range(trials):
            with Linker(site) as leaving:
                for linker in (leaving, staying):
                    linker.wait_for("kerneltide_stage_partitions", PARTITIONS / 2)
                publish(site.log, DemoJob(ranks=32, steps=20, seed=stop_signal).round(trial))
                start_s = time.monotonic()
                leaving.send_signal(stop_signal)
                staying.wait_for("kerneltide_stage_partitions", PARTITIONS)
                seconds.append(time.monotonic() - start_s)
    return f"median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s of {trials}"


def an_hour() -> Iterator[list[Capture]]:
    """16 sources that each take a capture a minute, of about 18,000 events."""
    job = DemoJob(ranks=16, steps=20, layers=8)
    return (job.round(minute) for minute in range(60))


def catching_up(live_site: Site, behind_site: Site) -> str:
    captures = 0
    with Linker(live_site) as live:
        for minute in an_hour():
            publish(live_site.log, minute)
            publish(behind_site.log, minute)
            captures += len(minute)
            live.wait_for("kerneltide_linker_windows_total", captures)
        live_mb = live.memory_mb("VmHWM")
    with Linker(behind_site, "--silence", "1s") as behind:
        behind.wait_for("kerneltide_linker_windows_total", captures)
        behind_mb = behind.memory_mb("VmHWM")
        markers = behind.metric("kerneltide_linker_end_markers_total")
        lost = behind.metric("kerneltide_stage_lost_total")
    return (
        f"peak memory {behind_mb:.0f} MB against {live_mb:.0f} MB live, {behind_mb / live_mb:.2f}x;"
        f" {markers:.0f} end markers, {lost:.0f} events lost"
    )


def growth(site: Site, captures: int) -> str:
    """The limit on remembered ids is lowered so that the first batch of captures reaches it."""
    readings, published = [], 0
    limit = str(captures // PARTITIONS // 2)
    with Linker(site, "--remember-captures", limit, "--checkpoint-interval", "0s") as linker:
        for total in (captures, 10 * captures):
            while published < total:
                publish(site.log, _copies(range(published, published + captures)))
                published += captures
                linker.wait_for("kerneltide_linker_windows_total", published)
            time.sleep(2)
            size_kb = linker.metric("kerneltide_stage_checkpoint_bytes") / 1000
            readings.append((linker.memory_mb("VmRSS"), size_kb))
    (few_mb, few_kb), (many_mb, many_kb) = readings
    return (
        f"memory {few_mb:.0f} -> {many_mb:.0f} MB, {many_mb / few_mb:.2f}x;"
        f" checkpoints {few_kb:.0f} -> {many_kb:.0f} kB, {many_kb / few_kb:.2f}x"
    )


def idle(site: Site, seconds: float) -> str:
    with Linker(site) as linker:
        linker.wait_for("kerneltide_stage_partitions", PARTITIONS)
        before_s = linker.metric("process_cpu_seconds_total")
        time.sleep(seconds)
        return f"{(linker.metric('process_cpu_seconds_total') - before_s) / seconds:.1%} of a core"


def _copies(pids: Iterable[int]) -> Iterator[Capture]:
    return (SMALL.with_source(pid=pid) for pid in pids)


@contextmanager
def _broker(bootstrap: str | None, directory: Path) -> Iterator[str]:
    if bootstrap:
        yield bootstrap
        return
    (directory / "kafka").mkdir()
    with KafkaBroker(directory / "kafka") as broker:
        yield broker.bootstrap


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kafka", metavar="HOSTS")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bootstrap = stack.enter_context(_broker(parser.parse_args().kafka, directory))

        def site() -> Site:
            return stack.enter_context(closing(Site(bootstrap, directory)))

        print("Hand-over after SIGTERM:", hand_over(site(), signal.SIGTERM, 5), flush=True)
        print("Hand-over after kill -9:", hand_over(site(), signal.SIGKILL, 2), flush=True)
        print("An hour behind:", catching_up(site(), site()), flush=True)
        print("2,000 -> 20,000 captures:", growth(site(), 2000), flush=True)
        print("Idle linker:", idle(site(), 20), flush=True)


if __name__ == "__main__":
    main()
