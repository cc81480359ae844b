"""Ordinary programs on the frameworks that people run. They know nothing of the agent.

    python programs.py NAME [STEPS]

Without STEPS a program goes on until a file named `stop` appears. It leaves `result-RANK.json`.
"""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

STEPS = int(sys.argv[2]) if sys.argv[2:] else None
BACKEND = os.environ.get("JOB_COMPILER", "inductor")
#: Stands for the time on a device, and leaves the processor to other tests.
PAUSE_S = 0 if STEPS else 0.03
torch.set_num_threads(1)
torch.manual_seed(0)
digest = hashlib.sha256()
step_ends_s = [time.time()]
profiler_switches_s = []


def note_switches():
    """Keep our own record of when a profiler was on."""
    profile = torch.autograd.profiler.profile
    enter, leave = profile.__enter__, profile.__exit__
    profile.__enter__ = lambda self: (enter(self), profiler_switches_s.append(time.time()))[0]
    profile.__exit__ = lambda *given: (profiler_switches_s.append(time.time()), leave(*given))[1]


def note(*tensors):
    for tensor in tensors:
        whole = tensor.to_local() if hasattr(tensor, "to_local") else tensor
        digest.update(repr(whole.detach().flatten().tolist()).encode())


def end_step():
    """Return whether that was the last."""
    step_ends_s.append(time.time())
    time.sleep(PAUSE_S)
    last = len(step_ends_s) > STEPS if STEPS else os.path.exists("stop")
    if dist.is_initialized():
        flag = torch.tensor([int(last)])
        dist.broadcast(flag, 0)
        return bool(flag)
    return last


def steps():
    yield
    while not end_step():
        yield


def finish(model, counted=None):
    note(*model.parameters())
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", None)
    result = {
        "steps": len(step_ends_s) - 1 if counted is None else counted,
        "digest": digest.hexdigest(),
        "graphs": counters["stats"]["unique_graphs"] if counters else 0,
        "graph_breaks": sum(counters["graph_break"].values()) if counters else 0,
        "frames": counters["frames"]["total"] if counters else 0,
        "step_ends_s": step_ends_s,
        "profiler_switches_s": profiler_switches_s,
    }
    Path(f"result-{os.environ.get('RANK', 0)}.json").write_text(json.dumps(result))


class SmallModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(32, 32), nn.Linear(32, 32)

    def forward(self, rows):
        return self.second(nn.functional.gelu(self.first(rows)))


def batch():
    return torch.randn(8, 32)


def language_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=64, num_hidden_layers=1, **sizes))


def train(model, optimizer=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters())
    for _ in steps():
        model(batch()).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    finish(model)


@torch.no_grad()
def serve(model, call):
    note(call(batch()))
    if hasattr(getattr(torch, "compiler", None), "set_stance"):
        torch.compiler.set_stance("fail_on_recompile")
    for _ in steps():
        note(call(batch()))
    finish(model)


def on_two_ranks(work):
    torch.multiprocessing.start_processes(as_rank, (work,), nprocs=2, start_method="fork")


def as_rank(rank, work):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    meeting = Path("meeting").absolute().as_uri()
    dist.init_process_group("gloo", meeting, rank=rank, world_size=2)
    work()
    dist.barrier()
    dist.destroy_process_group()


# Frameworks


def trainer():
    import transformers

    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = end_step()

    model = language_model()
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (64, 8))]
    known = transformers.TrainingArguments.__dataclass_fields__
    arguments = transformers.TrainingArguments(
        "out",
        max_steps=10**6,
        lr_scheduler_type="constant",
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        eval_steps=20,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **{"eval_strategy" if "eval_strategy" in known else "evaluation_strategy": "steps"},
    )
    own = {"train_dataset": rows, "eval_dataset": rows[:16], "callbacks": [Stop()]}
    running = transformers.Trainer(model, arguments, **own)
    running.train()
    finish(model, running.state.global_step)


def lightning():
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = SmallModel()

        def training_step(self, rows, _):
            return self.layers(rows).square().mean()

        def validation_step(self, rows, _):
            note(self.layers(rows))

        def on_train_batch_end(self, _output, _rows, number):
            if number % 2:
                self.trainer.should_stop = end_step()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    model, rows = Module(), torch.randn(320, 32)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    running = pl.Trainer(max_epochs=-1, accumulate_grad_batches=2, accelerator="cpu", **quiet)
    loaders = (torch.utils.data.DataLoader(some, batch_size=8) for some in (rows, rows[:16]))
    running.fit(model, *loaders)
    finish(model, running.global_step)


