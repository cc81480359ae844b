"""A real kube-apiserver, with its etcd, accepts the chart. There is no node, so no pod runs."""

import json
import secrets
import ssl
import urllib.error
import urllib.request
from contextlib import ExitStack

import pytest

from tests.helm.chart import CHART, EVERYTHING, example, helm, pods, render
from tests.support.processes import Process, run
from tests.support.waiting import free_port

CUSTOM_KINDS = {
    "ServiceMonitor": ("monitoring.coreos.com", "v1", ["selector", "endpoints"]),
    "PrometheusRule": ("monitoring.coreos.com", "v1", ["groups"]),
    "ScaledObject": ("keda.sh", "v1alpha1", ["scaleTargetRef", "triggers"]),
}


class Cluster:
    def __init__(self, folder, port):
        self.url = f"https://127.0.0.1:{port}"
        self.token = secrets.token_hex(16)
        self.kubeconfig = folder / "kubeconfig"
        certificate = folder / "server.crt"
        config = {
            "clusters": [
                {
                    "name": "test",
                    "cluster": {"server": self.url, "certificate-authority": str(certificate)},
                }
            ],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))
        self.kubeconfig.chmod(0o600)
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)

    def call(self, path, body=None):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        request = urllib.request.Request(
            self.url + path, body and json.dumps(body).encode(), headers
        )
        try:
            with self._opener.open(request, timeout=60) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            raise OSError(error.read().decode()) from None

    def helm(self, *args, **options):
        cache = self.kubeconfig.with_name("cache")
        return helm(*args, "--kubeconfig", self.kubeconfig, env={"KUBECACHEDIR": cache}, **options)

    def create_strictly(self, each):
        """A dry run that also refuses fields which the server does not know."""
        version, namespace = each["apiVersion"], each["metadata"]["namespace"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        plural = each["kind"].lower().replace("policy", "policie") + "s"
        path = f"{root}/namespaces/{namespace}/{plural}"
        return json.loads(self.call(f"{path}?dryRun=All&fieldValidation=Strict", each))


@pytest.fixture(scope="module")
def cluster(tool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    openssl = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test"
    openssl += " -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt"
    run(openssl.split(), cwd=folder, check=True)
    port, store, peer = free_port(), *(f"http://127.0.0.1:{free_port()}" for _ in range(2))
    cluster = Cluster(folder, port)
    (folder / "tokens").write_text(f"{cluster.token},admin,admin,system:masters\n")
    commands = {
        "etcd": f"--data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store}"
        f" --listen-peer-urls={peer} --initial-advertise-peer-urls={peer}"
        f" --initial-cluster=default={peer}",
        "kube-apiserver": f"--etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port}"
        " --advertise-address=127.0.0.1 --endpoint-reconciler-type=none"
        " --tls-cert-file=server.crt --tls-private-key-file=server.key --cert-dir=."
        " --token-auth-file=tokens --authorization-mode=RBAC"
        " --service-account-issuer=https://issuer.invalid --service-account-key-file=server.key"
        " --service-account-signing-key-file=server.key --service-cluster-ip-range=10.0.0.0/24",
    }
    with ExitStack() as started:
        for name, flags in commands.items():
            server = Process([tool(name), *flags.split()], folder / f"{name}.log", cwd=folder)
            started.callback(server.kill)
        server.wait_until(lambda: cluster.call("/readyz"), 180)
        for kind, (group, version, required) in CUSTOM_KINDS.items():
            definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            cluster.call(definitions, definition(kind, group, version, required))
            listing = f"/apis/{group}/{version}/{kind.lower()}s"
            server.wait_until(lambda listing=listing: cluster.call(listing))
        yield cluster


def definition(kind, group, version, required):
    """A stand-in for an operator's own definition: it checks metadata and the main fields."""
    spec = {"type": "object", "required": required, "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return {
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def make_namespace(cluster, name, **labels):
    cluster.call("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})


@pytest.mark.parametrize("release", ["kt", "123", "a.b-" + "c" * 49])
def test_every_object_passes_strict_validation(cluster, release):
    namespace = release[:3].replace(".", "")
    make_namespace(cluster, namespace)
    objects = render(everything=True, release=release, namespace=namespace)
    assert {cluster.create_strictly(each)["kind"] for each in objects.values()} > set(CUSTOM_KINDS)

    deployment = next(each for each in objects.values() if each["kind"] == "Deployment")
    deployment["spec"]["replica"] = 1
    with pytest.raises(OSError, match="unknown field"):
        cluster.create_strictly(deployment)


def test_the_example_jobs_pass_strict_validation(cluster):
    make_namespace(cluster, "training")
    job = example("job")
    job["metadata"]["namespace"] = "training"
    # The operator makes pods from a PyTorchJob's templates, as Kubernetes does from a Job's.
    replicas = example("pytorchjob")["spec"]["pytorchReplicaSpecs"].values()
    for template in (job["spec"]["template"], *(each["template"] for each in replicas)):
        job["spec"]["template"] = {"spec": template["spec"] | {"restartPolicy": "Never"}}
        assert cluster.create_strictly(job)["kind"] == "Job"


def test_install_upgrade_and_uninstall(cluster):
    release = ("kt", "--namespace", "release")
    done = cluster.helm("install", *release, CHART, "--create-namespace", check=True)
    assert "Nobody will be alerted" in done.stdout
    done = cluster.helm("upgrade", *release, CHART, "--values", EVERYTHING, check=True)
    assert "Grafana evaluates the alerts" in done.stdout
    agents = "/apis/apps/v1/namespaces/release/daemonsets"
    assert len(json.loads(cluster.call(agents))["items"]) == 1
    cluster.helm("uninstall", *release, check=True)
    assert json.loads(cluster.call(agents))["items"] == []


def test_the_services_meet_the_restricted_pod_security_standard(cluster):
    make_namespace(cluster, "strict", **{"pod-security.kubernetes.io/enforce": "restricted"})
    objects = render(everything=True, namespace="strict")
    accounts = "/api/v1/namespaces/strict/serviceaccounts"
    cluster.call(accounts, objects["ServiceAccount/kt-kerneltide"])

    def admit(component):
        pod = pods(objects)[component] | {"apiVersion": "v1", "kind": "Pod"}
        pod["metadata"] |= {"name": component, "namespace": "strict"}
        return cluster.create_strictly(pod)["status"]["phase"]

    assert admit("linker") == admit("simulator") == "Pending"
    with pytest.raises(OSError, match=r"violates PodSecurity.* restricted volume types"):
        admit("agent")
