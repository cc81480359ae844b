"""Seeded faults against real Kafka. KT_LONG_FAULTS=1 runs the long form; KT_FAULT_SEED reseeds.

The seed fixes the data, and the faults with their order and targets. It cannot fix the moment
at which each one strikes.
"""

import os
import random
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_kineto
from kerneltide.log.consume.checkpoint import load
from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.scan import all_partitions
from kerneltide.log.topics import TopicsConfig
from kerneltide.wire.codec import encode
from tests.faults import verdict
from tests.faults.agents import Agents
from tests.faults.cluster import PARTITIONS, STAGES, Cluster
from tests.support.pipeline import Scrape
from tests.support.processes import KERNELTIDE, Process, checkout_env
from tests.support.waiting import wait_until

LONG = os.environ.get("KT_LONG_FAULTS") == "1"
SEED = int(os.environ.get("KT_FAULT_SEED", "1"))

SERVICE_FAULTS = ("kill", "kill_after_checkpoint", "freeze_until_evicted", "scale_up_and_down")
AGENT_FAULTS = ("die_for_good", "die_and_return", "resend", "send_garbage")
_READERS = {
    "linker": ("checkpoints", ("cpu", "gpu")),
    "simulate": ("checkpoints", ("linked",)),
    "fleet": ("snapshots", ("summaries",)),
}


def plan(rng):
    services = [(name, kind) for name in SERVICE_FAULTS for kind in STAGES]
    agents = [(name,) for name in AGENT_FAULTS]
    if LONG:
        faults = 3 * services + 4 * agents + 5 * [("kill", kind) for kind in STAGES]
        faults += 2 * [("restart_broker",), ("kill_broker",), ("kill_agent",)]
        faults += [("delay", "cpu", 60), ("delay", "gpu", 60)]
    else:
        services.remove(("scale_up_and_down", rng.choice(list(STAGES))))
        faults = [*services, *agents, ("restart_broker",), ("kill_agent",), ("delay", "gpu", 8)]
    return rng.sample(faults, len(faults))


class Trial:
    def __init__(self, broker, prefix, directory, env=None):
        self.rng = random.Random(SEED)
        self.directory = directory
        self.filed = {}
        self.stack = ExitStack()
        topics = TopicsConfig(partitions=PARTITIONS)
        self.log = KafkaLog(KafkaConfig(broker.bootstrap), prefix=prefix, topics=topics)
        self.stack.callback(self.log.close)
        self.log.ensure_topics()
        self.cluster = Cluster(broker, prefix, directory, self.rng, env=env)
        self.stack.callback(self.cluster.close)
        self.agents = Agents(self.log, SEED, captures_per_s=2)
        self.stack.callback(self.agents.abort)

    def close(self):
        self.stack.close()

    def inflict(self, name, *arguments):
        if hasattr(self.agents, name):
            self.agents.request(getattr(self.agents, name), *arguments)
        elif name == "kill_agent":
            self.kill_agent()
        else:
            time.sleep(self.rng.uniform(0, 1))
            getattr(self.cluster, name)(*arguments)
            for kind in (kind for kind, members in self.cluster.members.items() if members):
                self.cluster.settle(kind)

    def kill_agent(self):
        """`kill -9` a real agent once it has begun to publish a folder, and run it again."""
        workload = f"simulated-files-{len(self.filed)}"
        folder = self.directory / workload
        folder.mkdir()
        captures = DemoJob(ranks=8, steps=12, seed=len(self.filed), workload=workload).round(0)
        for rank, capture in enumerate(captures):
            write_kineto(capture, folder / f"rank{rank}.json")
        self.filed[workload] = sum(len(capture.gpu) for capture in captures)
        command = [*KERNELTIDE, "agent", folder, "--workload", workload, *self.cluster.connection]
        with closing(self.log.reader()) as reader:
            for partition, end in self.log.end_offsets(all_partitions(self.log, "cpu")).items():
                reader.seek(partition, end)

            def has_begun():
                return any(workload.encode() in r.key for r in reader.poll(0.1).records)

            with Process(command, folder.with_suffix(".log"), env=checkout_env()) as agent:
                wait_until(has_begun, 120, interval_s=0)
                agent.kill()
        with Process(command, folder.with_suffix(".log"), env=checkout_env()) as agent:
            assert agent.wait(120) == 0, agent.output

    def unread(self, stage):
        """Messages past the stage's checkpoints."""
        checkpoint_topic, topics = _READERS[stage]
        loaded = load(self.log, checkpoint_topic, stage, range(PARTITIONS))
        read = sum(sum(found.read_through.values()) for _, found in loaded.values() if found)
        return sum(self.log.end_offsets(all_partitions(self.log, *topics)).values()) - read

    def wait_for(self, *stages):
        """A busy machine may take long over a backlog; only standing still is a failure."""
        for stage in stages:
            while before := self.unread(stage):
                what = f"{stage} to move on from {before} unread messages"
                wait_until(lambda s=stage, n=before: self.unread(s) != n, 180, what, 1.0)
                time.sleep(1.0)

    def end_silent_captures(self):
        """Once no agent will return, shorten the wait for them, and crash while markers fly."""
        self.cluster.silence = "1s"
        self.cluster.scale("linker", 0)
        self.cluster.scale("linker", 2)
        self.cluster.settle("linker")
        self.inflict("kill", "linker")
        self.wait_for("linker")
        ports = [member.port for member in self.cluster.members["linker"]]
        wait_until(
            lambda: not any(Scrape(p).total("kerneltide_linker_open_captures") for p in ports),
            120,
            "the end markers",
        )


