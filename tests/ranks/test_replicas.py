"""Checks that replicas start equal, are equal after a join, and raise an error if they drift."""

import gc

import pytest
import torch
from torch.optim.lr_scheduler import StepLR

from common import RANK, SIZE, assert_equal, assert_same_on_all_ranks, halay_only, hvd
from one_process import assert_one_process_answer, needs_pytorch_2
from test_optimizer import SGD, network, plain_loss

pytestmark = halay_only


@pytest.mark.parametrize("make", [SGD, torch.optim.Adam])
def test_join_leaves_weights_state_and_schedulers_equal(make):
    def loop(variant):
        model = network()
        optimizer = variant.wrap(make(model.parameters()))
        scheduler = StepLR(optimizer, 2, 0.5)
        for _ in range(2):
            for step in range(max(variant.ranks)):
                optimizer.zero_grad()
                losses = [plain_loss(model, rank, step) for rank in variant.ranks if step < rank]
                (sum(losses) / len(variant.ranks)).backward()
                optimizer.step()
                scheduler.step()
            if variant.is_distributed:
                hvd.join(hvd.local_rank())
        assert scheduler.last_epoch == 2 * (SIZE - 1)
        return model

    assert_one_process_answer(loop)


@pytest.mark.parametrize("counts", [(5, 4, 4), (3, 4, 4), (2, 3, 5)])
def test_join_leaves_an_unfinished_accumulation_equal(counts):
    def loop(variant):
        model = network()
        optimizer = variant.wrap(SGD(model.parameters()))
        for _ in range(2):
            for index in range(max(counts[rank % 3] for rank in variant.ranks)):
                ranks = [rank for rank in variant.ranks if index < counts[rank % 3]]
                (sum(plain_loss(model, r, index) for r in ranks) / len(variant.ranks)).backward()
                if index % 2:
                    optimizer.step()
                    optimizer.zero_grad(set_to_none=True)
            if variant.is_distributed:
                hvd.join()
        optimizer.step()
        return model

    assert_one_process_answer(loop)


@needs_pytorch_2
def test_join_leaves_the_loss_scale_equal():
    gc.collect()  # This frees the scalers of earlier tests, since join needs there to be only one.
    model = network()
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters()))
    scaler = torch.amp.GradScaler("cpu", init_scale=1.0, growth_interval=1)
    for step in range(1 + RANK):
        optimizer.zero_grad()
        scaler.scale(plain_loss(model, RANK, step)).backward()
        scaler.step(optimizer)
        scaler.update()
    hvd.join()
    assert scaler.get_scale() == 2**SIZE


def test_ranks_start_from_rank_0_without_a_broadcast():
    def loop(variant):
        first = min(variant.ranks)
        model = network(first)
        model[0].requires_grad_(False)
        local = SGD(model[1:].parameters(), lr=0.01 * (1 + first))
        optimizer = variant.wrap(local, named_parameters=model.named_parameters())
        variant.loss(model, 0).backward()
        optimizer.step()
        if variant.is_distributed:
            hvd.broadcast_parameters(model.state_dict(), root_rank=1)
        return model

    assert_one_process_answer(loop)


def test_a_later_broadcast_from_another_rank_gives_that_ranks_weights():
    model = network(RANK)
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters()))
    hvd.broadcast_parameters(model.state_dict(), root_rank=1)
    assert_equal(model.state_dict(), network(1).state_dict())
    optimizer.step()


@pytest.mark.parametrize(
    ("change", "steps", "cause"),
    [
        (lambda model, _: model[2].bias.detach().add_(1e-12), 1, "2.bias .* changed weights"),
        (lambda model, _: model[2].bias.data.add_(1e-12), 3, "changed weights"),
        (lambda _, optimizer: optimizer.param_groups[0].update(lr=0.5), 1, "settings differ"),
    ],
)
def test_drift_ends_the_job(change, steps, cause):
    model = network()
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters()), model.named_parameters())

    def train(count):
        for step in range(count):
            optimizer.zero_grad()
            plain_loss(model, RANK, step).backward()
            optimizer.step()

    train(5)
    if RANK == 1:
        change(model, optimizer)
    with pytest.raises(hvd.HorovodInternalError, match=f"drifted .*{cause}") as caught:
        train(steps)
    assert "on rank 1 differs" in str(caught.value)


def test_rounding_differences_between_thread_counts_are_repaired():
    model = network()
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters()))
    threads = torch.get_num_threads()
    if RANK == 1:
        torch.set_num_threads(threads + 1)
        model[0].bias.data.mul_(1 + 1e-15)
    optimizer.step()
    torch.set_num_threads(threads)
    assert_same_on_all_ranks(model.parameters())


def test_the_gpu_checksum_depends_on_the_position_of_a_value():
    from halay.torch._checksums import row_and_column_sums

    sums = set()
    for place in 0, 1, 1021, 1022, 4999:
        values = torch.zeros(5000)
        values[place] = 1
        sums.add(row_and_column_sums(values.view(torch.uint8)).numpy().tobytes())
    assert len(sums) == 5
