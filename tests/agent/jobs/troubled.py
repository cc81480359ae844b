"""Jobs that slow down, hang and die. Most are forked from one process, to import PyTorch once.

Each forked job is a rank of its own, numbered by its place in the list that `side_by_side` gets.
"""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch._dynamo  # The first optimizer imports it, which takes seconds.
import torch.distributed as dist

torch.set_num_threads(1)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
SPOOL = Path(os.environ["KERNELTIDE_SPOOL"])
steps = []
recording = torch.autograd._profiler_enabled


def trainer():
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step():
        model(torch.ones(4)).sum().backward()
        optimizer.step()

    return step


def shipped(text=""):
    """The last beat that the shipper has taken from this process, if that holds `text`."""
    for path in SPOOL.glob("*/live/*.last"):
        with contextlib.suppress(FileNotFoundError):
            beat = path.read_text()
            if f'"pid": {os.getpid()}}}' in beat and text in beat:
                return path
    return None


def until(condition, work=lambda: None):
    deadline_s = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline_s
        work()
        time.sleep(0.1)


def run_a_while():
    steps.append(step := trainer())
    until(lambda: shipped("run_a_while"), step)
    return step


def side_by_side(*jobs):
    children = []
    # Or each child would copy the whole heap when it exits.
    gc.freeze()
    for rank, job in enumerate(jobs):
        if not (pid := os.fork()):
            os.environ["RANK"] = str(rank)
            job()
            return
        children.append(pid)
    for pid in children:
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


# Ways to end


def raises():
    raise ValueError("a secret of the job's")


def out_of_memory():
    torch.empty(2**60, dtype=torch.uint8)


def exits_while_handling():
    try:
        raises()
    except ValueError:
        sys.exit(1)


def outlives_an_exit():
    with contextlib.suppress(SystemExit):
        sys.exit(2)
    for _ in range(3):
        steps[0]()


def exit_unseen():
    raise SystemExit(4)


def killed_with_a_worker_left():
    beat = shipped()
    if not os.fork():
        until(lambda: not beat.exists())
        os._exit(0)
    os.kill(os.getpid(), signal.SIGKILL)


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


ENDINGS = {
    "clean": lambda: None,
    "raises": raises,
    "out_of_memory": out_of_memory,
    "exits_while_handling": exits_while_handling,
    "outlives_an_exit": outlives_an_exit,
    "exit": lambda: sys.exit(3),
    "exit_unseen": exit_unseen,
    "interrupt": lambda: signal.default_int_handler(signal.SIGINT, None),
    "terminated": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "killed": killed_with_a_worker_left,
    "segfault": segfault,
}


def endings():
    def job(end):
        run_a_while()
        end()

    def in_a_child(end):
        child = multiprocessing.get_context("fork").Process(target=job, args=(end,))
        child.start()
        child.join()

    def spawned():
        with contextlib.suppress(torch.multiprocessing.ProcessRaisedException):
            torch.multiprocessing.start_processes(lambda _: job(raises), start_method="fork")

    def recorded():
        from torch.distributed.elastic.multiprocessing.errors import record

        record(job)(raises)

    def launches():
        """Its worker has no agent, so the shipper leaves its word on that worker alone."""
        # Word is left only once some process of the job has begun to report.
        while not any(Path(os.environ["KERNELTIDE_SPOOL"]).glob("*/live")):
            time.sleep(0.05)
        torch.multiprocessing.start_processes(
            lambda _: os.kill(os.getpid(), signal.SIGKILL), start_method="fork"
        )

    plain = [lambda end=end: job(end) for end in ENDINGS.values()]
    side_by_side(*plain, lambda: in_a_child(raises), spawned, recorded, launches)


# Where the time goes


def augment():
    time.sleep(0.06)


def save_shard():
    Path(f"shard-{os.getpid()}").write_bytes(bytes(5_000_000))
    time.sleep(3)


def slow_function():
    step = run_a_while()
    for number in range(100):
        augment()
        time.sleep(0.02)
        if number == 70:
            save_shard()
        step()


def collects_and_leaks():
    step, kept = run_a_while(), []
    size_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size_bytes + 2**30, resource.RLIM_INFINITY))
    gc.unfreeze()
    for _ in range(8):
        kept.append(b"x" * 10_000_000)
        gc.collect()
        time.sleep(0.2)
        step()


class Leaky(torch.utils.data.IterableDataset):
    def __iter__(self):
        kept = []
        while True:
            kept.append(b"x" * 2_000_000)
            yield 1


def worker_leaks():
    step = run_a_while()
    for _ in zip(range(50), torch.utils.data.DataLoader(Leaky(), num_workers=1)):
        time.sleep(0.1)
        step()


def wait_for_release():
    until(Path("release").exists)


def holds_the_gil():
    step = run_a_while()
    ctypes.PyDLL(None).open(b"gil.fifo", os.O_RDONLY)
    step()


def stops():
    step = run_a_while()
    Path("stopped.pid").write_text(str(os.getpid()))
    os.kill(os.getpid(), signal.SIGSTOP)
    step()


def troubles():
    os.mkfifo("gil.fifo")
    side_by_side(slow_function, collects_and_leaks, worker_leaks, holds_the_gil, stops)


# Collectives


def join(store, size):
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    return rank


def late_rank():
    store = Path(tempfile.mkdtemp(dir=".")).resolve() / "store"

    def job():
        rank = join(store, 3)
        # Rank 2 is in the second pair only, so its flight recorder has other numbers for groups.
        pairs = dist.new_group([0, 1]), dist.new_group([1, 2])
        run_a_while()
        for pair, count in zip(pairs, (3, 5)):
            for _ in range(count):
                dist.all_reduce(torch.ones(1), group=pair)
        for _ in range(7):
            dist.all_reduce(torch.ones(1))
        if rank == 2:
            wait_for_release()
        # Rank 1 waits outside of torch.distributed's functions, as in a backward pass.
        work = dist.all_reduce(torch.ones(1), async_op=rank == 1)
        if work:
            work.wait()
        dist.barrier()
        dist.destroy_process_group()

    side_by_side(job, job, job)


def collective_outlasts_a_capture():
    """Rank 0 always has a collective under way when a step ends, since rank 1 is a step behind."""
    store = Path(tempfile.mkdtemp(dir=".")).resolve() / "store"

    def job():
        rank, step = join(store, 2), trainer()
        other, works, captures, was = dist.new_group([0, 1]), [], torch.zeros(1), False
        while captures < 2:
            if rank == 0:
                works.append(dist.all_reduce(torch.ones(1), async_op=True))
                if len(works) > 1:
                    works.pop(0).wait()
            elif works:
                dist.all_reduce(torch.ones(1))
            else:
                works.append(None)
            time.sleep(0.05)
            step()
            captures += was and not recording()
            was = recording()
            dist.broadcast(captures, 0, group=other)
        works[0].wait() if rank == 0 else dist.all_reduce(torch.ones(1))
        dist.barrier()
        dist.destroy_process_group()

    side_by_side(job, job)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
