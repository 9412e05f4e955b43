"""The module under test, and helpers that all these tests share.

With HVD_MODULE=horovod.torch, the same tests run on Horovod itself.
"""

import importlib
import os

import pytest
import torch

hvd = importlib.import_module(os.environ.get("HVD_MODULE", "halay.torch"))
hvd.init()
RANK, SIZE = hvd.rank(), hvd.size()
IS_HALAY = hvd.__name__ == "halay.torch"

# Each test with this mark covers a difference that docs/horovod.md lists.
halay_only = pytest.mark.skipif(not IS_HALAY, reason="Horovod differs")


def given_by(rank, *shape, dtype=torch.float64, seed=0):
    """Returns the test input of `rank`: small integers, which every dtype adds exactly."""
    generator = torch.Generator().manual_seed(1000 * seed + rank)
    return torch.randint(1, 6, shape, generator=generator).to(dtype)


def given_by_all(*shape, **options):
    return torch.stack([given_by(rank, *shape, **options) for rank in range(SIZE)])


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-12)


def assert_same_on_all_ranks(tensors):
    for tensor in tensors:
        assert_equal(tensor.detach(), hvd.broadcast(tensor.detach().contiguous(), 0, "same"))
