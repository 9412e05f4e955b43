"""Runs a training loop twice: distributed on this rank's data, and in plain PyTorch on all data."""

import pytest
import torch

from common import RANK, SIZE, assert_close, assert_same_on_all_ranks, hvd
from test_optimizer import plain_loss

needs_pytorch_2 = pytest.mark.skipif(torch.__version__ < "2.4", reason="needs PyTorch 2.4")


class Variant:
    """One of the two runs of a loop. `ranks` lists the ranks whose data it trains on."""

    def __init__(self, is_distributed):
        self.is_distributed = is_distributed
        self.ranks = [RANK] if is_distributed else range(SIZE)

    def wrap(self, optimizer, **options):
        return hvd.DistributedOptimizer(optimizer, **options) if self.is_distributed else optimizer

    def mean(self, loss_of_rank):
        return sum(map(loss_of_rank, self.ranks)) / len(self.ranks)

    def loss(self, model, step):
        return self.mean(lambda rank: plain_loss(model, rank, step))


def assert_one_process_answer(loop):
    """Checks that both runs end with the same weights. `loop(variant)` returns its model."""
    found, expected = (list(loop(Variant(each)).parameters()) for each in (True, False))
    assert_close(found, expected)
    assert_same_on_all_ranks(found)
