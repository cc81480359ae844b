"""What the chart renders, and what it refuses."""

import json
import tomllib

import msgspec
import pytest
import yaml

from kerneltide.fleet.config import DriftConfig, FleetConfig
from kerneltide.fleet.usage.labels import MAX_LABELS, TAKEN
from monitoring.alerts import ALERTS
from monitoring.files import render as render_monitoring
from monitoring.records import RECORDS
from monitoring.rules import Site
from tests.helm.chart import CHART, EVERYTHING, helm, pods, render, template
from tests.support.processes import run
from tests.support.tools import ROOT

SITE = Site("https://gpus.example", "https://wiki.example/alerts?a=1&b=2", "0123")


@pytest.fixture(scope="module")
def everything():
    return render(everything=True)


@pytest.mark.parametrize("values", [[], ["--values", EVERYTHING]], ids=["defaults", "everything"])
def test_lint(values):
    done = helm("lint", "--strict", CHART, *values, check=True)
    assert "0 chart(s) failed" in done.stdout


def test_the_chart_has_the_package_s_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


def test_the_defaults_need_no_operator():
    kinds = {name.partition("/")[0] for name in render()}
    assert kinds == {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service", "ServiceAccount"}


def test_every_container_is_confined_bounded_and_probed(everything):
    assert set(pods(everything)) == {"linker", "simulator", "agent"}
    for pod in pods(everything).values():
        spec = pod["spec"]
        (container,) = spec["containers"]
        assert spec["securityContext"]["runAsNonRoot"]
        assert not spec["automountServiceAccountToken"] and not spec["enableServiceLinks"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["limits"]["memory"] and container["resources"]["requests"]
        assert {"startupProbe", "livenessProbe", "readinessProbe"} <= set(container)


def test_selectors_find_their_own_pods_whatever_labels_are_added():
    clash = {"app.kubernetes.io/component": "mine", "app.kubernetes.io/name": "mine"}
    objects = render({"commonLabels": clash, "linker": {"podLabels": clash}}, everything=True)
    labels = {name: pod["metadata"]["labels"] for name, pod in pods(objects).items()}
    monitor = objects.pop("ServiceMonitor/kt-kerneltide")["spec"]["selector"]["matchLabels"]
    selecting = {name: each for name, each in objects.items() if "selector" in each.get("spec", {})}
    assert len(selecting) == 8
    for name, each in selecting.items():
        selector = each["spec"]["selector"]
        wanted = selector.get("matchLabels", selector).items()
        assert [c for c in labels if wanted <= labels[c].items()] == [name.rpartition("-")[2]]
        assert monitor.items() <= each["metadata"]["labels"].items()


def test_network_policies_let_in_only_the_named_peers(everything):
    def peers(objects, component):
        spec = objects[f"NetworkPolicy/kt-kerneltide-{component}"]["spec"]
        pod = pods(objects)[component]
        assert spec["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        (port,) = pod["spec"]["containers"][0]["ports"]
        rules = spec.get("ingress", [])
        assert all(rule["ports"][0]["port"] == port["containerPort"] for rule in rules)
        return [[next(iter(peer)) for peer in rule["from"]] for rule in rules]

    assert peers(everything, "linker") == peers(everything, "agent") == [["namespaceSelector"]]
    assert peers(everything, "simulator") == [["namespaceSelector", "ipBlock"]]
    assert peers(render({"networkPolicy": {"enabled": True}}), "simulator") == []


def test_only_the_simulator_holds_the_page_s_token(everything):
    holders = [name for name, pod in pods(everything).items() if "page-login" in json.dumps(pod)]
    assert holders == ["simulator"]


def test_the_host_in_the_alerts_links_is_among_the_allowed():
    values = {"page": {"allowHosts": ["a.example"]}, "links": {"page": "https://b.example/gpus"}}
    pod = render(values)["Deployment/kt-kerneltide-simulator"]["spec"]["template"]["spec"]
    allowed = [word for word in pod["containers"][0]["args"] if word.startswith("--allow-host")]
    assert allowed == ["--allow-host=a.example", "--allow-host=b.example"]


def test_values_kept_from_an_earlier_release_render_the_same():
    """`helm upgrade --reuse-values` leaves out the defaults of values that are new."""
    without_new = {"page": None, "networkPolicy": None, "agent": {"enabled": True, "jobs": None}}
    assert render(without_new) == render({"agent": {"enabled": True}})


def test_settings_keep_their_types_and_restart_the_pods():
    config = {"drift": {"min_share": 1e-7, "context_kernels": '"<a>"\\d'}, "metrics": {}}
    config["metrics"]["max_series"] = 2_000_000
    objects = render({"config": config, "extraConfig": "[a.b]\nc = 1"})
    found = tomllib.loads(objects["ConfigMap/kt-kerneltide"]["data"]["kerneltide.toml"])
    assert found == config | {"a": {"b": {"c": 1}}}
    assert isinstance(found["metrics"]["max_series"], int)
    before, after = (pods(o)["simulator"]["metadata"]["annotations"] for o in (render(), objects))
    assert before["checksum/config"] != after["checksum/config"]


def test_thresholds_given_with_set_are_numbers_that_the_service_takes():
    given = "page_share=0.02,false_alert_rate=1e-5,min_share=.5,grace_seconds=9,context_kernels=e2"
    options = [f"--set=config.drift.{pair}" for pair in given.split(",")]
    done = helm("template", CHART, "--show-only", "templates/config.yaml", *options, check=True)
    found = tomllib.loads(yaml.safe_load(done.stdout)["data"]["kerneltide.toml"])
    assert msgspec.convert(found, FleetConfig).drift == DriftConfig(
        page_share=0.02, false_alert_rate=1e-5, min_share=0.5, grace_seconds=9, context_kernels="e2"
    )


def test_every_threshold_and_limit_can_be_set():
    config = json.loads(msgspec.json.encode(FleetConfig()))
    data = render({"config": config})["ConfigMap/kt-kerneltide"]["data"]
    assert tomllib.loads(data["kerneltide.toml"]) == config


def test_prometheus_gets_the_alerts_with_the_release_s_links(tool, tmp_path):
    objects = render({"grafana": {"alerts": {"enabled": False}}}, everything=True)
    assert "ConfigMap/kt-kerneltide-alerts" not in objects
    rule = objects["PrometheusRule/kt-kerneltide"]
    assert rule["metadata"]["labels"]["release"] == "stack"
    expected = yaml.safe_load(render_monitoring(SITE)["prometheus/alerts.yaml"])["groups"]
    assert rule["spec"]["groups"][1:] == expected
    (tmp_path / "rules.yaml").write_text(json.dumps(rule["spec"]))
    done = run([tool("promtool"), "check", "rules", tmp_path / "rules.yaml"], check=True)
    assert f"{len(ALERTS) + len(RECORDS)} rules found" in done.stdout


def test_alerts_in_grafana_are_not_in_prometheus_too(everything):
    (group,) = everything["PrometheusRule/kt-kerneltide"]["spec"]["groups"]
    assert [rule["record"] for rule in group["rules"]] == list(RECORDS)
    alerts = everything["ConfigMap/kt-kerneltide-alerts"]
    assert alerts["metadata"]["labels"]["grafana_alert"] == "1"
    expected = yaml.safe_load(render_monitoring(SITE)["grafana/alerts.yaml"])
    assert yaml.safe_load(alerts["data"]["kerneltide-alerts.yaml"]) == expected


def test_dashboards_arrive_whole(everything):
    found = everything["ConfigMap/kt-kerneltide-dashboards"]
    assert found["metadata"]["labels"]["grafana_dashboard"] == "1"
    files = {f"grafana/dashboards/{name}": text.strip() for name, text in found["data"].items()}
    assert files == {p: t.strip() for p, t in render_monitoring(SITE).items() if ".json" in p}


def test_chosen_labels_reach_the_rules_and_the_configuration():
    labels = ["cost-center", "9lives", *sorted(TAKEN)]
    for chosen in (labels[at : at + MAX_LABELS] for at in range(0, len(labels), MAX_LABELS)):
        values = {"config": {"metrics": {"labels": chosen}}, "prometheusRule": {"enabled": True}}
        found = render(values)
        expected = render_monitoring(Site(labels=tuple(chosen)))["prometheus/alerts.yaml"]
        groups = found["PrometheusRule/kt-kerneltide"]["spec"]["groups"][1:]
        assert (
            groups[0]["rules"][0]["expr"]
            == yaml.safe_load(expected)["groups"][0]["rules"][0]["expr"]
        )
        config = tomllib.loads(found["ConfigMap/kt-kerneltide"]["data"]["kerneltide.toml"])
        assert config["metrics"]["labels"] == chosen


def test_an_upgrade_leaves_the_replicas_to_the_autoscaler(everything):
    assert "replicas" not in everything["Deployment/kt-kerneltide-linker"]["spec"]
    target = everything["ScaledObject/kt-kerneltide-linker"]["spec"]["scaleTargetRef"]
    assert target == {"name": "kt-kerneltide-linker"}
    assert render()["Deployment/kt-kerneltide-linker"]["spec"]["replicas"] == 2


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"linker": {"replica": 3}}, "replica"),
        ({"agent": {"jobs": {"enabled": True}}}, "agent.enabled"),
        ({"networkPolicy": {"enabled": True}, "serviceMonitor": {"enabled": True}}, "prometheus"),
        ({"networkPolicy": {"page": [{"namespace": "ingress"}]}}, "namespace"),
        ({"page": {"allowHosts": ["$(HOME)"]}}, "allowHosts"),
        ({"kafka": {"bootstrap": ""}}, "bootstrap"),
        ({"kafka": {"bootstrap": "alice:secret@broker:9092"}}, "bootstrap"),
        ({"kafka": {"retention": {"cpus": "1d"}}}, "cpus"),
        ({"kafka": {"sasl": {"username": "alice"}}}, "secretName"),
        ({"kafka": {"sasl": {"mechanism": "GSSAPI"}}}, "mechanism"),
        ({"config": {"secrets": {"sasl_password": "x"}}}, "secrets"),
        ({"config": {"drift": {"pageShare": 0.02}}}, "pageShare"),
        ({"config": {"metrics": {"top_kernel": 40}}}, "top_kernel"),
        ({"links": {"page": "http://a/{{ b }}"}}, "page"),
        ({"linker": {"autoscaling": {"enabled": True}}}, "keda.prometheusUrl"),
        ({"linker": {"autoscaling": {"enabled": True, "maxReplicas": 13}}}, "kafka.partitions"),
        ({"linker": {"autoscaling": {"enabled": True, "maxReplicas": 1}}}, "minReplicas"),
    ],
)
def test_a_mistake_is_refused_by_name(values, named):
    done = template(values)
    assert done.returncode == 1 and named in done.stderr
