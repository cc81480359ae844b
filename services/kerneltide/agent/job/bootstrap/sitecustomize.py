"""Python runs this at start-up in the processes of `kerneltide agent -- COMMAND`.

`kerneltide agent --install DIR` puts a copy in DIR, beside the package and the job's settings.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_HERE = os.path.dirname(os.path.abspath(__file__))
_VARIABLE = "KERNELTIDE_JOB_SETTINGS"
_SETTINGS = os.path.join(_HERE, "kerneltide-job.json")
_INSTALLED = os.path.exists(_SETTINGS)


def _load(name: str, folders: "list[str]") -> None:
    spec = PathFinder.find_spec(name, folders)
    if spec and spec.loader:
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _arm() -> None:
    if _VARIABLE not in os.environ:
        with open(_SETTINGS, encoding="utf-8") as file:
            os.environ[_VARIABLE] = file.read()
    # Only the package is borrowed from the launcher's environment. Its neighbours there, such
    # as NumPy, would shadow the job's own.
    above = os.path.normpath(os.path.join(_HERE, *[os.pardir] * 4))
    _load("kerneltide", [_HERE if _INSTALLED else above])
    from kerneltide.agent.job.automatic import arm

    arm()


sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
if _INSTALLED or _VARIABLE in os.environ:
    try:
        _arm()
    except Exception as error:
        print("kerneltide: this Python runs without the agent:", error, file=sys.stderr)
# The environment may have a sitecustomize of its own, which this one has hidden.
_load("sitecustomize", sys.path)
