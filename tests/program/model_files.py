"""Writes model files, and builds small twins of them in PyTorch."""

import json

from oracle import torch


def layer(kind, name=None, sources=None, **keys):
    return {"type": kind, "name": name, "from": sources} | keys


def write(path, *layers, **top):
    def lines(table):
        return [f"{key} = {json.dumps(value)}" for key, value in table.items() if value is not None]

    sections = [lines(top), *(["[[layer]]", *lines(each)] for each in layers)]
    path.write_text("\n".join(line for section in sections for line in section) + "\n")
    return path


class Twin(torch.nn.Module):
    """Has `modules` by their names, and computes `forward(self, x)`."""

    def __init__(self, forward, **modules):
        super().__init__()
        self.compute = forward
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.compute(self, x)


SGD = {"optimizer": "sgd", "lr": 0.1, "momentum": 0.9, "no_shuffle": True, "validation": 0}


def take_steps(twin, loss_of, inputs, targets, batch, steps, **options):
    """Trains as `SGD` does, on the parameters that need a gradient. Returns the losses."""
    trained = [parameter for parameter in twin.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(trained, SGD["lr"], momentum=SGD["momentum"], **options)
    batches = list(zip(inputs.split(batch), targets.split(batch), strict=True))
    losses = []
    for step in range(steps):
        batch_inputs, batch_targets = batches[step % len(batches)]
        optimizer.zero_grad()
        loss = loss_of(twin(batch_inputs), batch_targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
