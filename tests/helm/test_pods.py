"""The rendered commands, variables and files start the real services on a secured Kafka."""

import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from kerneltide.demo.job import DemoJob
from kerneltide.demo.kineto import write_job
from tests.helm import kubelet
from tests.helm.chart import pods, render
from tests.support.pipeline import Scrape
from tests.support.processes import run
from tests.support.waiting import free_port, http_get, wait_until

PASSWORD = "c0rrect-h0rse"
WORKLOAD = "it's $(NODE_NAME) $$ day"


@pytest.fixture
def pem(tmp_path):
    for name, key in (("broker", "-nodes"), ("client", "-passout pass:staple")):
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2 {key}"
            f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
            f" -keyout {name}.key -out {name}.crt"
        )
        run(command.split(), cwd=tmp_path, check=True)
    return lambda name: (tmp_path / name).read_text()


@pytest.fixture
def address(pem, kafka_broker, tmp_path):
    """A listener that demands a client certificate and a login."""
    (tmp_path / "broker.pem").write_text(pem("broker.key") + pem("broker.crt"))
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tmp_path / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": tmp_path / "client.crt",
        "sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.sasl_ssl.ssl.client.auth": "required",
        "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
    }
    user = ["--add-scram", f"SCRAM-SHA-256=[name=alice,password={PASSWORD}]"]
    broker = kafka_broker(properties=properties, listeners=["SASL_SSL"], format_args=user)
    return broker.addresses["SASL_SSL"]


def values_for(address):
    return {
        "listenAddress": "127.0.0.1",
        "kafka": {
            "bootstrap": address,
            "partitions": 2,
            "replication": 1,
            "retention": {"raw": "7d", "summaries": "forever"},
            "retentionBytes": {"raw": "1 GiB"},
            "tls": {
                "enabled": True,
                "ca": {"secretName": "authority", "key": "root.pem"},
                "client": {"secretName": "client", "passwordKey": "passphrase"},
            },
            "sasl": {"secretName": "login", "mechanism": "SCRAM-SHA-256"},
        },
        "config": {"metrics": {"top_kernels": 2}, "drift": {"page_share": 0.02}},
        "linker": {
            "port": free_port(),
            "stateLimit": "256MiB",
            "autoscaling": {"enabled": True, "maxReplicas": 2},
        },
        "simulator": {"port": free_port()},
        "page": {"token": {"secretName": "page", "key": "word"}, "allowHosts": ["gpus.example"]},
        "agent": {"enabled": True, "port": free_port(), "workload": WORKLOAD},
        "keda": {"prometheusUrl": "http://prometheus.example"},
    }


def test_a_trace_on_a_node_reaches_the_metrics(address, pem, service, cli, prometheus, tmp_path):
    client = {"tls.crt": pem("client.crt"), "tls.key": pem("client.key"), "passphrase": "staple"}
    secrets = {
        "authority": {"root.pem": pem("broker.crt")},
        "client": client,
        "login": {"username": "alice", "password": PASSWORD},
        "page": {"word": "open-sesame"},
    }
    values = values_for(address)
    objects = render(values)
    home = tmp_path / "home"
    home.mkdir()
    processes, launches = {}, {}
    for name, pod in pods(objects).items():
        launches[name] = launch = kubelet.prepare(pod, objects, secrets, tmp_path / name, "node-7")
        assert launch.command[0] == "kerneltide"
        outside = dict.fromkeys(("HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"), home)
        processes[name] = service(*launch.command[1:], env=launch.env | outside, cwd=home)
    for name, pod in pods(objects).items():
        for url in kubelet.probe_urls(pod):
            processes[name].wait_until(lambda url=url: http_get(url), 120, url)

    captures = DemoJob(ranks=2, layers=1).round(0)
    write_job(captures, tmp_path / "agent" / "traces")
    events, port = sum(len(capture.gpu) for capture in captures), values["simulator"]["port"]
    linked = {"workload": WORKLOAD, "outcome": "linked"}
    wait_until(lambda: Scrape(port).total("kerneltide_gpu_events_total", **linked) == events, 120)

    scrape = Scrape(port)
    assert scrape.total("kerneltide_gpu_info", host="node-7") == 2
    assert scrape.total("kerneltide_stage_partitions", stage="fleet") == 2
    assert sum(s.name == "kerneltide_kernel_time_seconds_total" for s in scrape.samples) == 2 + 1
    linker = Scrape(values["linker"]["port"])
    assert linker.total("kerneltide_linker_state_limit_bytes") == 256 << 20

    def page_status(host, token):
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            headers = {"Host": host, "Authorization": f"Bearer {token}"}
            connection.request("GET", "/api/v1/fleet", headers=headers)
            return connection.getresponse().status

    assert page_status("gpus.example", "open-sesame") == 200
    assert page_status("gpus.example", "a-guess") == 401
    assert page_status("other.example", "open-sesame") == 403

    # As the chart's notes advise: a command in the pod needs no options to find the log.
    done = cli("replay", "--format=json", env=launches["simulator"].env, check=True)
    assert sum(gpu["gpu_events"] for gpu in json.loads(done.stdout)["gpus"]) == events

    # With the labels that the Prometheus operator gives to a ServiceMonitor's targets.
    labels = {"namespace": "gpus", "service": "kt-kerneltide-linker"}
    targets = [{"targets": [f"127.0.0.1:{values['linker']['port']}"], "labels": labels}]
    server = prometheus(config={"scrape_configs": [{"job_name": "j", "static_configs": targets}]})
    (trigger,) = objects["ScaledObject/kt-kerneltide-linker"]["spec"]["triggers"]
    wait_until(lambda: server.value(trigger["metadata"]["query"]) == 0, what="the scaler's query")

    for name, pod in pods(objects).items():
        assert processes[name].stop(pod["spec"]["terminationGracePeriodSeconds"]) == 0
        assert PASSWORD not in processes[name].output
    assert not list(home.iterdir()), "a service wrote to what is read-only in its container"
