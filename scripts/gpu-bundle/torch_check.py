"""Compares halay.torch with plain PyTorch on all ranks' data. Usage: torch_check.py DEVICE"""

import contextlib
import copy
import sys
from typing import Any

import torch

import halay.torch as hvd


def batch_of(rank: int, step: int, device: torch.device) -> torch.Tensor:
    generator = torch.Generator().manual_seed(100 * step + rank)
    return torch.randn(8, 2048, generator=generator, dtype=torch.float64).to(device)


def check_collectives(device: torch.device) -> None:
    rank, size = hvd.rank(), hvd.size()
    # These products are still queued on the GPU when the collective is submitted.
    slow = torch.eye(1024, device=device)
    for _ in range(20):
        slow = slow @ slow
    assert hvd.allreduce(slow * (rank + 1), op=hvd.Sum).sum() == 1024 * size * (size + 1) / 2
    halves = torch.full((5000,), 40000, dtype=torch.float16, device=device)
    assert (hvd.allreduce(halves) == 40000).all()
    own = torch.full((rank + 1,), rank, device=device)
    assert hvd.allgather(own).tolist() == [each for each in range(size) for _ in range(each + 1)]


def check_training(device: torch.device) -> None:
    torch.manual_seed(hvd.rank())
    model = torch.nn.Sequential(torch.nn.Linear(2048, 1024), torch.nn.Tanh()).double().to(device)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.1, momentum=0.9))
    twin = copy.deepcopy(model)
    plain = torch.optim.SGD(twin.parameters(), 0.1, momentum=0.9)
    for step in range(4):
        whole = torch.cat([batch_of(rank, step, device) for rank in range(hvd.size())])
        own = batch_of(hvd.rank(), step, device)
        for network, stepper, inputs in (model, optimizer, own), (twin, plain, whole):
            stepper.zero_grad()
            network(inputs).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 0.01)
            stepper.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-9, atol=1e-12)


def main() -> None:
    hvd.init()
    streams: list[Any] = [contextlib.nullcontext()]
    device = torch.device("cpu")
    if sys.argv[1] == "cuda":
        device = torch.device("cuda", hvd.local_rank() % torch.cuda.device_count())
        torch.cuda.set_device(device)
        streams.append(torch.cuda.stream(torch.cuda.Stream()))
    for stream in streams:
        with stream:
            check_collectives(device)
            check_training(device)


if __name__ == "__main__":
    main()
