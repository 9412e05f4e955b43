"""DDP, FSDP2 and tensor parallelism on halay, compared with one process on all ranks' data."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import process_group  # noqa: F401
from batches import FEATURES, RANK, SIZE, assert_replicas_equal, assert_same_weights, batches


def network(seed=0, width=8):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(FEATURES, width), nn.Tanh(), nn.Linear(width, 2))


def weights_of(model):
    weights = [each.detach() for each in model.parameters()]
    return [each.full_tensor() if hasattr(each, "full_tensor") else each for each in weights]


def train(model, data, optimizer=None):
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 0.01)
    for inputs, targets in zip(*map(torch.from_numpy, data), strict=True):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    return weights_of(model)


def sharded(model):
    mesh = init_device_mesh("cpu", (SIZE,))
    for module in model[0], model[2], model:
        fully_shard(module, mesh=mesh)
    return model


@pytest.mark.parametrize(
    "wrap",
    [lambda: DistributedDataParallel(network(RANK)), lambda: sharded(network())],
    ids=["ddp", "fsdp"],
)
def test_the_one_process_answer(wrap):
    found = train(wrap(), batches(True))
    assert_same_weights(found, train(network(), batches(False)))
    assert_replicas_equal(found)


def test_ddp_with_small_buckets_an_unused_weight_and_a_sharded_optimizer():
    def with_unused(model):
        model.unused = nn.Parameter(torch.ones(3))
        return model

    options = {
        "bucket_cap_mb": 1e-5,
        "find_unused_parameters": True,
        "gradient_as_bucket_view": True,
    }
    model = DistributedDataParallel(with_unused(network(RANK)), **options)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
    found = train(model, batches(True), optimizer)
    assert_same_weights(found, train(with_unused(network()), batches(False)))


def test_ddp_with_a_sparse_embedding():
    def trained(wrap, is_distributed):
        torch.manual_seed(0)
        model = wrap(nn.EmbeddingBag(50, 2, sparse=True))
        inputs, targets = batches(is_distributed)
        data = abs(inputs * 8).astype("int64"), targets
        return train(model, data, torch.optim.SparseAdam(model.parameters(), 0.01))

    assert_same_weights(trained(DistributedDataParallel, True), trained(lambda same: same, False))


def test_ddp_joins_ranks_with_fewer_batches():
    model = DistributedDataParallel(network())
    with model.join():
        train(model, batches(True, steps=2 + RANK))
    assert_replicas_equal(weights_of(model))


def test_a_failed_bucket_raises_in_backward():
    group = dist.new_group()
    model = DistributedDataParallel(network(), process_group=group)
    step = model(torch.ones(1, FEATURES)).sum().backward
    with pytest.raises(
        RuntimeError, match=r"rank 0 on .* has allreduce .* rank 2 on .* has barrier"
    ):
        dist.barrier(group) if RANK == 2 else step()


def test_tensor_parallelism():
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = parallelize_module(network(width=9), init_device_mesh("cpu", (SIZE,)), plan)
    assert_same_weights(train(model, batches(False)), train(network(width=9), batches(False)))


def test_a_sharded_checkpoint(tmp_path):
    dist.broadcast_object_list(folder := [tmp_path])
    checkpoint.save(sharded(network(1)).state_dict(), checkpoint_id=folder[0])
    model = sharded(network(2))
    checkpoint.load(model.state_dict(), checkpoint_id=folder[0])
    assert_same_weights(weights_of(model), weights_of(network(1)), 0)