@pytest.mark.timeout(3000 if LONG else 900)
def test_faults_change_no_byte_and_lose_no_event(kafka_broker, prefix, tmp_path):
    with closing(Trial(kafka_broker(), prefix, tmp_path)) as trial:
        log, cluster, agents = trial.log, trial.cluster, trial.agents
        for kind in STAGES:
            cluster.scale(kind, 2)
        for kind in STAGES:
            cluster.settle(kind)
        faults = plan(trial.rng)
        for number, fault in enumerate(faults):
            print(time.strftime("%X"), number, *fault, flush=True)
            if number % 8 == 0:
                agents.request(agents.send_large)
            trial.inflict(*fault)
        agents.finish()
        trial.end_silent_captures()
        trial.wait_for("linker", "simulate", "fleet")
        for kind in STAGES:
            cluster.scale(kind, 0)

        windows = verdict.replay(log)
        verdict.assert_same_as_replay(log, agents.garbage, windows, agents.pulses)
        fleets = verdict.assert_same_fleets(log, agents.garbage)
        verdict.assert_pulses_counted_once(fleets, agents.pulses)
        verdict.assert_totals(log, agents, trial.filed)
        verdict.assert_dead_letters(log, agents.garbage)
        sources = len({window.capture.source for window in windows})
        assert sources >= 32
        assert len(faults) >= (50 if LONG else 14)
        assert max(len(encode(window)) for window in windows) > 1 << 20
        print(
            f"seed {SEED}: {len(faults)} faults {dict(Counter(fault[0] for fault in faults))},"
            f" {len(agents.pulses)} pulses,"
            f" {sources} sources, {len(agents.made)} captures, {len(windows)} windows,"
            f" {verdict.count_repeats(log, agents.garbage)} of them written more than once"
        )


def test_the_check_fails_when_the_checkpoint_is_written_before_the_output(
    kafka_broker, prefix, tmp_path
):
    broker = kafka_broker()
    with closing(Trial(broker, prefix, tmp_path, env={"KT_WRONG_ORDER": "1"})) as trial:
        trial.cluster.scale("linker", 1)
        trial.cluster.settle("linker")
        trial.inflict("kill_after_checkpoint", "linker")
        trial.agents.finish()
        trial.wait_for("linker")
        trial.cluster.scale("linker", 0)
        with pytest.raises(AssertionError, match=r"windows differ .* missing=[1-9]"):
            verdict.assert_same_as_replay(
                trial.log, [], verdict.replay(trial.log), trial.agents.pulses
            )
