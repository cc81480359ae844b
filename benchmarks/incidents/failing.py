"""Jobs with steps of 0.1 s that hang, crash or leak, or only look as if they did.

    python failing.py NAME HEALTHY_S FAULTY_S

As in jobs.py, the line of each fault ends in a comment with its name. The last rank has the fault,
and a hang ends after two thirds of `FAULTY_S`. Every listener is on loopback.
"""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time

NAME, HEALTHY_S, FAULTY_S = sys.argv[1], float(sys.argv[2]), float(sys.argv[3])
STEP_S, PAUSE_S, LEAK_BYTES = 0.1, round(FAULTY_S * 2 / 3), 200_000
RANKS = {"hang": 3, "busy-loop": 1, "leak": 1, "idle-server": 1}.get(NAME, 2)
UNDER_TORCHRUN = ("killed-torchrun", "exception", "segfault", "cancelled")
kept = []


def save_shard():
    time.sleep(PAUSE_S)  # hang


def tokenize():
    ctypes.PyDLL(None).sleep(PAUSE_S)  # gil


def poll():
    until_s = time.time() + PAUSE_S
    while time.time() < until_s:
        sum(range(1_000))
        print("still waiting", file=sys.stderr) if time.time() % 1 < 0.01 else time.sleep(0.01)


def stop():
    subprocess.Popen(["sh", "-c", f"sleep {PAUSE_S}; kill -CONT {os.getpid()}"])
    os.kill(os.getpid(), signal.SIGSTOP)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_unnoticed():
    """A child keeps the connections open, so the others wait, as they do with NCCL."""
    if not os.fork():
        time.sleep(PAUSE_S)
        os._exit(0)
    die()


def parse_row():
    raise ValueError("a private value")  # exception


def decode_image():
    ctypes.string_at(0)  # segfault


def cancel():
    os.kill(os.getppid(), signal.SIGTERM)


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


def write_slowly():
    with tempfile.TemporaryFile() as file:
        for _ in range(PAUSE_S * 2):
            os.pwrite(file.fileno(), bytes(100_000), 0)
            time.sleep(0.5)


def evaluate(torch, model):
    until_s = time.time() + PAUSE_S
    with torch.no_grad():
        while time.time() < until_s:
            time.sleep(0.03)
            model(torch.zeros(8, 32))


def compile_slowly(torch):
    def backend(graph, inputs):
        time.sleep(PAUSE_S)
        return graph.forward

    torch.compile(lambda rows: rows.sin(), backend=backend)(torch.zeros(8))


def train():
    import torch
    import torch.distributed as dist

    class Model(torch.nn.Linear):
        def forward(self, rows):
            # As a host does that waits for its GPU.
            time.sleep(STEP_S)
            return super().forward(rows).square().mean()

    model, rank = Model(32, 8), int(os.environ.get("RANK", "0"))
    faults = {
        "hang": save_shard,
        "paused": save_shard,
        "gil": tokenize,
        "busy-loop": poll,
        "stopped": stop,
        "killed": die,
        "killed-torchrun": die,
        "unnoticed": die_unnoticed,
        "exception": parse_row,
        "segfault": decode_image,
        "cancelled": cancel,
        "ctrl-c": interrupt,
        "saving": write_slowly,
        "evaluating": lambda: evaluate(torch, model),
        "compiling": lambda: compile_slowly(torch),
        "idle-server": lambda: time.sleep(PAUSE_S),
    }
    if RANKS > 1:
        store = f"file://{os.environ['STORE']}"
        dist.init_process_group("gloo", init_method=store, rank=rank, world_size=RANKS)
        time.sleep(PAUSE_S * (NAME == "start-up" and rank == 0))
        dist.barrier()
    optimizer = NAME != "idle-server" and torch.optim.SGD(model.parameters(), lr=1e-3)
    onset = round(HEALTHY_S / STEP_S) if NAME != "start-up" else 0
    for step in range(onset + round((300 if NAME == "leak" else 30) / STEP_S)):
        if step == onset and rank == RANKS - 1:
            print(f"fault at {time.time_ns()}", flush=True)
            faults.get(NAME, int)()
        if step >= onset and NAME == "leak":
            kept.append(os.urandom(16) * (LEAK_BYTES // 16))
        loss = model(torch.zeros(8, 32))
        if optimizer:
            loss.backward()
            if RANKS > 1:
                dist.all_reduce(model.weight.grad)
            optimizer.step()
    if RANKS > 1:
        dist.destroy_process_group()


def launch():
    with tempfile.TemporaryDirectory() as folder:
        shared = {"WORLD_SIZE": str(RANKS), "STORE": f"{folder}/store", "GLOO_SOCKET_IFNAME": "lo"}
        env = os.environ | shared | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        if NAME in UNDER_TORCHRUN:
            meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={folder}/meeting"]
            meeting += ["--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
            torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
            subprocess.run([*torchrun, *meeting, *sys.argv], env=env, check=False)
            return
        command = [sys.executable, *sys.argv]
        for rank in [subprocess.Popen(command, env=env | {"RANK": str(r)}) for r in range(RANKS)]:
            rank.wait()


if __name__ == "__main__":
    train() if RANKS == 1 or "RANK" in os.environ else launch()
