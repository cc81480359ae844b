"""The job of the examples, which knows nothing of the agent.

Files in its folder steer it: `stop` ends it, `hang-R` holds up rank R, and `raise-R` fails it.
"""

import os
import socket
import time

import torch
import torch.distributed as dist

rank = int(os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or 0)
ranks = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_NTASKS") or 1)
# As strict as a site may make it.
os.umask(0o077)
torch.set_num_threads(1)
model = torch.nn.Linear(64, 1)
if ranks > 1:
    # Left to themselves, gloo and the store would listen on every interface.
    os.environ["GLOO_SOCKET_IFNAME"], port = "lo", int(os.environ["MASTER_PORT"])
    listener = socket.create_server(("127.0.0.1", port)).detach() if rank == 0 else None
    store = dist.TCPStore("127.0.0.1", port, ranks, rank == 0, master_listen_fd=listener)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def load_batch():
    time.sleep(0.1)
    while os.path.exists(f"hang-{rank}"):
        time.sleep(0.1)
    if os.path.exists(f"raise-{rank}"):
        raise ValueError("a bad batch")
    return torch.randn(32, 64)


stop = torch.zeros(1)
while not stop.item():
    model(load_batch()).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    stop.fill_(os.path.exists("stop"))
    if ranks > 1:
        dist.broadcast(stop, 0)
if ranks > 1:
    dist.destroy_process_group()
print("finished")
