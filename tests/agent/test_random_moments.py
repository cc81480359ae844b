"""Asks for captures at seeded random moments of real programs, through the control topic."""

import random
import time
from bisect import bisect
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import pytest

from kerneltide.agent.remote import ask
from kerneltide.events.control import CaptureRequest
from kerneltide.events.pulse import Pulse
from kerneltide.log.scan import all_partitions
from kerneltide.wire.codec import decode
from tests.agent import programs
from tests.agent.programs import FULL, NOT_IN_OLDEST, STEPPED, TIMED

SHORT = ("optimizer_in_backward", "checkpointing", "serve_compiled_in_place")
NAMES = [
    name
    for name in ([*STEPPED, *TIMED] if FULL else SHORT)
    if not (FULL == "frameworks_oldest" and name in NOT_IN_OLDEST)
]
MOMENTS = 1000 if FULL else 30
STEPS, DURATION_S = 3, 0.2
#: An agent holds eight requests and ignores more.
MAX_OPEN = 5
TTL_S = 30


class Answers:
    """Follows the captures that reach the log."""

    def __init__(self, log):
        self._reader, self._ranks, self._world_size = log.reader(), defaultdict(set), 1
        for partition in all_partitions(log, "cpu"):
            self._reader.seek(partition, 0)

    def from_every_rank(self):
        """The tokens of their rounds. That of a request is its id."""
        for record in self._reader.poll(0).records:
            if isinstance(message := decode(record.value), Pulse):
                continue
            if (info := message.capture).cpu_events:
                self._ranks[info.round_id.partition("-")[0]].add(info.source.rank)
                self._world_size = max(self._world_size, info.world_size)
        return {token for token, own in self._ranks.items() if len(own) == self._world_size}

    def close(self):
        self._reader.close()


def ask_at_random(name, count, ran):
    """Return how many were delivered."""
    rng, asked_s = random.Random(name), {}

    def open_requests():
        waiting = {token for token, at_s in asked_s.items() if time.monotonic() < at_s + TTL_S}
        return len(waiting - answers.from_every_rank())

    with closing(ran.location.open()) as log, closing(Answers(log)) as answers:
        ran.job.wait_until(answers.from_every_rank, 600, "the schedule's first capture")
        for _ in range(count):
            ran.job.wait_until(lambda: open_requests() < MAX_OPEN)
            time.sleep(rng.uniform(0, 1))
            token = rng.randbytes(8).hex()
            ask(log, CaptureRequest(id=token, workload=name, steps=STEPS, ttl_ms=1000 * TTL_S))
            asked_s[token] = time.monotonic()
        ran.job.wait_until(lambda: not open_requests())
        return len(answers.from_every_rank() & set(asked_s))


def lives(name, result):
    """Each capture's life as a share of twice its length plus one step, by the job's own clock."""
    ends_s, switches_s = result["step_ends_s"], result["profiler_switches_s"]
    for on_s, off_s in zip(switches_s[::2], switches_s[1::2], strict=False):
        first, last = bisect(ends_s, on_s), bisect(ends_s, off_s)
        if name in STEPPED:
            yield (last - first) / (2 * STEPS + 1)
        elif first and last < len(ends_s):
            step_s = max(b - a for a, b in pairwise(ends_s[first - 1 : last + 1]))
            yield (off_s - on_s) / (2 * DURATION_S + step_s)


def try_out(name, count, folder):
    timed = ["--duration", f"{DURATION_S}s"] if name in TIMED else []
    with programs.watched(name, folder, *timed) as ran:
        delivered = ask_at_random(name, count, ran)
    longest = max(share for result in programs.results(folder) for share in lives(name, result))
    print(f"{name}: {delivered} of {count} delivered; the longest took {longest:.0%} of its limit")
    programs.check_published(name, ran)
    programs.check_unharmed(name, ran)
    assert longest <= 1, name
    return delivered


@pytest.mark.timeout(3600 if FULL else 300)
def test_no_moment_is_a_bad_one(tmp_path_factory):
    counts = [len(range(number, MOMENTS, len(NAMES))) for number in range(len(NAMES))]
    folders = [tmp_path_factory.mktemp(name) for name in NAMES]
    # The programs mostly sleep.
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(try_out, *given) for given in zip(NAMES, counts, folders, strict=True)]
    assert not {
        name: run.exception() for name, run in zip(NAMES, runs, strict=True) if run.exception()
    }
    assert sum(run.result() for run in runs) >= 0.9 * MOMENTS
