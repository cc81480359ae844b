"""As much of the Dockerfile and compose.yaml as can be checked without a container engine."""

import re
import shutil
import tomllib

import yaml

from tests.helm.chart import CHART, render
from tests.support.pipeline import Scrape
from tests.support.processes import run
from tests.support.tools import ROOT
from tests.support.waiting import free_port

SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def mounts(service):
    """Paths of the checkout, by their place in the container."""
    pairs = (volume.split(":")[:2] for volume in SERVICES[service]["volumes"])
    return {inside: ROOT / outside for outside, inside in pairs if outside.startswith(".")}


def test_the_image_gets_what_the_build_reads_and_nothing_else():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, wheel = settings["project"], settings["tool"]["hatch"]["build"]["targets"]["wheel"]
    read = ["pyproject.toml", project["readme"], *project["license-files"]]
    read += [*wheel["packages"], *wheel["force-include"]]
    lines = re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.MULTILINE)
    copied = set(" ".join(lines).split())
    assert copied == {path.partition("/")[0] for path in read}
    first, *rest = (ROOT / ".dockerignore").read_text().split()
    assert first == "*" and {line[1:] for line in rest if line.startswith("!")} == copied


def test_the_image_and_the_chart_have_one_user():
    context = yaml.safe_load((CHART / "values.yaml").read_text())["podSecurityContext"]
    assert f"\nUSER {context['runAsUser']}:{context['runAsGroup']}\n" in DOCKERFILE


def test_the_manual_s_values_render():
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)
    objects = render(yaml.safe_load("".join(examples)))
    assert {"PrometheusRule/kt-kerneltide", "DaemonSet/kt-kerneltide-agent"} <= set(objects)


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service["ports"]]
    assert {port.partition(":")[0] for port in ports} == {"127.0.0.1"}


def test_prometheus_accepts_its_mounted_files(tool, tmp_path):
    for inside, outside in mounts("prometheus").items():
        target = tmp_path / inside.removeprefix("/etc/prometheus/")
        (shutil.copytree if outside.is_dir() else shutil.copy)(outside, target)
    done = run([tool("promtool"), "check", "config", tmp_path / "prometheus.yml"], check=True)
    assert "2 rule files found" in done.stdout


def test_grafana_is_pointed_at_mounted_dashboards():
    files = mounts("grafana")
    assert all(path.exists() for path in files.values())
    providers = files["/etc/grafana/provisioning/dashboards/kerneltide.yaml"].read_text()
    folder = yaml.safe_load(providers)["providers"][0]["options"]["path"]
    home = SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert (files[folder] / home.removeprefix(f"{folder}/")).is_file()


def test_the_command_runs_on_a_broker_with_these_settings(kafka_broker, service):
    ports = {number: free_port() for number in ("9092", "19092", "9093")}

    def on_loopback(text):
        return re.sub(r"[\w.]*:(\d+)", lambda found: f"127.0.0.1:{ports[found[1]]}", str(text))

    properties = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): on_loopback(value)
        for name, value in SERVICES["kafka"]["environment"].items()
    }
    del properties["log.dirs"]
    kafka_broker(properties=properties)
    own, port = SERVICES["kerneltide"], free_port()
    env = {name: on_loopback(value) for name, value in own["environment"].items()}
    process = service(*own["command"], "--port", port, env=env)
    process.wait_until(lambda: Scrape(port).total("kerneltide_captures_total"), 120)
