import copy

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler as schedulers

from common import RANK, SIZE, assert_close, assert_equal, given_by, halay_only, hvd
from test_optimizer import SGD, network, plain_loss


def stepped(seed, make=torch.optim.Adam):
    model = network(seed)
    optimizer = make(model.parameters(), lr=0.1 + seed)
    plain_loss(model, seed, 0).backward()
    optimizer.step()
    return model, optimizer


def test_broadcast_parameters():
    for form in lambda model: model.state_dict(), lambda model: list(model.named_parameters()):
        model = network(RANK)
        hvd.broadcast_parameters(form(model), root_rank=1)
        assert_equal(model.state_dict(), network(1).state_dict())


@halay_only
def test_broadcast_parameters_takes_generators_and_any_buffer():
    for form in nn.Module.parameters, nn.Module.named_parameters, nn.Module.state_dict:
        model = network(RANK)
        model.register_buffer("mask", torch.tensor([RANK == 1]))
        hvd.broadcast_parameters(form(model), 1)
        assert_equal(list(model.parameters()), list(network(1).parameters()))
    assert model.mask


@pytest.mark.parametrize("make", [SGD, torch.optim.Adam])
def test_broadcast_optimizer_state(make):
    _, optimizer = stepped(RANK, make)
    hvd.broadcast_optimizer_state(optimizer, 1)
    expected = stepped(1, make)[1].state_dict()
    assert_equal(optimizer.state_dict()["state"], expected["state"])
    assert optimizer.param_groups[0]["lr"] == 1.1


@halay_only
def test_broadcasting_optimizer_state_takes_no_step():
    model = network()
    optimizer = SGD(model.parameters(), lr=0.1 + RANK)
    group = optimizer.param_groups[0]
    hvd.broadcast_optimizer_state(optimizer, 0)
    assert (group["lr"], dict(optimizer.state)) == (0.1, {})
    assert optimizer.param_groups[0] is group

    optimizer = stepped(0)[1] if RANK == 0 else torch.optim.Adam(model.parameters())
    hvd.broadcast_optimizer_state(optimizer, 0)
    assert_equal(optimizer.state_dict()["state"], stepped(0)[1].state_dict()["state"])
    assert_equal(model.state_dict(), network().state_dict())


@halay_only
@pytest.mark.parametrize("options", [{}, {"affine": False}, {"momentum": None}])
def test_sync_batch_norm_is_batch_norm_on_all_samples(options):
    plain = nn.Sequential(nn.BatchNorm1d(3, **options), nn.ReLU(inplace=True)).double()
    for parameter in plain.parameters():
        parameter.data += torch.tensor([0.1, 0.2, 0.3])
    synced = hvd.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    assert isinstance(synced[0], hvd.SyncBatchNorm)
    for step in range(2):
        # Rank 0 has no sample.
        parts = [(given_by(r, 2 * r, 3, 4, seed=step) + 100).requires_grad_() for r in range(SIZE)]
        own = parts[RANK].detach().requires_grad_()
        expected = plain(torch.cat(parts)).split([len(part) for part in parts])
        sum(part.pow(3).sum() for part in expected).backward()
        result = synced(own)
        result.pow(3).sum().backward()
        assert_close([result, own.grad], [expected[RANK], parts[RANK].grad])
    sums = [hvd.allreduce(parameter.grad, op=hvd.Sum) for parameter in synced.parameters()]
    assert_close(sums, [parameter.grad for parameter in plain.parameters()])
    assert_close(synced.state_dict(), plain.state_dict())
    assert_close(synced.eval()(parts[1]), plain.eval()(parts[1]))


def test_torch_state():
    model, optimizer = stepped(RANK)
    sampler = hvd.elastic.ElasticSampler(range(20))
    state = hvd.elastic.TorchState(model, optimizer, sampler=sampler, epoch=RANK, seen=[RANK])
    state.sync()
    assert_equal(model.state_dict(), stepped(0)[0].state_dict())
    assert (state.epoch, state.seen, optimizer.param_groups[0]["lr"]) == (0, [0], 0.1)

    state.epoch = 5
    sampler.record_batch(0, 2)
    state.commit()
    state.check_host_updates()
    committed = copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])
    state.epoch = 6
    sampler.record_batch(1, 2)
    optimizer.step()
    state.restore()
    assert_equal([model.state_dict(), optimizer.state_dict()["state"]], committed)
    assert (state.epoch, sampler.state_dict()) == (5, {"epoch": 0, "processed_num": 2 * SIZE})

    calls = []
    state.register_reset_callbacks([lambda: calls.append("reset")])
    state.on_reset()
    assert calls == ["reset"]


def test_the_elastic_sampler():
    sampler = hvd.elastic.ElasticSampler(range(11), seed=3)
    sampler.set_epoch(1)
    # This is Horovod's order, so that a ported script sees the same batches.
    order = [2, 5, 7, 9, 0, 8, 10, 6, 1, 4, 3]
    assert list(sampler) == (order * 2)[RANK:12:SIZE]
    assert len(sampler) == 12 // SIZE
    sampler.record_batch(0, 2)
    resumed = hvd.elastic.ElasticSampler(range(11), seed=3)
    resumed.load_state_dict(sampler.state_dict())
    assert list(resumed) == (order[2 * SIZE :] * 2)[RANK : 12 - 2 * SIZE : SIZE]
    sampler.reset()
    assert list(sampler) == list(resumed)
    assert list(hvd.elastic.ElasticSampler(range(SIZE), shuffle=False)) == [RANK]


@halay_only
def test_the_hook_for_distributed_data_parallel(tmp_path):
    store = f"file://{hvd.broadcast_object(tmp_path)}/store"
    torch.distributed.init_process_group("gloo", store, rank=RANK, world_size=SIZE)
    twin, model = network(), nn.parallel.DistributedDataParallel(network(), bucket_cap_mb=0.1)
    model.register_comm_hook(None, hvd.allreduce_hook)
    for step in range(3):
        plain_loss(model, RANK, step).backward()
        (sum(plain_loss(twin, rank, step) for rank in range(SIZE)) / SIZE).backward()
        assert_close([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])
    torch.distributed.destroy_process_group()


class WarmUp(schedulers.ConstantLR):
    def __init__(self, optimizer):
        self.after = schedulers.ExponentialLR(optimizer, 0.5)
        super().__init__(optimizer)

    def step(self):
        return self.after.step() if self.last_epoch > 1 else super().step()


@halay_only
@pytest.mark.parametrize(
    "make",
    [
        WarmUp,
        lambda o: schedulers.OneCycleLR(o, 0.1, total_steps=20),
        lambda o: schedulers.CyclicLR(o, 0.01, 0.1, 4),
        lambda o: schedulers.SequentialLR(
            o, [schedulers.LinearLR(o), schedulers.ExponentialLR(o, 0.5)], [3]
        ),
    ],
)
def test_a_state_keeps_a_scheduler_that_it_was_not_given(make):
    optimizer = SGD(network().parameters())
    scheduler = make(optimizer)
    state = hvd.elastic.TorchState(optimizer=optimizer)

    def rates():
        return [
            (optimizer.step(), scheduler.step(), optimizer.param_groups[0]["lr"]) for _ in "abcd"
        ]

    rates()
    state.commit()
    expected = rates()
    state.restore()
    assert rates() == expected
