"""Models and losses that the ranks import."""

import os
import signal

import torch
from torch import nn


class TwoHeads(nn.Module):
    """Takes an image and an id, and gives a class and a number."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 3, 2, bias=False), nn.BatchNorm2d(3), nn.Flatten())
        self.ids, self.classes, self.number = (
            nn.Embedding(4, 12),
            nn.Linear(12, 3),
            nn.Linear(12, 1),
        )

    def forward(self, image, ids):
        hidden = torch.tanh(self.body(image) + self.ids(ids))
        return self.classes(hidden), self.number(hidden).squeeze()


def accuracy(output, label):
    return (output.argmax(1) == label).double().mean() if output.dim() == 2 else 0


class FaultyLoss(nn.MSELoss):
    """Counts its calls in each launch. In the first, its `fault` strikes rank 2 at call 8."""

    def __init__(self, fault, log):
        super().__init__()
        self.fault, self.log, self.calls = fault, log, 0

    def forward(self, output, label):
        self.calls += 1
        launch = os.environ["HALAY_RESTART_COUNT"]
        if os.environ["OMPI_COMM_WORLD_RANK"] == "2":
            (self.log / f"calls{launch}").write_text(str(self.calls))
            if (launch, self.calls, self.fault) == ("0", 8, "kill"):
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "raise":
                raise KeyError("planted")
        return super().forward(output, label)
