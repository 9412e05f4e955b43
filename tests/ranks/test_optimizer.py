"""Compares DistributedOptimizer with a plain copy that each rank trains on all ranks' batches."""

import copy
import functools
import itertools

import pytest
import torch
from torch import nn

from common import (
    IS_HALAY,
    RANK,
    SIZE,
    assert_close,
    assert_equal,
    assert_same_on_all_ranks,
    given_by,
    halay_only,
    hvd,
)
from test_reductions import adasum_of

SGD = functools.partial(torch.optim.SGD, lr=0.01, momentum=0.9, weight_decay=0.1)
_models = itertools.count()


def network(seed=0):
    torch.manual_seed(seed)
    # The second layer is too large to share a bucket.
    layers = nn.Linear(3, 400), nn.Tanh(), nn.Linear(400, 400), nn.Tanh(), nn.Linear(400, 1)
    return nn.Sequential(*layers).double()


def plain_loss(model, rank, step):
    return model(given_by(rank, 4, 3, seed=step)).square().mean()


class Comparison:
    """A distributed model and its plain twin, which are trained side by side."""

    def __init__(self, model=None, make=SGD, loss=plain_loss, **options):
        self.model = network() if model is None else model
        self.twin = copy.deepcopy(self.model)
        self.loss = loss
        self.plain = make(self.twin.parameters())
        named = self.model.named_parameters(f"model{next(_models)}")
        self.optimizer = hvd.DistributedOptimizer(make(self.model.parameters()), named, **options)

    def backward(self, step, weight=1 / SIZE):
        self.loss(self.model, RANK, step).backward()
        (weight * sum(self.loss(self.twin, rank, step) for rank in range(SIZE))).backward()

    def step(self):
        for optimizer in self.optimizer, self.plain:
            optimizer.step()
            optimizer.zero_grad()

    def train(self, steps=3, **options):
        for step in range(steps):
            self.backward(step, **options)
            self.step()
        self.check()

    def check(self):
        assert_close(list(self.model.parameters()), list(self.twin.parameters()))
        assert_same_on_all_ranks(self.model.parameters())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"make": torch.optim.Adam},
        {"gradient_predivide_factor": 4.0},
        {"num_groups": 2},
        {"groups": 3},
        pytest.param({"groups": 2, "gradient_predivide_factor": 2.0}, marks=halay_only),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_training_matches_one_process(options):
    Comparison(**options).train()


def test_groups_of_parameters():
    model = network()
    Comparison(model, groups=[[model[0].bias, model[4].weight]]).train()


def test_ranks_may_give_the_optimizer_its_parameters_in_any_order():
    Comparison(make=lambda parameters: SGD(list(parameters)[:: -1 if RANK else 1])).train()


def test_sum():
    Comparison(op=hvd.Sum).train(weight=1)


def test_a_wrapped_optimizer_keeps_its_class():
    optimizer = hvd.DistributedOptimizer(SGD(network().parameters()))
    assert isinstance(optimizer, torch.optim.SGD)
    assert type(optimizer).__name__ == "SGD"
    assert optimizer.param_groups[0]["momentum"] == 0.9


def test_a_scheduler_and_a_loaded_state():
    comparison = Comparison()
    schedulers = [
        torch.optim.lr_scheduler.StepLR(o, 1, 0.5) for o in (comparison.optimizer, comparison.plain)
    ]
    for _ in range(2):
        comparison.train(1)
        for scheduler in schedulers:
            scheduler.step()
        comparison.optimizer.load_state_dict(copy.deepcopy(comparison.plain.state_dict()))
    comparison.train(1)


def test_passes_are_added_and_an_early_step_flushes_them():
    comparison = Comparison(backward_passes_per_step=2)
    for passes in 2, 1, 3:
        if passes == 3:
            comparison.optimizer.set_backward_passes_per_step(3)
        for step in range(passes):
            comparison.backward(step)
        comparison.step()
    comparison.check()


def test_clipping_between_synchronize_and_step():
    comparison = Comparison()
    for step in range(2):
        comparison.backward(step)
        comparison.optimizer.synchronize()
        for model in comparison.model, comparison.twin:
            assert nn.utils.clip_grad_norm_(model.parameters(), 0.01) > 0.01
        with comparison.optimizer.skip_synchronize():
            comparison.step()
    comparison.check()


def test_fp16_compression():
    comparison = Comparison(compression=hvd.Compression.fp16)
    comparison.backward(0)
    comparison.optimizer.synchronize()
    for ours, exact in zip(comparison.model.parameters(), comparison.twin.parameters()):
        assert_equal(ours.grad, ours.grad.half().double())
        assert (ours.grad - exact.grad).abs().max() < 2e-3 * exact.grad.abs().max()


def test_a_compressor_of_ones_own_gets_each_gradient():
    shapes = []

    class Doubling:
        def compress(self, tensor):
            shapes.append(tensor.shape)
            return 2 * tensor, None

        def decompress(self, tensor, _):
            return tensor / 2

    comparison = Comparison(compression=Doubling())
    comparison.train(1)
    assert sorted(shapes) == sorted(parameter.shape for parameter in comparison.model.parameters())


@pytest.mark.parametrize("sparse_as_dense", [False, True])
def test_sparse_gradients(sparse_as_dense):
    def loss(model, rank, step):
        return model(given_by(rank, 2 + rank, dtype=torch.int64, seed=step)).square().sum()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(8, 3, sparse=True), nn.Linear(3, 1)).double()
    comparison = Comparison(
        model, functools.partial(torch.optim.SGD, lr=0.01), loss, sparse_as_dense=sparse_as_dense
    )
    comparison.train()
    comparison.backward(0)
    comparison.optimizer.synchronize()
    assert model[0].weight.grad.is_sparse


