"""Times allreduce and training from Python, on one of several back ends. Start it with mpirun.

It prints a JSON object of median times in seconds. The keys are the allreduce sizes in bytes, or
the name of the model whose step was timed.
"""

import argparse
import importlib
import json
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

import twins


def large_mlp() -> nn.Module:
    """With 25 million parameters and a small batch, this model's step is mostly communication."""
    return nn.Sequential(
        nn.Linear(2048, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 10)
    )


WORKLOADS = twins.WORKLOADS | {
    "mlp": twins.Workload(
        large_mlp, lambda weights: torch.optim.SGD(weights, 0.01), 16, (2048,), 10
    )
}


def median_seconds(call: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(3 + count):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:])


def time_allreduce(hvd: Any) -> dict[int, float]:
    def time_size(size: int) -> float:
        tensor = torch.zeros(size // 4)
        calls = max(15, min(300, (1 << 28) // size))
        if hvd:
            return median_seconds(lambda: hvd.allreduce_(tensor, op=hvd.Sum), calls)
        return median_seconds(lambda: dist.all_reduce(tensor), calls)

    return {1 << shift: time_size(1 << shift) for shift in range(10, 27, 2)}


def time_sharded_gpt(steps: int) -> dict[str, float]:
    transformers = importlib.import_module("transformer_speed")
    workload = transformers.WORKLOADS["gpt-mini"]
    model = transformers.fully_sharded(workload.build(), "cpu")
    api: Any = torch.optim
    optimizer = api.AdamW(model.parameters(), lr=1e-4, fused=True)
    tokens = torch.randint(model.config.vocab_size, (workload.batch, workload.window))

    def step() -> None:
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()

    return {"gpt-mini": median_seconds(step, steps)}


def time_training(name: str, hvd: Any, steps: int) -> dict[str, float]:
    workload = WORKLOADS[name]
    model = workload.build()
    optimizer = workload.optimizer([each for each in model.parameters() if each.requires_grad])
    if hvd:
        optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
    elif dist.is_initialized():
        best: dict[str, Any] = {"gradient_as_bucket_view": True}
        model = nn.parallel.DistributedDataParallel(model, **best)
    shape = workload.batch, *workload.sample_shape
    inputs = torch.randint(workload.classes, shape) if name == "word-lstm" else torch.rand(shape)
    labels = torch.randint(workload.classes, shape[:1])

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    return {name: median_seconds(step, steps)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    backends = ["halay", "halay-group", "horovod", "gloo", "none", "init-only"]
    parser.add_argument("backend", choices=backends, help="halay-group is torch.distributed's")
    parser.add_argument("what", choices=["allreduce", "fsdp", *WORKLOADS])
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    torch.set_num_threads(1)
    rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
    hvd = None
    if options.backend == "gloo":
        size = int(os.environ["OMPI_COMM_WORLD_SIZE"])
        dist.init_process_group("gloo", "tcp://127.0.0.1:29531", rank=rank, world_size=size)
    elif options.backend == "halay-group":
        importlib.import_module("halay.torch")
        dist.init_process_group("halay")
    elif options.backend == "init-only":
        importlib.import_module("halay.torch").init()
    elif options.backend != "none":
        hvd = importlib.import_module(f"{options.backend}.torch")
        hvd.init()
    if options.what == "allreduce":
        result: dict[Any, float] = time_allreduce(hvd)
    elif options.what == "fsdp":
        result = time_sharded_gpt(options.steps)
    else:
        result = time_training(options.what, hvd, options.steps)
    if rank == 0:
        print(json.dumps(result))
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()  # Gloo's threads would otherwise abort the process at exit.


if __name__ == "__main__":
    main()
