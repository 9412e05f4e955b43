"""Wrapped optimizers and converted layers can still be scheduled, copied and compiled."""

import copy
import functools
import io
import pickle
import pickletools
import warnings

import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import StepLR

from common import RANK, SIZE, assert_close, given_by, halay_only, hvd
from one_process import assert_one_process_answer, needs_pytorch_2
from test_optimizer import SGD, network

pytestmark = halay_only


def test_a_scheduler_from_before_the_wrapping_acts_after_a_load():
    model = network()
    local = SGD(model.parameters(), lr=1.0)
    scheduler = StepLR(local, 1, 0.5)
    optimizer = hvd.DistributedOptimizer(local)
    if RANK == 0:
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    hvd.broadcast_optimizer_state(optimizer, 0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(3):
            optimizer.step()
            scheduler.step()
    assert optimizer.param_groups[0]["lr"] == 0.125


def through_a_file(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "copy_of", [copy.deepcopy, through_a_file, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_a_copy_of_an_optimizer_is_distributed_too(copy_of):
    def loop(variant):
        model = network()
        optimizer = variant.wrap(torch.optim.Adam(model.parameters()))
        for step in range(3):
            optimizer.zero_grad()
            variant.loss(model, step).backward()
            optimizer.step()
            if RANK == 0:
                copy_of(optimizer).zero_grad()
            model, optimizer = copy_of((model, optimizer))
        return model

    assert_one_process_answer(loop)


def test_the_names_that_saved_optimizers_and_layers_refer_to_do_not_move():
    alone = hvd.ProcessSet([0])
    optimizers = [
        hvd.DistributedOptimizer(SGD(network().parameters()), op=op) for op in (hvd.Sum, hvd.Adasum)
    ]
    layer = hvd.SyncBatchNorm.convert_sync_batchnorm(NormAndActivation(3), alone)
    content = pickle.dumps([optimizers, layer, hvd.SyncBatchNorm(3)], protocol=2)
    names = {name for code, name, _ in pickletools.genops(content) if code.name == "GLOBAL"}
    assert {name for name in names if name.startswith("halay")} == {
        "halay._compression Cast",
        "halay._operations ReduceOp",
        "halay._operations Reduction",
        "halay._process_set _unpickled",
        "halay._process_set global_process_set",
        "halay.torch._distributed _copy_of",
        "halay.torch._reducer Exchange",
        "halay.torch._steps CombiningUpdates",
        "halay.torch._steps ReducingGradients",
        "halay.torch._sync_batch_norm SyncBatchNorm",
        "halay.torch._sync_batch_norm _blank",
    }


@needs_pytorch_2
@pytest.mark.parametrize("compiled", ["step", "everything"])
def test_torch_compile(compiled):
    def loop(variant):
        torch.compiler.reset()
        model = network()
        optimizer = variant.wrap(torch.optim.Adam(model.parameters()))
        compile_ = functools.partial(torch.compile, backend="aot_eager")
        step = compile_(lambda: optimizer.step())

        def train(inputs):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            step()

        if compiled == "everything":
            train = compile_(train)
        for index in range(3):
            train(torch.cat([given_by(rank, 4, 3, seed=index) for rank in variant.ranks]))
        return model

    with warnings.catch_warnings(record=True) as caught:
        assert_one_process_answer(loop)
    assert not [each for each in caught if "halay" in str(each.message)]


@needs_pytorch_2
def test_collectives_in_compiled_functions():
    own = torch.full((2,), float(RANK), requires_grad=True)
    gather = torch.compile(lambda x: hvd.allgather(x + 1) * 2, backend="aot_eager")
    assert gather(own).tolist() == [2 * rank + 2 for rank in range(SIZE) for _ in range(2)]
    add = torch.compile(
        lambda x: hvd.allreduce(x * 2, op=hvd.Sum).sum(), backend="aot_eager", fullgraph=True
    )
    (total := add(own)).backward()
    assert (total, own.grad.tolist()) == (4 * sum(range(SIZE)), [2 * SIZE] * 2)


class NormAndActivation(nn.BatchNorm1d):
    def __init__(self, features):
        super().__init__(features)
        self.activation = nn.PReLU()

    def forward(self, inputs):
        return self.activation(super().forward(inputs))


def double(_, __, output):
    return 2 * output


def test_converted_layers_keep_all_that_they_did():
    shared = nn.BatchNorm1d(3)
    plain = nn.Sequential(NormAndActivation(3), shared, nn.Tanh(), shared).double()
    shared.register_forward_hook(double)
    shared.register_buffer("extra", torch.ones(1))
    synced = through_a_file(hvd.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain)))
    parts = [given_by(rank, 4, 3) for rank in range(SIZE)]
    assert_close(synced(parts[RANK]), plain(torch.cat(parts)).split(4)[RANK])
    assert_close(synced.state_dict(), plain.state_dict())
    with pytest.raises(ValueError, match="lazy"):
        hvd.SyncBatchNorm.convert_sync_batchnorm(nn.LazyBatchNorm1d())
