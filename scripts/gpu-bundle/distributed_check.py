"""Compares torch.distributed on halay's back end with plain PyTorch on all ranks' data.

Usage: distributed_check.py DEVICE
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import halay.torch  # noqa: F401
from torch_check import device_and_streams

dist: Any = torch.distributed


def check_collectives(device: torch.device) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    # These products are still queued on the GPU when the collective is submitted.
    slow = torch.eye(1024, device=device)
    for _ in range(20):
        slow = slow @ slow
    work = dist.all_reduce(scaled := slow * (rank + 1), async_op=True)
    assert work.get_future().wait()[0].sum() == scaled.sum() == 1024 * size * (size + 1) / 2
    rows = torch.arange(size, device=device) + 10 * rank
    dist.all_to_all_single(received := torch.empty_like(rows), rows)
    assert received.tolist() == [10 * peer + rank for peer in range(size)]
    dist.reduce_scatter_tensor(own := rows.new_empty(1), rows, dist.ReduceOp.MAX)
    assert own.tolist() == [10 * (size - 1) + rank]
    dist.all_gather_object(ranks := [None] * size, rank)
    assert ranks == list(range(size))
    sending = dist.isend(rows, (rank + 1) % size)
    dist.recv(received, (rank - 1) % size)
    sending.wait()
    assert received[0] == 10 * ((rank - 1) % size)
    dist.all_reduce(ones := torch.ones(3, device=device), group=dist.new_group())
    assert (ones == size).all()


def trained_weights(
    device: torch.device, wrap: Callable[[nn.Sequential], nn.Module], ranks: list[int]
) -> list[torch.Tensor]:
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(2048, 1023), nn.Tanh(), nn.Linear(1023, 512))
    model = wrap(layers.double().to(device))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in range(10):
        seeds = [torch.Generator().manual_seed(100 * step + rank) for rank in ranks]
        inputs = torch.cat([torch.randn(8, 2048, generator=each) for each in seeds])
        optimizer.zero_grad()
        model(inputs.double().to(device)).square().mean().backward()
        optimizer.step()
    weights: list[Any] = [each.detach() for each in model.parameters()]
    return [each.full_tensor() if hasattr(each, "full_tensor") else each for each in weights]


def fully_sharded(model: nn.Sequential) -> nn.Module:
    shard = importlib.import_module("torch.distributed.fsdp").fully_shard
    mesh = dist.device_mesh.init_device_mesh(sys.argv[1], (dist.get_world_size(),))
    for module in model[0], model[2], model:
        shard(module, mesh=mesh)
    return model


def check_training(device: torch.device) -> None:
    due = trained_weights(device, lambda model: model, list(range(dist.get_world_size())))
    for wrap in nn.parallel.DistributedDataParallel, fully_sharded:
        found = trained_weights(device, wrap, [dist.get_rank()])
        torch.testing.assert_close(found, due, rtol=1e-7, atol=1e-9)


def main() -> None:
    dist.init_process_group("halay")
    device, streams = device_and_streams(sys.argv[1])
    for stream in streams:
        with stream:
            check_collectives(device)
            check_training(device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
