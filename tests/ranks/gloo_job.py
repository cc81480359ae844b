"""Two real ranks on gloo. Each writes a trace without and with a delay on rank 1."""

import socket
import sys
import time

import torch
import torch.distributed as dist
from torch.profiler import profile, schedule

folder, rank, port, delay_s = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])
# Left to itself, the store would listen on every interface.
listener = socket.create_server(("127.0.0.1", port)).detach() if rank == 0 else None
store = dist.TCPStore("127.0.0.1", port, 2, rank == 0, master_listen_fd=listener)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
torch.set_num_threads(1)
layers = torch.nn.Sequential(*(torch.nn.Linear(128, 128) for _ in range(4)))
model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.1)
for name, extra_s in (("usual", 0), ("late", delay_s)):
    with profile(schedule=schedule(wait=0, warmup=2, active=5, repeat=1)) as profiler:
        for _ in range(7):
            time.sleep(0.1 + extra_s * rank)
            model(torch.randn(32, 128)).square().mean().backward()
            dist.broadcast(torch.zeros(1), 0)
            profiler.step()
    profiler.export_chrome_trace(f"{folder}/{name}/rank{rank}.json")
dist.destroy_process_group()
