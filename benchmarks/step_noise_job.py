"""Trains a small transformer, and prints each step's wall time in microseconds.

    python step_noise_job.py SECONDS

After its work on the host, a step sleeps as if it waited for a GPU. Imports nothing of ours.
"""

import sys
import time

import torch

WAIT_S = 0.09

torch.set_num_threads(1)
model = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
optimizer = torch.optim.AdamW(model.parameters())
until_s = time.monotonic() + float(sys.argv[1])
while time.monotonic() < until_s:
    began_ns = time.perf_counter_ns()
    model(torch.randn(8, 32, 64)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    time.sleep(WAIT_S)
    print((time.perf_counter_ns() - began_ns) // 1000)
