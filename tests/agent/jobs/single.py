"""Small jobs, each of which does something that an agent has to put up with."""

import hashlib
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, schedule

DEVICE = os.environ.get("JOB_DEVICE", "cpu")
torch.set_num_threads(1)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Dropout(), torch.nn.Linear(32, 1))
model.to(DEVICE)
recording = torch.autograd._profiler_enabled


def backward():
    time.sleep(0.005)
    loss = model(torch.randn(8, 16, device=DEVICE)).square().mean()
    loss.backward()
    return loss.item()


def until(condition, work):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        work()


def one_capture(work):
    until(recording, work)
    until(lambda: not recording(), work)


def agent_and_step(min_interval_s=0):
    import kerneltide

    options = {"budget": 1, "min_interval_s": min_interval_s, "labels": {"release": 7}}
    agent = kerneltide.Agent("w", device=DEVICE, **options)
    return agent, lambda: (backward(), agent.step())


def own_profiler():
    agent, step = agent_and_step()
    with agent:
        until(recording, step)
        plan = schedule(wait=0, warmup=400, active=2, repeat=1)
        with profile(activities=[ProfilerActivity.CPU], schedule=plan) as theirs:
            for _ in range(402):
                step()
                theirs.step()
        print("their addmm calls:", sum(e.name == "aten::addmm" for e in theirs.events()))
        until(recording, step)
        thread = threading.Thread(target=profile_aside)
        thread.start()
        until(lambda: not thread.is_alive(), step)
        one_capture(step)


def profile_aside():
    with torch.autograd.profiler.profile() as theirs:
        torch.ones(1).sin()
    print("their sin calls:", sum(e.name == "aten::sin" for e in theirs.function_events))


def full_inbox():
    import kerneltide

    with kerneltide.Agent("w", budget=1, min_interval_s=0, spool_bytes=200_000) as agent:
        (inbox,) = Path(os.environ["KERNELTIDE_SPOOL"]).glob("*/inbox")
        (inbox / "ballast").write_bytes(bytes(100_000))
        for _ in range(700):
            backward()
            agent.step()
            assert not recording()


def fork_and_evaluate():
    agent, step = agent_and_step()

    def child():
        for _ in range(20):
            agent.step()
        agent.close()
        sys.exit(3 if recording() else 0)

    with agent:
        until(recording, step)
        worker = multiprocessing.get_context("fork").Process(target=child)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
        until(recording, step)
        until(lambda: not recording(), backward)
        one_capture(step)


def start_an_epoch():
    next(iter(torch.utils.data.DataLoader(range(4), num_workers=1, multiprocessing_context="fork")))


def disturbed_request():
    agent, step = agent_and_step(min_interval_s=10**6)
    ask = [sys.executable, "-m", "kerneltide", "capture", "--workload", "w", "--steps", "5"]
    with agent:
        one_capture(step)
        with profile(activities=[ProfilerActivity.CPU]):
            subprocess.run(ask, check=True)
            spool = Path(os.environ["KERNELTIDE_SPOOL"])
            until(lambda: list(spool.glob("*/requests/*.json")), step)
            for _ in range(150):
                step()
        until(recording, step)
        start_an_epoch()
        one_capture(step)


def short_epochs():
    agent, step = agent_and_step()
    with agent:
        for _ in range(3):
            until(recording, step)
            start_an_epoch()


def crash():
    """Its optimizer is compiled for the second capture."""
    optimizer = torch.optim.SGD(model.parameters())
    for update in (optimizer.step, torch.compile(optimizer.step, backend="eager")):
        one_capture(lambda update=update: (backward(), update()))
    raise ValueError("the job's own")


def exit_with_3():
    agent, step = agent_and_step()
    with agent:
        one_capture(step)
        sys.exit(3)


def plain():
    agent, step = agent_and_step()
    with agent:
        one_capture(step)


