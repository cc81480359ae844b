"""The job of the trial capture: `python trial_job.py DEVICE FOLDER`.

It runs in the job's own Python, which may be 3.9 and has none of our dependencies. It writes what
it has found to FOLDER/facts.json before each step that could crash.
"""

from __future__ import annotations

import json
import os
import platform
import sys
import time
from typing import Any

#: It ends by itself if the doctor has been killed.
_LONGEST_S = 600


def main(device: str, folder: str) -> None:
    facts: dict[str, object] = {}

    def note(**found: object) -> None:
        facts.update(found)
        with open(os.path.join(folder, "facts.tmp"), "w") as file:
            json.dump(facts, file)
        os.replace(file.name, os.path.join(folder, "facts.json"))

    note(python=platform.python_version(), path=sys.executable, agent="kerneltide" in sys.modules)
    import torch

    builds = {name: getattr(torch.version, name, None) for name in ("cuda", "hip", "xpu")}
    note(torch=torch.__version__, built_for={name: str(v) for name, v in builds.items() if v})
    runtimes = {kind: getattr(torch, kind, None) for kind in ("cuda", "xpu")}
    usable = {kind: found for kind, found in runtimes.items() if found and found.is_available()}
    models = [r.get_device_name(i) for r in usable.values() for i in range(r.device_count())]
    device = device or next(iter(usable), "cpu")
    note(gpus=models, device=device)
    if facts["agent"]:
        _train(torch, device, os.path.join(folder, "running"))


def _train(torch: Any, device: str, running: str) -> None:
    torch.set_num_threads(1)
    model = torch.nn.Linear(64, 64).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.randn(64, 64, device=device)
    deadline_s = time.monotonic() + _LONGEST_S
    while os.path.exists(running) and time.monotonic() < deadline_s:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        time.sleep(0.01)


if __name__ == "__main__":
    main(*sys.argv[1:])
