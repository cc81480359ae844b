"""How much of its speed the pipeline keeps beside clients of the page's API.

python -m benchmarks.clients [--clients 18] [--idle 1000] [--kafka HOST:PORT]

One `kerneltide run` works off the same backlog through real Kafka, alone and beside the clients.
"""

import argparse
import signal
import socket
import sys
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from pathlib import Path

from benchmarks.measuring import Verdicts, spread
from benchmarks.streaming.site import Service, Site, cluster
from kerneltide.agent.publish import publish_capture
from kerneltide.readers.files import read_file

VIEWS = ("fleet?", "workload?", "report?", "rank?rank=0&", "timeline?capture={id}&", "perfetto?")
SUMMARIES = "kerneltide_stage_messages_total"


@contextmanager
def looping(port: int, clients: int, idle: int, capture_id: str) -> Iterator[Counter[str]]:
    answered: Counter[str] = Counter()
    stop = threading.Event()

    def ask(view: str) -> None:
        url = f"http://127.0.0.1:{port}/api/v1/{view.format(id=capture_id)}workload=shown"
        while not stop.is_set():
            with suppress(OSError), urllib.request.urlopen(url, timeout=60) as answer:
                answered[view] += bool(answer.read())

    threads = [threading.Thread(target=ask, args=[VIEWS[n % len(VIEWS)]]) for n in range(clients)]
    with ExitStack() as stack:
        for _ in range(idle):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        for thread in threads:
            thread.start()
        try:
            yield answered
        finally:
            stop.set()
            for thread in threads:
                thread.join()


def probe_s(service: Service) -> float:
    began_s = time.monotonic()
    urllib.request.urlopen(f"http://127.0.0.1:{service.port}/readyz", timeout=60).close()
    return time.monotonic() - began_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, default="../shared/traces/kineto/h100-owlv2.json.gz")
    parser.add_argument("--clients", type=int, default=18)
    parser.add_argument("--idle", type=int, default=1000)
    parser.add_argument("--captures", type=int, default=200)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--kafka")
    options, verdicts, pids = parser.parse_args(), Verdicts(), count()
    (capture,) = read_file(options.trace).captures
    shown = capture.with_source(workload="shown", rank=0)
    with cluster(options.kafka) as where, Site(where) as site:
        service = site.start("run", "--session-timeout", "60s")
        producer = site.enter_context(closing(site.log.producer()))
        publish_capture(producer, shown)
        producer.flush()
        service.wait_for(SUMMARIES, 1, stage="fleet")
        probes_s: list[float] = []

        def work_off_s() -> float:
            wanted = site.stored("summaries") + options.captures
            service.send_signal(signal.SIGSTOP)
            for _ in range(options.captures):
                publish_capture(producer, capture.with_source(workload="load", pid=next(pids)))
            producer.flush()
            began_s = time.monotonic()
            service.send_signal(signal.SIGCONT)
            while site.stored("summaries") < wanted:
                probes_s.append(probe_s(service))
                time.sleep(0.2)
            return time.monotonic() - began_s

        kept = []
        for _ in range(options.runs):
            alone_s = work_off_s()
            with looping(service.port, options.clients, options.idle, shown.info.id) as answered:
                service.wait_until(lambda: len(answered) == min(options.clients, len(VIEWS)))
                before = answered.total()
                beside_s = work_off_s()
                meanwhile = answered.total() - before
            print(
                f"  {alone_s:.1f} s alone; {beside_s:.1f} s, and {meanwhile} answers, with clients"
            )
            kept.append(alone_s / beside_s)
        print(f"  A probe takes {spread(probes_s, ' s')}")
        verdicts.at_least(f"Speed kept beside {options.clients} clients", kept, 0.667)
    return verdicts.status


if __name__ == "__main__":
    sys.exit(main())