def test_adasum_combines_the_ranks_own_steps():
    if SIZE & (SIZE - 1) and not IS_HALAY:
        pytest.skip("Horovod differs")
    comparison = Comparison(op=hvd.Adasum)
    starts = [parameter.detach().clone() for parameter in comparison.model.parameters()]
    changes = []
    for rank in range(SIZE):
        own = network()
        plain_loss(own, rank, 0).backward()
        SGD(own.parameters()).step()
        changes.append(
            [(new - old).detach().flatten() for new, old in zip(own.parameters(), starts)]
        )
    plain_loss(comparison.model, RANK, 0).backward()
    comparison.optimizer.step()
    for parameter, start, parts in zip(comparison.model.parameters(), starts, zip(*changes)):
        assert_close(parameter.detach(), start + adasum_of(list(parts)).view_as(start))


def test_bad_names_and_options():
    model = network()
    named = list(model.named_parameters())
    for options in [
        {"named_parameters": model.parameters()},
        {"named_parameters": named[1:]},
        {"named_parameters": [("same", parameter) for _, parameter in named]},
        {"gradient_predivide_factor": 2.0, "op": hvd.Sum},
        {"groups": -1},
    ]:
        with pytest.raises(ValueError):  # noqa: PT011
            hvd.DistributedOptimizer(SGD(model.parameters()), **options)


def branches():
    torch.manual_seed(0)
    return nn.ModuleList(nn.Linear(3, 1) for _ in range(SIZE + 1)).double()


def loss_on_a_branch(model, rank, step):
    return plain_loss(model[rank % (step + 1)], rank, step)


def test_parameters_that_only_some_ranks_use():
    Comparison(branches(), functools.partial(torch.optim.SGD, lr=0.01), loss_on_a_branch).train()


@halay_only
def test_parameters_that_no_rank_uses_keep_no_gradient():
    comparison = Comparison(branches(), loss=loss_on_a_branch)
    comparison.train()
    assert_equal(comparison.model[SIZE].weight, branches()[SIZE].weight)


@halay_only
def test_parameters_that_are_frozen_unfrozen_and_added():
    def loss(model, rank, step):
        return plain_loss(model, rank, step) * getattr(model, "scale", 1)

    model = network()
    model[0].requires_grad_(False)
    comparison = Comparison(model, loss=loss)
    comparison.train(2)
    for model, optimizer in (
        (comparison.model, comparison.optimizer),
        (comparison.twin, comparison.plain),
    ):
        model[0].requires_grad_(True)
        model[2].requires_grad_(False)
        model.scale = nn.Parameter(torch.tensor(1.0, dtype=torch.float64))
        optimizer.add_param_group({"params": [model.scale]})
        optimizer.zero_grad(set_to_none=True)
    comparison.train()


@halay_only
def test_channels_last_and_bfloat16_parameters():
    def loss(model, rank, step):
        return model(given_by(rank, 2, 3, 5, 5, seed=step)).square().mean()

    torch.manual_seed(0)
    Comparison(nn.Conv2d(3, 4, 3).double().to(memory_format=torch.channels_last), loss=loss).train()
    weight = nn.Parameter(torch.zeros(2, dtype=torch.bfloat16))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], lr=1), op=hvd.Sum)
    (weight * RANK).sum().backward()
    optimizer.step()
    assert weight.tolist() == [-sum(range(SIZE))] * 2


@halay_only
@pytest.mark.parametrize(
    "make", [SGD, functools.partial(torch.optim.LBFGS, max_iter=3, line_search_fn="strong_wolfe")]
)
def test_a_closure(make):
    comparison = Comparison(branches()[0], make)

    def evaluate(optimizer, model, ranks):
        optimizer.zero_grad()
        loss = sum(plain_loss(model, rank, 0) for rank in ranks) / len(ranks)
        loss.backward()
        return loss

    comparison.optimizer.step(lambda: evaluate(comparison.optimizer, comparison.model, [RANK]))
    comparison.plain.step(lambda: evaluate(comparison.plain, comparison.twin, range(SIZE)))
    comparison.check()


@halay_only
def test_state_from_before_the_wrapping_stays():
    model = network()
    local = SGD(model.parameters())
    plain_loss(model, 0, 0).backward()
    local.step()
    before = copy.deepcopy(local.state_dict()["state"])
    assert_equal(hvd.DistributedOptimizer(local).state_dict()["state"], before)


def test_ranks_with_fewer_batches_join():
    comparison = Comparison(make=functools.partial(torch.optim.SGD, lr=0.01))
    for step in range(SIZE - 1):
        if step < RANK:
            plain_loss(comparison.model, RANK, step).backward()
            comparison.optimizer.step()
            comparison.optimizer.zero_grad()
        (
            sum(plain_loss(comparison.twin, rank, step) for rank in range(step + 1, SIZE)) / SIZE
        ).backward()
        comparison.plain.step()
        comparison.plain.zero_grad()
    hvd.broadcast_parameters(comparison.model.state_dict(), hvd.join())
    comparison.check()


def test_an_optimizer_on_a_process_set():
    last = hvd.add_process_set([SIZE - 1])
    comparison = Comparison(process_set=last)
    if last.included():
        for model in comparison.model, comparison.twin:
            plain_loss(model, RANK, 0).backward()
        comparison.step()
        assert_close(list(comparison.model.parameters()), list(comparison.twin.parameters()))
    hvd.remove_process_set(last)
