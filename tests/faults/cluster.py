"""Linkers and simulators as processes on one broker, and the faults that befall them."""

import itertools
import signal
import sys
import time

from tests.support.pipeline import Scrape
from tests.support.processes import Process, checkout_env
from tests.support.waiting import free_port, http_get, wait_until

PARTITIONS = 6
WINDOW_S = 20
STAGES = {"linker": ("linker",), "simulator": ("simulate", "fleet")}
_PATIENCE_S = 120


class Member(Process):
    def __init__(self, arguments, log_path, env):
        self.port = free_port()
        command = [sys.executable, "-m", "tests.faults.member", *arguments, "--port", self.port]
        super().__init__(command, log_path, env=env)

    @property
    def ready(self):
        assert self.running, f"a service exited with {self.returncode}:\n{self.output[-4000:]}"
        return http_get(f"http://127.0.0.1:{self.port}/readyz")


class Cluster:
    def __init__(self, broker, prefix, directory, rng, *, env=None):
        self.members = {kind: [] for kind in STAGES}
        self.broker = broker
        self.connection = ["--kafka", broker.bootstrap, "--prefix", prefix]
        self.silence = "10m"
        self._directory = directory
        self._rng = rng
        self._env = checkout_env() | (env or {})
        self._numbers = itertools.count()

    def close(self):
        for member in itertools.chain(*self.members.values()):
            member.kill()

    def scale(self, kind, count):
        members = self.members[kind]
        while len(members) > count:
            member = members.pop(self._rng.randrange(len(members)))
            assert member.stop() == 0, member.output[-4000:]
        while len(members) < count:
            arguments = [kind, *self.connection, "--checkpoint-interval", "1s"]
            arguments += ["--session-timeout", "3s"]
            if kind == "linker":
                arguments += ["--window", f"{WINDOW_S}s", "--silence", self.silence]
                # Members differ in what they spill, which must not show in the output.
                arguments += ["--state-limit", self._rng.choice(["200kB", "1GiB"])]
            log_path = self._directory / f"{kind}-{next(self._numbers)}.log"
            members.append(Member(arguments, log_path, self._env))

    def settle(self, kind, members=None):
        """Wait until the members are ready and share all partitions between them."""
        members = members or self.members[kind]

        def is_settled():
            scrapes = [Scrape(member.port) for member in members if member.ready]
            shares = [
                [scrape.total("kerneltide_stage_partitions", stage=stage) for scrape in scrapes]
                for stage in STAGES[kind]
            ]
            return all(sum(share) == PARTITIONS and min(share) for share in shares)

        wait_until(is_settled, _PATIENCE_S, f"the {kind}s to settle", interval_s=0.3)

    def kill(self, kind):
        self._replace(kind, lambda member: member.kill())

    def kill_after_checkpoint(self, kind):
        def crash(member):
            member.send_signal(signal.SIGUSR1)
            assert member.wait(_PATIENCE_S) == -signal.SIGKILL, member.output[-4000:]

        self._replace(kind, crash)

    def freeze_until_evicted(self, kind):
        frozen, *others = self._rng.sample(self.members[kind], len(self.members[kind]))
        frozen.send_signal(signal.SIGSTOP)
        self.settle(kind, others)
        # Long enough for the others to write a newer checkpoint than the frozen one can.
        time.sleep(1.5)
        frozen.send_signal(signal.SIGCONT)

    def scale_up_and_down(self, kind):
        before = len(self.members[kind])
        for count in (1, 3, 1):
            self.scale(kind, count)
            self.settle(kind)
        self.scale(kind, before)

    def restart_broker(self):
        self.broker.restart()

    def kill_broker(self):
        self.broker.kill()
        self.broker.start()

    def _replace(self, kind, end):
        members = self.members[kind]
        member = self._rng.choice(members)
        end(member)
        members.remove(member)
        self.scale(kind, len(members) + 1)
