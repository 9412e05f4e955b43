"""Starts the default group on halay, for the tests of torch.distributed."""

import torch
import torch.distributed as dist

import batches
import halay.torch  # noqa: F401

dist.init_process_group("halay")


def given_by(rank, *shape, seed=0):
    return torch.from_numpy(batches.given_by(rank, *shape, seed=seed))


def given_by_all(*shape, seed=0):
    return torch.from_numpy(batches.given_by_all(*shape, seed=seed))


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
