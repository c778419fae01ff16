"""Horovod, with `hybridrun.train` to save, load and stop."""

import time

import digits
import horovod.torch as hvd
import torch

from hybridrun import train

flags = digits.flags()
hvd.init()
device = digits.device(hvd.local_rank())
data, model = digits.Digits(device), digits.network().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=flags.lr, momentum=0.9)
# Before loading: this makes a new optimizer, which has none of the old one's state.
optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())

step = 0
if saved := train.load():
    step = saved["step"]
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    print(f"resumed at step {step}")

while step < flags.steps:
    optimizer.zero_grad()
    loss = data.loss(model, step, hvd.rank(), hvd.size())
    loss.backward()
    optimizer.step()
    step += 1
    train.log(step, loss=loss)
    time.sleep(flags.pause)

    stopping = train.should_stop()
    if stopping or step % flags.save_every == 0:
        state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        train.save(state, step)
        if hvd.rank() == 0:
            print(f"saved step {step}, loss {loss.item():.3f}")
    if stopping:
        raise SystemExit

if hvd.rank() == 0:
    data.finish(model, hvd.size())
