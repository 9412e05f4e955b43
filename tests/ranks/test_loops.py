"""Checks that training loops give the same result under DistributedOptimizer as in one process."""

import functools

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from common import RANK, SIZE, given_by, halay_only, hvd
from one_process import assert_one_process_answer, needs_pytorch_2
from test_optimizer import SGD, branches, network, plain_loss

pytestmark = halay_only


def clip(model):
    assert nn.utils.clip_grad_norm_(model.parameters(), 0.01) > 0.01


@pytest.mark.parametrize("set_to_none", [False, True])
@pytest.mark.parametrize("cleared_by", ["model", "optimizer"])
@pytest.mark.parametrize("passes", [1, 3])
def test_clipping_after_any_count_of_backward_calls(passes, cleared_by, set_to_none):
    def loop(variant):
        model = network()
        optimizer = variant.wrap(SGD(model.parameters()))
        for step in range(3):
            (model if cleared_by == "model" else optimizer).zero_grad(set_to_none=set_to_none)
            for turn in range(passes):
                variant.loss(model, step + turn).backward()
            clip(model)
            optimizer.step()
        return model

    assert_one_process_answer(loop)


def test_two_backward_calls_of_a_sum():
    def loop(variant):
        model = network()
        optimizer = variant.wrap(SGD(model.parameters()), op=hvd.Sum)
        for step in range(2):
            optimizer.zero_grad()
            for turn in range(2):
                (variant.loss(model, step + turn) * len(variant.ranks)).backward()
            if variant.is_distributed:
                optimizer.synchronize()
            optimizer.step()
        return model

    assert_one_process_answer(loop)


@pytest.mark.parametrize("leftovers", ["stepped", "carried", "dropped", "dropped by the model"])
def test_passes_left_over_at_an_epochs_end(leftovers):
    def loop(variant):
        model = network()
        optimizer = variant.wrap(SGD(model.parameters()), backward_passes_per_step=3)
        for _ in range(3):
            for index in range(5):
                variant.loss(model, index).backward()
                if index == 2 or (index == 4 and leftovers == "stepped"):
                    clip(model)
                    optimizer.step()
                    optimizer.zero_grad()
            if leftovers.startswith("dropped"):
                (optimizer if leftovers == "dropped" else model).zero_grad(set_to_none=True)
        return model

    assert_one_process_answer(loop)


def test_accumulated_passes_are_sent_once():
    sent = []

    class Counting:
        def compress(self, tensor):
            sent.append(tensor.shape)
            return tensor, None

        def decompress(self, tensor, _):
            return tensor

    model = network()
    optimizer = hvd.DistributedOptimizer(
        SGD(model.parameters()), compression=Counting(), backward_passes_per_step=3
    )
    for index in range(3):
        plain_loss(model, RANK, index).backward()
    clip(model)
    optimizer.step()
    assert len(sent) == len(list(model.parameters()))


