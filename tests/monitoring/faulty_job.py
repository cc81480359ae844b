"""Two ranks whose steps mostly sleep for 0.1 s. A fault is on while a file of its name exists.

python faulty_job.py FOLDER
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

FOLDER = Path(sys.argv[1])

if "RANK" not in os.environ:
    command = [sys.executable, *sys.argv]
    shared = os.environ | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen(command, env=shared | {"RANK": rank}) for rank in "01"]
    sys.exit(max(rank.wait() for rank in ranks))

RANK, LAUNCHER = int(os.environ["RANK"]), os.getppid()


def augment(batch):
    if (FOLDER / "slow").exists():
        time.sleep(0.021)  # slow
    return batch


def save_shard():
    while RANK == 1 and os.path.exists(FOLDER / "hang"):
        time.sleep(0.5)  # hang
    if RANK == 1 and (FOLDER / "crash").exists():
        raise ValueError("a row of the user's data")  # crash


dist.init_process_group("gloo", init_method=f"file://{FOLDER}/store", rank=RANK, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
while os.getppid() == LAUNCHER:
    time.sleep(0.1)
    model(augment(torch.randn(8, 32))).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    save_shard()
