"""Compares halay.torch with plain PyTorch on all ranks' data.

Usage: torch_check.py DEVICE [nccl]
"""

import contextlib
import copy
import os
import sys
import tempfile
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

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


def check_rows(device: torch.device) -> None:
    rank, size = hvd.rank(), hvd.size()
    rows = torch.arange(size, device=device) + 10 * rank
    assert hvd.alltoall(rows).tolist() == [10 * peer + rank for peer in range(size)]
    assert hvd.reducescatter(rows, op=hvd.Max).tolist() == [10 * (size - 1) + rank]
    assert hvd.broadcast(rows, size - 1)[0] == 10 * (size - 1)
    # Each input is dropped at once, and the memory of each result is soon used again.
    results = [hvd.allgather(torch.full((1, 1 << 16), rank + n, device=device)) for n in range(20)]
    for n, result in enumerate(results):
        assert (result == torch.arange(size, device=device)[:, None] + n).all()


def check_process_sets(device: torch.device, sets: list[hvd.ProcessSet]) -> None:
    """Neighbouring ranks submit the sets' operations in opposite orders."""
    own = [each for each in sets if each.included()][:: 1 if hvd.rank() % 2 else -1]
    for _ in range(10):
        ones = torch.ones(1 << 18, device=device)
        handles = [hvd.allreduce_async(ones, op=hvd.Sum, process_set=each) for each in own]
        for each, handle in zip(own, handles, strict=True):
            assert (hvd.synchronize(handle) == each.size()).all()


def check_host_runs_ahead(device: torch.device) -> None:
    api: Any = torch.cuda
    for cycles in 0, 4_000_000_000:  # The first round lets NCCL connect and the pool grow.
        values = torch.ones(1 << 16, device=device)
        torch.cuda.synchronize()
        api._sleep(cycles)
        gathered = hvd.allgather(hvd.allreduce(values, op=hvd.Sum))
        assert cycles == 0 or not api.current_stream().query(), "a collective waited for the GPU"
        assert (gathered == hvd.size()).all()


def check_batch_norm(device: torch.device) -> None:
    whole = torch.cat([batch_of(rank, 0, device) for rank in range(hvd.size())])
    found = hvd.SyncBatchNorm(2048).double().to(device)(batch_of(hvd.rank(), 0, device))
    due = torch.nn.BatchNorm1d(2048).double().to(device)(whole).split(8)[hvd.rank()]
    torch.testing.assert_close(found, due, rtol=1e-9, atol=1e-9)


def check_compression(device: torch.device) -> None:
    values = [batch_of(rank, 0, device).float() for rank in range(hvd.size())]
    found = hvd.allreduce(values[hvd.rank()], compression=hvd.Compression.bf16)
    due = torch.stack(values).mean(0)
    torch.testing.assert_close(found, due, rtol=0, atol=float(due.abs().max()) / 64)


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


def check_ddp_hook(device: torch.device) -> None:
    torch.manual_seed(0)
    twin = torch.nn.Linear(2048, 1024).double().to(device)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        store = f"file://{hvd.broadcast_object(folder)}/store"
        torch.distributed.init_process_group("gloo", store, rank=hvd.rank(), world_size=hvd.size())
        model: Any = DistributedDataParallel(copy.deepcopy(twin))
        model.register_comm_hook(None, hvd.allreduce_hook)
        model(batch_of(hvd.rank(), 0, device)).square().mean().backward()
        torch.distributed.destroy_process_group()
        hvd.barrier()
    whole = torch.cat([batch_of(rank, 0, device) for rank in range(hvd.size())])
    twin(whole).square().mean().backward()
    torch.testing.assert_close(model.module.weight.grad, twin.weight.grad, rtol=1e-9, atol=1e-12)


def device_and_streams(kind: str) -> tuple[torch.device, list[Any]]:
    """Returns this rank's device, and a context for each stream on which the checks run."""
    if kind != "cuda":
        return torch.device("cpu"), [contextlib.nullcontext()]
    device = torch.device("cuda", hvd.local_rank() % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device, [contextlib.nullcontext(), torch.cuda.stream(torch.cuda.Stream())]


def main() -> None:
    hvd.init()
    device, streams = device_and_streams(sys.argv[1])
    sets = [hvd.global_process_set, hvd.add_process_set([0]), hvd.add_process_set([1])]
    for stream in streams:
        with stream:
            check_collectives(device)
            check_rows(device)
            check_process_sets(device, sets)
            if sys.argv[2:] == ["nccl"]:
                check_host_runs_ahead(device)
            check_batch_norm(device)
            check_compression(device)
            check_training(device)
    check_ddp_hook(device)


if __name__ == "__main__":
    main()