@needs_pytorch_2
@pytest.mark.parametrize("passes", [1, 2])
def test_a_grad_scaler_with_an_overflow_on_one_rank(passes):
    def loop(variant):
        model = network()
        optimizer = variant.wrap(SGD(model.parameters()), backward_passes_per_step=passes)
        scaler = torch.amp.GradScaler("cpu")
        for step in range(4):
            optimizer.zero_grad()
            overflows = step == 1 and 1 in variant.ranks
            scaler.scale(variant.loss(model, step) * (torch.inf if overflows else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        return model

    assert_one_process_answer(loop)


def test_a_loss_scale_of_ones_own():
    def loop(variant):
        model = network()
        optimizer = variant.wrap(SGD(model.parameters()))
        for step in range(3):
            model.zero_grad()
            (variant.loss(model, step) * 1024).backward()
            for parameter in model.parameters():
                parameter.grad.data.div_(1024)
            optimizer.step()
        return model

    assert_one_process_answer(loop)


def test_a_gan_with_a_gradient_penalty():
    def loop(variant):
        torch.manual_seed(0)
        generator, discriminator = both = nn.ModuleList([nn.Linear(3, 3).double(), network()])
        generator_optimizer, discriminator_optimizer = (
            variant.wrap(SGD(each.parameters())) for each in both
        )

        def penalty(rank):
            inputs = given_by(rank, 4, 3).requires_grad_()
            [slope] = torch.autograd.grad(discriminator(inputs).sum(), inputs, create_graph=True)
            return slope.square().mean()

        for step in range(3):
            discriminator.zero_grad()
            variant.loss(discriminator, step).backward()
            variant.loss(lambda noise: discriminator(generator(noise).detach()), step).backward()
            variant.mean(penalty).backward()
            discriminator_optimizer.step()
            generator_optimizer.zero_grad()
            variant.loss(lambda noise: discriminator(generator(noise)), step + 1).backward()
            generator_optimizer.step()
        return both

    assert_one_process_answer(loop)


def test_two_optimizers_that_share_parameters():
    def loop(variant):
        model = network()
        optimizers = [variant.wrap(SGD(part.parameters())) for part in (model[:3], model[2:])]
        for step in range(3):
            model.zero_grad()
            variant.loss(model, step).backward()
            clip(model)
            for optimizer in optimizers:
                optimizer.step()
        return model

    assert_one_process_answer(loop)


def test_ranks_whose_passes_reach_different_optimizers():
    def loop(variant):
        model = branches()
        optimizers = [variant.wrap(SGD(branch.parameters())) for branch in model]
        for step in range(3):
            model.zero_grad(set_to_none=True)
            variant.mean(lambda rank, s=step: plain_loss(model[(rank + s) % 3], rank, s)).backward()
            for optimizer in optimizers:
                optimizer.step()
        return model

    assert_one_process_answer(loop)


def test_ranks_with_different_counts_of_passes_clip_the_whole_gradient():
    def loop(variant):
        model = network()
        optimizer = variant.wrap(SGD(model.parameters()))
        for step in range(2):
            optimizer.zero_grad()
            for rank in variant.ranks:
                for turn in range(rank):
                    (plain_loss(model, rank, step + turn) / len(variant.ranks)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            optimizer.step()
        return model

    assert_one_process_answer(loop)


@pytest.mark.parametrize("form", ["assigned", "written", "added"])
def test_gradients_that_the_script_makes_itself(form):
    def loop(variant):
        model = network()
        optimizer = variant.wrap(SGD(model.parameters()))
        for step in range(3):
            if form == "added":
                optimizer.zero_grad()
                variant.loss(model, 9).backward()
            terms = torch.autograd.grad(variant.loss(model, step), list(model.parameters()))
            for parameter, term in zip(model.parameters(), terms):
                if form == "added":
                    parameter.grad += term
                elif form == "written" and step > 0:
                    parameter.grad.data.copy_(term)
                else:
                    parameter.grad = term
            optimizer.step()
        return model

    assert_one_process_answer(loop)


def test_a_sum_of_gradients_that_are_written_through_data():
    def loop(variant):
        model = network()
        optimizer = variant.wrap(SGD(model.parameters()), op=hvd.Sum)
        for parameter in (parameters := list(model.parameters())):
            parameter.grad = torch.zeros_like(parameter)
        for step in range(3):
            terms = torch.autograd.grad(variant.loss(model, step) * len(variant.ranks), parameters)
            for parameter, term in zip(parameters, terms):
                parameter.grad.data.copy_(term)
            optimizer.step()
        return model

    assert_one_process_answer(loop)


@needs_pytorch_2
def test_steps_within_backward():
    def loop(variant):
        model = network()
        optimizers = {each: variant.wrap(SGD([each])) for each in model.parameters()}

        def step(parameter):
            optimizers[parameter].step()
            optimizers[parameter].zero_grad()

        for parameter in model.parameters():
            parameter.register_post_accumulate_grad_hook(step)
        for index in range(3):
            variant.loss(model, index).backward()
        return model

    assert_one_process_answer(loop)


def run_out_of_memory(model):
    """Runs a backward pass that raises after the gradients of the last layers are ready."""

    def fail(_):
        raise MemoryError

    hidden = model[0](given_by(RANK, 4, 3))
    hidden.register_hook(fail)
    with pytest.raises(MemoryError):
        model[1:](hidden).sum().backward()


@pytest.mark.parametrize("set_to_none", [False, True])
@pytest.mark.parametrize("cleared_by", ["model", "optimizer"])
@pytest.mark.parametrize("failing", [range(SIZE), [1]])
def test_a_backward_pass_that_raises_is_tried_again(failing, cleared_by, set_to_none):
    def loop(variant):
        model = network()
        optimizer = variant.wrap(SGD(model.parameters()), num_groups=3)

        def attempt(fails):
            if fails:
                run_out_of_memory(model)
            (model if cleared_by == "model" else optimizer).zero_grad(set_to_none=set_to_none)
            variant.loss(model, 0).backward()

        if variant.is_distributed and len(failing) < SIZE:
            with pytest.raises(hvd.HorovodInternalError, match="raised on only some ranks"):
                attempt(RANK in failing)
            optimizer.zero_grad()
        attempt(variant.is_distributed and len(failing) == SIZE)
        optimizer.step()
        return model

    assert_one_process_answer(loop)


def test_a_clip_that_misses_another_ranks_branch_is_refused():
    model = branches()
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters()), backward_passes_per_step=2)
    plain_loss(model[RANK % 3], RANK, 0).backward()
    clip(model)
    with pytest.raises(hvd.HorovodInternalError, match="before clipping"):
        optimizer.step()


def test_a_shared_layer_under_reentrant_checkpoints():
    def loop(variant):
        model = network()
        optimizer = variant.wrap(SGD(model.parameters()))

        def forward(inputs):
            hidden = model[0](inputs)
            for _ in range(2):
                hidden = checkpoint(model[1:3], hidden, use_reentrant=True)
            return model[3:](hidden)

        for step in range(2):
            optimizer.zero_grad()
            variant.loss(forward, step).backward()
            clip(model)
            optimizer.step()
        return model

    assert_one_process_answer(loop)


def test_sparse_gradients_of_two_passes():
    def loop(variant):
        torch.manual_seed(0)
        model = nn.Embedding(8, 3, sparse=True).double()
        optimizer = variant.wrap(torch.optim.SGD(model.parameters(), 0.1))
        for step in range(4):
            ids = functools.partial(given_by, dtype=torch.int64, seed=step)
            variant.mean(lambda rank, ids=ids: model(ids(rank, 2)).square().sum()).backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad(set_to_none=True)
        return model

    assert_one_process_answer(loop)