def accelerate():
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), SmallModel()
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
    while True:
        with accelerator.accumulate(model):
            accelerator.backward(model(batch()).square().mean())
            optimizer.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients and end_step():
            return finish(model)


def fsdp():
    def work():
        from torch.distributed.fsdp import FullyShardedDataParallel

        train(FullyShardedDataParallel(SmallModel(), device_id=torch.device("cpu")))

    on_two_ranks(work)


def fully_shard():
    def work():
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        model, mesh = SmallModel(), init_device_mesh("cpu", (2,))
        for part in (model.first, model.second, model):
            fully_shard(part, mesh=mesh)
        train(model)

    on_two_ranks(work)


def deepspeed():
    def work():
        import deepspeed

        model = SmallModel()
        # ZeRO steps the optimizer once for each group.
        optimizer = torch.optim.AdamW([{"params": [one]} for one in model.parameters()])
        config = {"train_micro_batch_size_per_gpu": 8, "gradient_accumulation_steps": 2}
        config["zero_optimization"] = {"stage": 2, "reduce_bucket_size": 10_000}
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        if torch.__version__ < "2.1":
            # Its gloo lacks this collective, which DeepSpeed can do without.
            deepspeed.comm.comm.cdb.all_gather_function = None
        for _ in steps():
            for _ in range(2):
                engine.backward(engine(batch()).square().mean())
                engine.step()
        finish(model, engine.global_steps)

    on_two_ranks(work)


def generate():
    model = language_model().eval()
    for _ in steps():
        prompt = torch.randint(3, 64, (1, 4))
        note(model.generate(prompt, max_new_tokens=4, do_sample=True, pad_token_id=0))
    finish(model)


# The forms of torch.compile


def train_compiled():
    train(torch.compile(SmallModel(), backend=BACKEND))


def train_compiled_in_place():
    model = SmallModel()
    model.compile(fullgraph=True, backend=BACKEND)
    train(model)


def train_compiled_optimizer():
    model = SmallModel()
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.step = torch.compile(optimizer.step, backend=BACKEND)
    train(model, optimizer)


def train_compiled_step():
    model = SmallModel()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    @torch.compile(backend=BACKEND)
    def step(rows):
        model(rows).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    for _ in steps():
        step(batch())
    finish(model)


def serve_compiled():
    model = SmallModel()
    serve(model, torch.compile(model, backend=BACKEND))


def serve_compiled_in_place():
    model = SmallModel()
    model.compile(fullgraph=True, backend=BACKEND)
    serve(model, model)


def serve_compiled_function():
    model = SmallModel()
    serve(model, torch.compile(lambda rows: model(rows).relu(), fullgraph=True, backend=BACKEND))


# Programs that broke an earlier design


def optimizer_in_backward():
    model = SmallModel()

    def update(optimizer):
        optimizer.step()
        optimizer.zero_grad()

    nodes = [one.view_as(one).grad_fn.next_functions[0][0] for one in model.parameters()]
    for node in nodes:
        optimizer = torch.optim.SGD([node.variable], lr=0.01)
        node.register_hook(lambda *_, optimizer=optimizer: update(optimizer))
    for _ in steps():
        model(batch()).square().mean().backward()
    finish(model)


def checkpointing():
    model = SmallModel()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for number, _ in enumerate(steps()):
        rows = batch().requires_grad_()
        for _ in range(6):
            rows = checkpoint(model, rows, use_reentrant=bool(number % 2))
        # Most of its time is in the backward pass, so that most captures are due to end there.
        rows.register_hook(lambda _: time.sleep(2 * PAUSE_S))
        rows.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    finish(model)


@torch.no_grad()
def stops_calling_modules():
    """It goes over to functions once it finds a profiler on. Both ways give the same result."""
    model, by_module = nn.Linear(32, 32), True
    for _ in steps():
        rows = batch()
        note(model(rows) if by_module else nn.functional.linear(rows, model.weight, model.bias))
        by_module = by_module and not profiler_switches_s
    finish(model)


if __name__ == "__main__":
    note_switches()
    globals()[sys.argv[1]]()
