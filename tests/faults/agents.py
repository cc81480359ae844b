"""A fleet of simulated agents that publish through real Kafka, and misbehave on request."""

import base64
import queue
import random
import threading
import time
from contextlib import closing
from dataclasses import dataclass

from kerneltide.demo.job import DemoJob
from kerneltide.demo.pulses import SAVE_SHARD, PulseJob
from kerneltide.events.capture import seal
from kerneltide.events.pulse import Ending
from kerneltide.events.raw import GpuEvents
from kerneltide.log.protocol import LogUnavailable
from kerneltide.wire import codec
from tests.support.pipeline import messages_of

WORKLOADS, RANKS = 4, 8
#: Makes a capture of a few hundred events span several windows.
_SLOWDOWN = 1500


@dataclass
class Made:
    """What the generator made of one capture, and how much of it was sent."""

    gpu_events: int
    gpu_ns: int
    #: None unless its agent died for good.
    sent_gpu_events: int | None = None


def slowed(capture):
    origin_ns = capture.info.start_ns
    sides = [
        side.replace(
            start_ns=origin_ns + (side.start_ns - origin_ns) * _SLOWDOWN,
            dur_ns=side.dur_ns * _SLOWDOWN,
        )
        for side in (capture.cpu, capture.gpu)
    ]
    return seal(capture.info, *sides)


def rounds_of_pulses(seed):
    """A job on two nodes that runs, hangs, crashes and starts again, for ever."""
    job = PulseJob("simulated-pulses", ranks=4, ranks_per_host=2, pulse_s=20, step_s=1, seed=seed)
    while True:
        yield from (job.run(20) for _ in range(4))
        yield from (job.hang(20, {3: SAVE_SHARD}) for _ in range(6))
        yield job.end(
            dict.fromkeys(range(4), Ending(how="signal", name="SIGSEGV", time_ns=job.now_ns))
        )
        job.restart()


class Agents:
    def __init__(self, log, seed, captures_per_s):
        self.made = {}
        self.garbage = []
        self.pulses = []
        self._rounds_of_pulses = rounds_of_pulses(seed)
        self._log = log
        self._rng = random.Random(seed)
        self._pause_s = 1 / captures_per_s
        self._jobs = [
            DemoJob(ranks=RANKS, steps=2, layers=2, seed=seed + n, workload=f"simulated-{n}")
            for n in range(WORKLOADS)
        ]
        self._large = DemoJob(ranks=1, steps=6, layers=8, seed=seed, workload="simulated-large")
        self._requests = queue.SimpleQueue()
        self._streams, self._published, self._held = [], [], []
        self._delays, self._delayed_topic, self._delayed_until_s = [], None, 0.0
        self._stop = threading.Event()
        self._error = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def request(self, action, *arguments):
        self._requests.put((action, arguments))

    def finish(self):
        """Stop making captures, and wait until all that is under way or delayed is stored."""
        self._stop.set()
        self._thread.join(240)
        assert not self._thread.is_alive(), "the agents could not publish"
        if self._error:
            raise self._error

    def abort(self):
        self._stop.set()
        self._log = None

    def delay(self, capture, topic, seconds):
        self._delays.append((topic, seconds))
        return self._whole(capture)

    def die_for_good(self, capture):
        sent = self._begun(capture)
        events = sum(len(codec.decode(value).events) for side, value, _ in sent if side == "gpu")
        self.made[capture.info.id].sent_gpu_events = events
        return sent

    def die_and_return(self, capture):
        return self._begun(capture) + self._whole(capture)

    def resend(self, capture):
        old = self._rng.choices(self._published, k=5)
        return [message for again in (capture, *old) for message in self._whole(again)]

    def send_large(self, capture):
        """Names that do not compress make a window and a summary that need several parts."""
        (large,) = self._large.round(len(self.made))
        names = [
            base64.b64encode(self._rng.randbytes(1400)).decode() for _ in range(len(large.gpu))
        ]
        columns = {**large.gpu.arrays(), "name": names}
        large = seal(large.info, large.cpu, GpuEvents.of(large.gpu.strings, **columns))
        self._note(large)
        return self._whole(capture) + messages_of(large)

    def send_garbage(self, capture):
        messages = self._whole(capture)
        _, good, key = messages[0]
        for topic in ("cpu", "gpu", "linked", "summaries"):
            noise = self._rng.randbytes(40)
            for value in (noise, good[:10] + noise, good[:-3] + noise):
                self.garbage.append((topic, value))
                messages.insert(self._rng.randrange(len(messages)), (topic, value, key))
        return messages

    def _whole(self, capture):
        return messages_of(capture, self._rng.choice([60, 150, 1000]))

    def _begun(self, capture):
        messages = messages_of(capture, 40)
        return messages[: self._rng.randrange(1, len(messages))]

    def _note(self, capture):
        self.made[capture.info.id] = Made(len(capture.gpu), int(capture.gpu.dur_ns.sum()))

    def _captures(self):
        for index in range(10**6):
            yield from (slowed(capture) for job in self._jobs for capture in job.round(index))

    def _run(self):
        try:
            with closing(self._log.producer(timeout_s=5)) as producer:
                self._publish_all(producer)
        except BaseException as error:
            self._error = error

    def _publish_all(self, producer):
        captures = self._captures()
        while self._log:
            making = len(self.made) <= WORKLOADS * RANKS or not self._requests.empty()
            if making or self._delays or not self._stop.is_set():
                self._begin(next(captures))
            elif not self._streams and not self._held:
                return
            self._store(producer, self._next_messages())
            time.sleep(self._pause_s)

    def _begin(self, capture):
        self._note(capture)
        if self._published and not self._requests.empty():
            action, arguments = self._requests.get()
            self._streams.append(action(capture, *arguments))
        else:
            self._streams.append(self._whole(capture))
            self._published.append(capture)

    def _next_messages(self):
        """A few from each capture under way, so that every fault finds some of them open."""
        due = self._next_pulses() if self._streams else []
        for stream in self._streams:
            count = self._rng.randint(0, 2)
            due += stream[:count]
            del stream[:count]
        self._streams = [stream for stream in self._streams if stream]
        if time.monotonic() < self._delayed_until_s:
            self._held += [message for message in due if message[0] == self._delayed_topic]
            return [message for message in due if message[0] != self._delayed_topic]
        due, self._held = self._held + due, []
        if self._delays:
            self._delayed_topic, seconds = self._delays.pop(0)
            self._delayed_until_s = time.monotonic() + seconds
        return due

    def _next_pulses(self):
        """Now and then the last few come again, as from a shipper that was restarted."""
        new = next(self._rounds_of_pulses)
        again = self.pulses[-4:] if self._rng.random() < 0.2 else []
        self.pulses += new
        return [("cpu", codec.encode(pulse), pulse.key) for pulse in (*again, *new)]

    def _store(self, producer, messages):
        while self._log:
            try:
                for topic, value, key in messages:
                    producer.send(topic, value, key=key)
                return producer.flush()
            except LogUnavailable:
                time.sleep(0.5)
        return None
