"""Eight ranks on gloo, which the agent is made to take for a large job with two ranks a node."""

import multiprocessing
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

import kerneltide
from kerneltide.agent.job import rotation

RANKS = 8


def train(rank):
    dist.init_process_group(
        "gloo", Path("meeting").absolute().as_uri(), rank=rank, world_size=RANKS
    )
    with kerneltide.Agent("w", budget=1.0, min_interval_s=3, rotation_s=18) as agent:
        for _ in range(110):
            time.sleep(0.2)
            dist.all_reduce(torch.ones(8))
            agent.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rotation.SMALL_JOB, rotation._NODE = 4, 2
    fork = multiprocessing.get_context("fork")
    others = [fork.Process(target=train, args=(rank,)) for rank in range(1, RANKS)]
    for process in others:
        process.start()
    train(0)
    for process in others:
        process.join()
        assert process.exitcode == 0
