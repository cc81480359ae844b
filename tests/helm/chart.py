"""Renders the chart with the real helm."""

import json
import os

import yaml

from tests.support.processes import run
from tests.support.tools import ROOT, tool

CHART = ROOT / "helm" / "kerneltide"
EVERYTHING = ROOT / "tests" / "helm" / "everything.yaml"


def helm(*args, env=None, **options):
    # An empty configuration, so that helm can never reach the developer's own cluster.
    return run([tool("helm"), *args], env={"KUBECONFIG": os.devnull} | (env or {}), **options)


def template(values=None, *, everything=False, release="kt", namespace="gpus"):
    files = ["--values", EVERYTHING] if everything else []
    command = ["template", release, CHART, "--namespace", namespace, *files, "--values", "-"]
    return helm(*command, input=json.dumps(values or {}))


def render(values=None, **options):
    """The objects, by "Kind/name"."""
    done = template(values, **options)
    assert done.returncode == 0, done.stderr
    objects = [each for each in yaml.safe_load_all(done.stdout) if each]
    named = {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}
    assert len(named) == len(objects), "two objects have one name"
    return named


def example(name):
    return yaml.safe_load((ROOT / "examples" / "kubernetes" / f"{name}.yaml").read_text())


def pods(objects):
    """The pod templates, by component."""
    templates = [o["spec"]["template"] for o in objects.values() if "template" in o.get("spec", {})]
    return {t["metadata"]["labels"]["app.kubernetes.io/component"]: t for t in templates}
