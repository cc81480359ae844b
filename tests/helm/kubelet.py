"""Turns a rendered pod into a command for this machine, as a kubelet would for a container."""

import re
from typing import NamedTuple

_REFERENCE = re.compile(r"\$\$|\$\((\w+)\)")


class Launch(NamedTuple):
    command: list[str]
    env: dict[str, str]


def prepare(pod, objects, secrets, root, node):
    """Mount the pod's volumes under `root`, and move the paths that it names there too."""
    (container,) = pod["spec"]["containers"]
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    mounts = [mount["mountPath"] for mount in container["volumeMounts"]]
    for mount in container["volumeMounts"]:
        folder = root / mount["mountPath"].lstrip("/")
        folder.mkdir(parents=True)
        for name, text in _files(volumes[mount["name"]], objects, secrets).items():
            (folder / name).write_text(text)
    mounted = re.compile(rf"(^|=)(?=({'|'.join(mounts)})(/|$))")
    env = {}

    def resolved(text):
        text = _REFERENCE.sub(lambda m: env.get(m[1], m[0]) if m[1] else "$", text)
        return mounted.sub(lambda m: f"{m[1]}{root}", text)

    for variable in container["env"]:
        match variable:
            case {"value": text}:
                env[variable["name"]] = resolved(text)
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                env[variable["name"]] = secrets[name][key]
            case {"valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}:
                env[variable["name"]] = node
            case _:
                raise AssertionError(f"unknown kind of variable: {variable}")
    return Launch([resolved(word) for word in (*container["command"], *container["args"])], env)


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
