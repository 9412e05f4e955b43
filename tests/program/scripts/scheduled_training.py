"""An elastic script that passes neither its scheduler nor its random state to TorchState.

Its arguments are a folder, the learning rate, where the scheduler is made, and the step at which
rank 1 is killed.
"""

import os
import signal
import sys
from pathlib import Path

import torch

import halay.torch as hvd

folder, rate, place, fatal_step = Path(sys.argv[1]), float(sys.argv[2]), *sys.argv[3:]
hvd.init()
torch.manual_seed(hvd.rank())
model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))
optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), rate))
state = hvd.elastic.TorchState(model, optimizer, steps=0)


def make_scheduler():
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5**step)


early_scheduler = make_scheduler() if place in ("outside", "fast-forwarded") else None


@hvd.elastic.run
def train(state):
    scheduler = early_scheduler or make_scheduler()
    for _ in range(state.steps if place == "fast-forwarded" else 0):
        scheduler.step()
    while state.steps < 6:
        if place == "afresh" and state.steps % 2 == 0:
            scheduler = make_scheduler()
        optimizer.zero_grad()
        model(torch.ones(8, 4)).square().mean().backward()
        optimizer.step()
        scheduler.step()
        state.steps += 1
        is_first_launch = os.environ.get("HALAY_RESTART_COUNT", "0") == "0"
        if str(state.steps) == fatal_step and hvd.rank() == 1 and is_first_launch:
            os.kill(os.getpid(), signal.SIGKILL)
        state.commit()


train(state)
if hvd.rank() == 0:
    torch.save(model.state_dict(), folder / "result.pt")
