"""Plain PyTorch DistributedDataParallel, which knows nothing of hybridrun.

Like many training scripts, it saves and exits 0 on SIGTERM, and resumes from what it finds.
"""

import json
import os
import signal
import threading
import time
from pathlib import Path

import digits
import torch
import torch.distributed as dist

CHECKPOINT = Path("checkpoints/last.pt")

flags = digits.flags()
device = digits.device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
rank, size = dist.get_rank(), dist.get_world_size()
data, model = digits.Digits(device), digits.network().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=flags.lr, momentum=0.9)

step = 0
if CHECKPOINT.exists():
    saved = torch.load(CHECKPOINT, map_location=device)
    step = saved["step"]
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    print(f"resumed at step {step}")
parallel = torch.nn.parallel.DistributedDataParallel(model)

terminated = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: terminated.set())
stopping = False
while step < flags.steps and not stopping:
    optimizer.zero_grad()
    loss = data.loss(parallel, step, rank, size)
    loss.backward()
    optimizer.step()
    step += 1
    time.sleep(flags.pause)

    if rank == 0:  # JSON Lines, which `hybridrun top` plots.
        with open("metrics.jsonl", "a") as metrics:
            print(json.dumps({"step": step, "loss": loss.item()}), file=metrics)

    votes = torch.tensor(int(terminated.is_set()), device=device)
    dist.all_reduce(votes)  # The signal reaches ranks at different steps, but they stop at one.
    stopping = bool(votes)
    if rank == 0 and (stopping or step % flags.save_every == 0):
        state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        CHECKPOINT.parent.mkdir(exist_ok=True)
        torch.save(state, CHECKPOINT.with_suffix(".tmp"))
        CHECKPOINT.with_suffix(".tmp").replace(CHECKPOINT)
        print(f"saved step {step}, loss {loss.item():.3f}")

if rank == 0 and not stopping:
    data.finish(model, size)
dist.destroy_process_group()
