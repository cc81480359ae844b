"""A Python as a training image has it: PyTorch and what that requires, and nothing else."""

import json
from pathlib import Path

from tests.support.processes import run

_FIND = """
import importlib.metadata as metadata, importlib.util, json, re
seen, waiting = set(), ["torch"]
canonical = lambda name: re.sub(r"[-_.]+", "-", name).lower()
while waiting:
    name = canonical(waiting.pop())
    if name not in seen and any(metadata.distributions(name=name)):
        seen.add(name)
        needs = [line for line in metadata.requires(name) or () if "extra" not in line]
        waiting += [re.match(r"[\\w.-]+", line)[0] for line in needs]
owners = metadata.packages_distributions()
modules = {module for module, names in owners.items() if seen & set(map(canonical, names))}
specs = filter(None, map(importlib.util.find_spec, modules | {n.replace("-", "_") for n in seen}))
print(json.dumps([(s.submodule_search_locations or [s.origin])[0] for s in specs]))
"""
_LACKS = """
import importlib.util as util
assert not any(map(util.find_spec, ["kerneltide", "kafka", "msgspec", "numpy", "typer"]))
"""


def make(torch_python, folder):
    run([torch_python, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for path in set(
        map(Path, json.loads(run([torch_python, "-I", "-c", _FIND], check=True).stdout))
    ):
        (packages / path.name).symlink_to(path)
    run([folder / "bin" / "python", "-I", "-c", _LACKS], check=True)
    return folder / "bin"
