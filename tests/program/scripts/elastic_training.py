"""Trains with commits, and injects faults. Usage: elastic_training.py FOLDER [FAULT:STEP...]"""

import os
import signal
import sys
import time
from pathlib import Path

import torch

import halay.torch as hvd

GLOBAL_BATCH, SAMPLES, EPOCHS = 6, 36, 3
folder, *faults = Path(sys.argv[1]), *sys.argv[2:]
hvd.init()
torch.manual_seed(0)
inputs = torch.randn(SAMPLES, 4, dtype=torch.float64)
torch.manual_seed(hvd.rank())
model = torch.nn.Linear(4, 1).double()
optimizer = hvd.DistributedOptimizer(torch.optim.Adam(model.parameters(), 0.1))
sampler = hvd.elastic.ElasticSampler(inputs)
state = hvd.elastic.TorchState(model, optimizer, sampler=sampler, epoch=0, steps=0, sizes=[])
state.register_reset_callbacks([lambda: state.sizes.append(hvd.size())])


def is_due(fault):
    mark = folder / f"{fault}:{state.steps}"
    if hvd.rank() == hvd.size() - 1 and mark.name in faults and not mark.exists():
        mark.touch()
        return True
    return False


@hvd.elastic.run
def train(state):
    batch = GLOBAL_BATCH // hvd.size()
    while state.epoch < EPOCHS:
        for index, rows in enumerate(torch.utils.data.DataLoader(inputs, batch, sampler=sampler)):
            optimizer.zero_grad()
            (model(rows) - 1).square().mean().backward()
            optimizer.step()
            sampler.record_batch(index, batch)
            state.steps += 1
            if is_due("kill"):
                os.kill(os.getpid(), signal.SIGKILL)
            if is_due("stop"):
                signal.raise_signal(signal.SIGUSR1)
            if is_due("pause"):
                deadline = time.monotonic() + 60
                while not state._stop_requested and time.monotonic() < deadline:
                    time.sleep(0.01)
            state.commit() if state.steps % 2 == 0 else state.check_host_updates()
        state.epoch += 1
        sampler.set_epoch(state.epoch)


train(state)
if hvd.rank() == 0:
    torch.save([model.state_dict(), state.steps, state.sizes], folder / "result.pt")
