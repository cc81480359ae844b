"""Training jobs with steps of 0.1 s that mostly sleep, so that many can run at once.

    python jobs.py NAME HEALTHY_S FAULTY_S

The job `NAME` runs well for `HEALTHY_S`, and then with its fault. The line of each fault ends in
a comment with its name, by which the backtest checks what an alert names. Imports nothing of ours.
"""

import gc
import io
import os
import subprocess
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

NAME, HEALTHY_S, FAULTY_S = sys.argv[1], float(sys.argv[2]), float(sys.argv[3])
STEP_S, ADDED_S, BATCH = 0.1, 0.021, 8
#: Set at the first step. DataLoader workers read it too.
began = torch.zeros(1, dtype=torch.float64).share_memory_().numpy()


def elapsed_s():
    return time.time() - began[0] if began[0] else 0.0


def is_on(name):
    return name == NAME and elapsed_s() >= HEALTHY_S


def goes_on():
    if not began[0]:
        began[0] = time.time()
        print(f"first step at {time.time_ns()}", flush=True)
    return elapsed_s() < HEALTHY_S + FAULTY_S


def augment(row):
    if is_on("augment"):
        time.sleep(ADDED_S / BATCH)  # augment
    if is_on("workers"):
        time.sleep((STEP_S + ADDED_S) / BATCH)
    if is_on("late-rank") and dist.get_rank() == 1:
        time.sleep(ADDED_S / BATCH)  # late-rank
    return row


def flip():
    time.sleep(ADDED_S / 4)


def crop():
    time.sleep(ADDED_S / 4)


def blur():
    time.sleep(ADDED_S / 4)


def tint():
    time.sleep(ADDED_S / 4)


def transform():
    for operation in (flip, crop, blur, tint):
        operation()  # spread


def query_node():
    subprocess.run(["sleep", str(ADDED_S)], check=True)  # library


def clip(gradient):
    if is_on("hook"):
        time.sleep(ADDED_S)  # hook
    return gradient


def upload_metrics():
    time.sleep(3)  # pause


class SlowDisk(io.BytesIO):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def flush(self):
        time.sleep(self.seconds)
        self.seconds = 0


def persist(model, seconds):
    torch.save(model.state_dict(), SlowDisk(seconds))  # checkpoint


def tidy():
    gc.collect()  # gc


def evaluate(model, seconds):
    until_s = time.time() + seconds
    with torch.no_grad():
        while time.time() < until_s:
            model(torch.zeros(BATCH, 32))


class Rows(Dataset):
    def __init__(self):
        self.rows = torch.randn(2_400, 32)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return augment(self.rows[index])


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
        self.layers = torch.nn.Sequential(*layers)
        self.layers[0].weight.register_hook(clip)

    def forward(self, rows, labels=None):
        # As a host does that waits for its GPU.
        time.sleep(STEP_S * len(rows) / BATCH)
        if is_on("hf-model"):
            self.attend()
        loss = self.layers(rows).square().mean()
        return loss if labels is None else {"loss": loss}

    def attend(self):
        time.sleep(ADDED_S)  # hf-model


def plain():
    model, step, evaluated = Model(), 0, False
    if dist.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    while True:
        size = BATCH * 3 // 2 if is_on("batch-size") else BATCH
        loader = DataLoader(Rows(), size, num_workers=int(NAME in ("workers", "epochs")))
        for rows in loader:  # workers
            if is_on("spread"):
                transform()
            model(rows).backward()
            optimizer.step()
            optimizer.zero_grad()
            step += 1
            if is_on("library"):
                query_node()
            if is_on("pause") and step % 60 == 0:
                upload_metrics()
            if is_on("gc") and step % 20 == 0:
                for _ in range(6):
                    tidy()
            if is_on("checkpoint") and step % 50 == 0:
                persist(model, 2)
            if NAME == "checkpoints" and step % 200 == 0:
                persist(model, 5)
            if is_on("evaluation") and not evaluated:
                evaluate(model, FAULTY_S * 2 / 3)
                evaluated = True
            if dist.is_initialized() and step % 50 == 0:
                # Ranks must stop at the same step.
                dist.broadcast(more := torch.tensor(int(goes_on())), 0)
                if not more:
                    return
            elif not goes_on() and not dist.is_initialized():
                return
            if is_on("batch-size") and size == BATCH:
                break


def two_ranks():
    if "RANK" not in os.environ:
        with tempfile.TemporaryDirectory() as folder:
            shared = {"WORLD_SIZE": "2", "STORE": f"{folder}/store", "GLOO_SOCKET_IFNAME": "lo"}
            command = [sys.executable, *sys.argv]
            ranks = [subprocess.Popen(command, env=os.environ | shared | {"RANK": r}) for r in "01"]
            sys.exit(max(rank.wait() for rank in ranks))
    rank, store = int(os.environ["RANK"]), f"file://{os.environ['STORE']}"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    plain()
    dist.destroy_process_group()


def hugging_face():
    import transformers

    class Report(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = not goes_on()
            if is_on("hf-callback"):
                time.sleep(ADDED_S)  # hf-callback

    def collate(rows):
        if is_on("hf-collator"):
            time.sleep(ADDED_S)  # hf-collator
        return {"rows": torch.stack(rows), "labels": torch.zeros(len(rows))}

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=10**6,
            per_device_train_batch_size=BATCH,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            remove_unused_columns=False,
        )
        own = {"train_dataset": Rows(), "data_collator": collate, "callbacks": [Report()]}
        transformers.Trainer(Model(), arguments, **own).train()


def lightning():
    import lightning as pl

    class Average(pl.Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = not goes_on()
            if is_on("lightning-callback"):
                time.sleep(ADDED_S)  # lightning-callback

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, rows, step):
            if is_on("lightning-metric") and step % 4 == 0:
                self.log("accuracy", self.accuracy())
            return self.model(rows)

        def accuracy(self):
            time.sleep(4 * ADDED_S)  # lightning-metric
            return 1.0

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-3)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(max_epochs=-1, accelerator="cpu", callbacks=[Average()], **quiet)
    trainer.fit(Module(), DataLoader(Rows(), BATCH))


if __name__ == "__main__":
    kinds = {"hf": hugging_face, "lightning": lightning, "late": two_ranks}
    kinds.get(NAME.partition("-")[0], plain)()
