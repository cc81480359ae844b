"""A data-parallel job that knows nothing of the agent. It trains until a file appears."""

import os
import socket
import sys
import time

import torch
import torch.distributed as dist

stop_file, slow_rank, port = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
# Left to itself, the store would listen on every interface.
listener = socket.create_server(("127.0.0.1", port)).detach() if rank == 0 else None
store = dist.TCPStore("127.0.0.1", port, ranks, rank == 0, master_listen_fd=listener)
dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
torch.manual_seed(0)
layers = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
stop = torch.zeros(1)
while not stop.item():
    time.sleep(0.08 if rank == slow_rank else 0.01)
    model(torch.randn(32, 64)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    stop.fill_(os.path.exists(stop_file))
    dist.broadcast(stop, 0)
dist.destroy_process_group()
print("finished")
