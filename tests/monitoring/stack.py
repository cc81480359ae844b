"""Kafka, both services, Prometheus with the shipped rules, Alertmanager and a webhook."""

import itertools
import json
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_job
from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.wire import codec
from tests.monitoring.grafana import RULE_FILES
from tests.support import pipeline
from tests.support.processes import KERNELTIDE, Process, checkout_env, run
from tests.support.prometheus import Alertmanager, Prometheus
from tests.support.waiting import free_port, http_get, wait_until

#: Further scrape targets, each in a namespace of its name. They are empty until a test fills them.
COPIES = ("overdue", "unwell", "dcgm")


class Receiver(ThreadingHTTPServer):
    """Keeps the alerts that are posted to it, and serves `pages`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.alerts, self.pages = [], {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.alerts += json.loads(body)["alerts"]
        self._reply("")

    def do_GET(self):
        self._reply(self.server.pages.get(self.path.lstrip("/"), ""))

    def _reply(self, text):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Stack:
    def __init__(self, started, folder, bootstrap, prefix, scrape="1s", route=None):
        """`started` is the ExitStack that ends everything. `route` changes Alertmanager's."""
        self.folder, self._batches = folder, itertools.count()
        connection = {"KERNELTIDE_KAFKA": bootstrap, "KERNELTIDE_PREFIX": prefix}
        self.env = checkout_env() | connection | {"KERNELTIDE_PARTITIONS": "2"}
        self.ports = {"linker": free_port(), "simulator": free_port()}
        self.services, self._started = {}, started
        (folder / "kerneltide.toml").write_text("[prices]\nH100 = 2.5")
        for name in self.ports:
            self.start(name)
        self.receiver = started.enter_context(closing(Receiver()))
        manager = Alertmanager(folder / "alertmanager", webhook=f"http://{self.receiver.address}/")
        manager.config["route"] |= {"group_by": ["alertname", "workload"], **(route or {})}
        started.enter_context(manager)
        self.prometheus = Prometheus(
            folder / "prometheus", self.ports.values(), rule_files=RULE_FILES, alertmanager=manager
        )
        self.prometheus.config["scrape_configs"][0]["scrape_interval"] = scrape
        self.prometheus.config["scrape_configs"][0]["static_configs"] += [
            {
                "targets": [self.receiver.address],
                "labels": {"__metrics_path__": f"/{name}", "namespace": name},
            }
            for name in COPIES
        ]
        started.enter_context(self.prometheus)
        for name, port in self.ports.items():
            url = f"http://127.0.0.1:{port}/readyz"
            self.services[name].wait_until(lambda url=url: http_get(url), 120)
        self.log = started.enter_context(closing(KafkaLog(KafkaConfig(bootstrap), prefix=prefix)))

    def start(self, name):
        command, log_path = [*KERNELTIDE, name, "--port", self.ports[name]], f"{name}.log"
        process = Process(command, self.folder / log_path, env=self.env, cwd=self.folder)
        self._started.callback(process.kill)
        self.services[name] = process

    def ship(self, *jobs, rounds):
        """Write rounds as Kineto traces, and publish them with the agent."""
        batch = self.folder / f"traces-{next(self._batches)}"
        for (number, job), index in itertools.product(enumerate(jobs), rounds):
            write_job(job.round(index), batch / f"job{number}-round{index:03}")
        run([*KERNELTIDE, "agent", batch], env=self.env, cwd=self.folder, check=True)

    def send(self, pulses):
        """Publish pulses as a shipper does."""
        pipeline.send(self.log, [("cpu", codec.encode(pulse), pulse.key) for pulse in pulses])

    def delivered(self, workload):
        """What the webhook has been told about a workload, the copies' namespaces aside."""
        return [
            alert
            for alert in list(self.receiver.alerts)
            if alert["labels"].get("workload") == workload and "namespace" not in alert["labels"]
        ]

    def wait_for(self, workload, name, status, timeout_s=120):
        def matching():
            wanted = [a for a in self.delivered(workload) if a["labels"]["alertname"] == name]
            return next((alert for alert in wanted if alert["status"] == status), None)

        return self._wait(matching, f"{name} to be {status} for {workload}", timeout_s)

    def wait_for_captures(self, job, rounds):
        counter = f"max(kerneltide_captures_total{{workload={json.dumps(job.workload)}}})"
        self.settle(f"{counter} == {job.ranks * rounds}")

    def settle(self, promql):
        """Wait until a query has a result, and the alerts have been evaluated since."""
        self._wait(lambda: self.prometheus.query(promql), promql)
        seen = self._evaluated()
        for _ in range(2):
            seen = wait_until(lambda seen=seen: (now := self._evaluated()) != seen and now)

    def _wait(self, condition, what, timeout_s=120):
        def unless_crashed():
            assert not any(each.returncode for each in self.services.values()), "a service died"
            return condition()

        try:
            return wait_until(unless_crashed, timeout_s, what)
        except AssertionError as error:
            state = self.prometheus.query('{__name__=~"ALERTS|kerneltide_captures_total"}')
            logs = [each.output[-3000:] for each in self.services.values()]
            error.add_note("\n".join([f"Prometheus has {state}", *logs]))
            raise

    def _evaluated(self):
        groups = {group["name"]: group for group in self.prometheus.api("rules")["groups"]}
        return groups["kerneltide.alerts"]["lastEvaluation"]


def job(workload, *faults, ranks=4):
    start_ns = time.time_ns() - 3600 * 10**9
    return DemoJob(workload=workload, faults=faults, ranks=ranks, layers=1, start_ns=start_ns)
