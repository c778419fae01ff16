"""Horovod, with a number of workers that changes between attempts."""

import json
import time
from pathlib import Path

import digits
import horovod.torch as hvd
import torch

from hybridrun import train

flags = digits.flags()
hvd.init()
device = digits.device(hvd.local_rank())
data, model = digits.Digits(device), digits.network().to(device)
images, labels = data.images[digits.HELD_OUT :], data.labels[digits.HELD_OUT :]
optimizer = torch.optim.SGD(model.parameters(), lr=flags.lr, momentum=0.9)
optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())

step, seen = 0, torch.zeros(len(labels))  # How often each sample has been trained on, to show it.
if saved := train.load():
    step, seen = saved["step"], saved["seen"]
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
sampler = train.Sampler(len(labels), digits.BATCH, state=saved and saved["sampler"])

while step < flags.steps:  # Whole epochs, until that many steps are done.
    for batch in sampler:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images[batch]), labels[batch])
        (loss * sampler.weight).backward()
        optimizer.step()
        own = torch.bincount(torch.tensor(batch), minlength=len(labels)) * bool(sampler.weight)
        seen += hvd.allreduce(own, op=hvd.Sum)
        sampler.step()
        step += 1
        train.log(step, loss=loss)
        time.sleep(flags.pause)

        stopping = train.should_stop()
        if stopping or step % flags.save_every == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            train.save({**state, "step": step, "seen": seen, "sampler": sampler.state_dict()}, step)
        if stopping:
            raise SystemExit

if hvd.rank() == 0:
    data.finish(model, hvd.size())
    counts = {"epochs": sampler.epoch, "times_seen": seen.unique().tolist()}
    Path("samples.json").write_text(json.dumps(counts))