def two_optimizers():
    """Prints a digest of its first losses, and if asked to, goes on until it has been captured."""
    optimizers = [torch.optim.AdamW(layer.parameters()) for layer in model[::2]]
    losses, captured = [], []

    def step():
        losses.append(backward())
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        captured.append(recording())

    until(lambda: len(losses) == 600, step)
    print(hashlib.sha256(repr(losses).encode()).hexdigest(), sum(captured))


def count_steps(step):
    """Prints the steps after which the profiler was on. The last but one is slow."""
    for number in range(500):
        time.sleep(1 if number == 498 else 0)
        step()
        if recording():
            print(number)


def counted_by_hand():
    agent, step = agent_and_step()
    with agent:
        count_steps(step)


def counted_by_optimizer():
    optimizer = torch.optim.SGD(model.parameters())
    # The agent starts at the first update.
    optimizer.step()
    count_steps(lambda: (backward(), optimizer.step()))


def new_optimizer():
    """Changes its optimizer during a capture, keeps the old one, and prints its steps."""
    optimizers, steps = [torch.optim.SGD(model.parameters())], []

    def step():
        steps.append(backward())
        optimizers[-1].step()

    until(recording, step)
    optimizers.append(torch.optim.SGD(model.parameters()))
    until(lambda: not recording(), step)
    one_capture(step)
    print(len(steps))


def serve():
    def request():
        time.sleep(0.002)
        with torch.no_grad():
            model(torch.ones(8, 16, device=DEVICE))

    # The first thread ends in the middle of its capture, as a thread for one request does.
    for work in (lambda: until(recording, request), lambda: one_capture(request)):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert not torch.autograd.profiler._is_profiler_enabled


def handler():
    import kerneltide

    plan = schedule(wait=1, warmup=1, active=2, repeat=2)
    with profile(schedule=plan, on_trace_ready=kerneltide.trace_handler("w")) as theirs:
        for _ in range(8):
            backward()
            theirs.step()


def uneven_ranks():
    """Only rank 1 pays much for a capture: its export takes a second longer."""
    worker = multiprocessing.get_context("fork").Process(target=uneven_rank, args=(1,))
    worker.start()
    uneven_rank(0)
    worker.join()
    assert worker.exitcode == 0


def uneven_rank(rank):
    import kerneltide

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    meeting = Path("meeting").absolute().as_uri()
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
    profiler = torch.autograd.profiler.profile
    export = profiler.export_chrome_trace
    profiler.export_chrome_trace = lambda *given: (time.sleep(rank), export(*given))
    with kerneltide.Agent("w", budget=0.25, min_interval_s=0) as agent:

        def step():
            time.sleep(0.05)
            torch.distributed.barrier()
            agent.step()

        for _ in range(2):
            one_capture(step)
    torch.distributed.destroy_process_group()


def vote():
    from kerneltide.agent.job.agreement import Agreement, Vote

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    options = {"is_master": True, "wait_for_workers": False, "master_listen_fd": listener.detach()}
    store = torch.distributed.TCPStore("127.0.0.1", port, **options)
    ranks = [Agreement("p") for _ in range(3)]
    votes = [Vote("all", wish, deadline_s=10) for wish in (50, 900, 70)]
    first = [rank.poll(store, 3, vote, 0) for rank, vote in zip(ranks, votes, strict=True)]
    again = {rank.poll(store, 3, vote, 1) for rank, vote in zip(ranks, votes, strict=True)}
    assert first[:2] == [None, None] and again == {first[2]} and first[2].start == 900
    # A rank that is silent holds nobody up, and when it comes it learns what was decided.
    early = Vote("some", 60, deadline_s=10)
    assert ranks[0].poll(store, 3, early, 9) is None
    decided = ranks[0].poll(store, 3, early, 10)
    assert decided.start == 60 and ranks[1].poll(store, 3, Vote("some", 99, 0), 0) == decided
    for number in range(100):
        ranks[0].poll(store, 3, Vote(str(number), 1, 0), 0)
    assert store.num_keys() < 60


globals()[sys.argv[1]]()
