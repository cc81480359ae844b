"""Trains a small model on the CPU under the profiler, and prints PyTorch's own figures."""

import json
import sys

import torch
from torch import nn
from torch.profiler import profile


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(64, 4096, bias=False), nn.Linear(4096, 64, bias=False)

    def forward(self, x):
        return self.down(torch.tanh(self.up(x)))


torch.set_num_threads(1)
model, batch = nn.Sequential(Block(), Block(), Block()), torch.ones(512, 64)
with profile(profile_memory=True):
    # On the host, PyTorch counts a tensor only if some profiler saw it being made.
    earlier = torch.ones(1 << 20)
with profile(profile_memory=True, record_shapes=True, with_stack=True) as profiler:
    for _ in range(2):
        model.zero_grad()
        model(batch).sum().backward()
profiler.export_chrome_trace(sys.argv[1])
sizes = [e.nbytes() for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
print(json.dumps({"sizes": sizes, "earlier": earlier.nbytes, "hidden": 512 * 4096 * 4}))
