"""Turns a rendered pod into a command for this machine, as a kubelet would for a container."""

import re
from typing import NamedTuple

_REFERENCE = re.compile(r"\$\$|\$\((\w+)\)")


class Launch(NamedTuple):
    command: list[str]
    env: dict[str, str]


def prepare(pod, objects, secrets, root, node):
    """The pod's one container, on a node that has no other pod."""
    return launches(pod, objects, secrets, root, root / "host", node)[-1]


def launches(pod, objects, secrets, root, host, node):
    """The pod's init containers and then its container.

    Their volumes are mounted under `root`, and the paths that they name are moved there too. The
    node's own folders are under `host`.
    """
    spec = pod["spec"]
    (container,) = spec["containers"]
    containers = [*spec.get("initContainers", ()), container]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    mounts = [mount["mountPath"] for each in containers for mount in each["volumeMounts"]]
    mounted = re.compile(rf"(^|=)(?=({'|'.join(mounts)})(/|$))")
    fields = {"spec.nodeName": node, "metadata.namespace": "gpus", "metadata.uid": root.name}

    def launch(container):
        env = {}

        def resolved(text):
            text = _REFERENCE.sub(lambda m: env.get(m[1], m[0]) if m[1] else "$", text)
            return mounted.sub(lambda m: f"{m[1]}{root}", text)

        for variable in container.get("env", ()):
            match variable:
                case {"value": text}:
                    env[variable["name"]] = resolved(text)
                case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                    env[variable["name"]] = secrets[name][key]
                case {"valueFrom": {"fieldRef": {"fieldPath": field}}}:
                    env[variable["name"]] = fields[field]
                case _:
                    raise AssertionError(f"unknown kind of variable: {variable}")
        for mount in container["volumeMounts"]:
            folder, volume = root / mount["mountPath"].lstrip("/"), volumes[mount["name"]]
            if "hostPath" in volume:
                _mount_from(host, volume, resolved(mount.get("subPathExpr", "")), folder)
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in _files(volume, objects, secrets).items():
                (folder / name).write_text(text)
        words = (*container["command"], *container.get("args", ()))
        return Launch([resolved(word) for word in words], env)

    return [launch(each) for each in containers]


def _mount_from(host, volume, below, folder):
    source = host / volume["hostPath"]["path"].lstrip("/")
    (source / below).mkdir(parents=True, exist_ok=True)
    (source / below).chmod(source.stat().st_mode)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        folder.symlink_to(source / below)


def probe_urls(pod):
    (container,) = pod["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    probes = [probe["httpGet"] for key, probe in container.items() if key.endswith("Probe")]
    return [f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}" for probe in probes]


def _files(volume, objects, secrets):
    match volume:
        case {"configMap": {"name": name}}:
            return objects[f"ConfigMap/{name}"]["data"]
        case {"secret": {"secretName": name, "items": items}}:
            return {item["path"]: secrets[name][item["key"]] for item in items}
    return {}
