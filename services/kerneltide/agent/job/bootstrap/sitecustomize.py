"""Python runs this at start-up in the processes of `kerneltide agent -- COMMAND`."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load(name: str, folders: "list[str]") -> None:
    spec = PathFinder.find_spec(name, folders)
    if spec and spec.loader:
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _arm() -> None:
    # Only the package is borrowed from the launcher's environment. Its neighbours there, such
    # as NumPy, would shadow the job's own.
    _load("kerneltide", [os.path.normpath(os.path.join(_HERE, *[os.pardir] * 4))])
    from kerneltide.agent.job.automatic import arm

    arm()


sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
if "KERNELTIDE_JOB_SETTINGS" in os.environ:
    try:
        _arm()
    except Exception as error:
        print("kerneltide: this Python runs without the agent:", error, file=sys.stderr)
# The environment may have a sitecustomize of its own, which this one has hidden.
_load("sitecustomize", sys.path)
