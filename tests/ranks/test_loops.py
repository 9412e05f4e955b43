"""A loop that is right in one process is right under DistributedOptimizer.

Each loop runs twice: on this rank's share, and in plain PyTorch on all ranks' shares.
"""

import copy
import functools
import gc
import io
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import StepLR
from torch.utils.checkpoint import checkpoint

from peer import (
    RANK,
    SIZE,
    assert_close,
    assert_equal,
    assert_same_on_all_ranks,
    beyond_horovod,
    given_by,
    hvd,
)
from test_optimizer import SGD, branches, network, plain_loss

pytestmark = beyond_horovod
needs_pytorch_2 = pytest.mark.skipif(torch.__version__ < "2.4", reason="needs PyTorch 2.4")


class Side:
    def __init__(self, is_distributed):
        self.is_distributed = is_distributed
        self.ranks = [RANK] if is_distributed else range(SIZE)

    def wrap(self, optimizer, **options):
        return hvd.DistributedOptimizer(optimizer, **options) if self.is_distributed else optimizer

    def mean(self, loss_of_rank):
        return sum(map(loss_of_rank, self.ranks)) / len(self.ranks)

    def loss(self, model, step):
        return self.mean(lambda rank: plain_loss(model, rank, step))


def assert_one_process_answer(loop):
    """`loop(side)` returns its model."""
    found, expected = (list(loop(Side(each)).parameters()) for each in (True, False))
    assert_close(found, expected)
    assert_same_on_all_ranks(found)


def clip(model):
    assert nn.utils.clip_grad_norm_(model.parameters(), 0.01) > 0.01


@pytest.mark.parametrize("set_to_none", [False, True])
@pytest.mark.parametrize("cleared_by", ["model", "optimizer"])
@pytest.mark.parametrize("passes", [1, 3])
def test_clipping_after_any_count_of_backward_calls(passes, cleared_by, set_to_none):
    def loop(side):
        model = network()
        optimizer = side.wrap(SGD(model.parameters()))
        for step in range(3):
            (model if cleared_by == "model" else optimizer).zero_grad(set_to_none=set_to_none)
            for turn in range(passes):
                side.loss(model, step + turn).backward()
            clip(model)
            optimizer.step()
        return model

    assert_one_process_answer(loop)


def test_two_backward_calls_of_a_sum():
    def loop(side):
        model = network()
        optimizer = side.wrap(SGD(model.parameters()), op=hvd.Sum)
        for step in range(2):
            optimizer.zero_grad()
            for turn in range(2):
                (side.loss(model, step + turn) * len(side.ranks)).backward()
            if side.is_distributed:
                optimizer.synchronize()
            optimizer.step()
        return model

    assert_one_process_answer(loop)


@pytest.mark.parametrize("leftovers", ["stepped", "carried", "dropped", "dropped by the model"])
def test_passes_left_over_at_an_epochs_end(leftovers):
    def loop(side):
        model = network()
        optimizer = side.wrap(SGD(model.parameters()), backward_passes_per_step=3)
        for _ in range(3):
            for index in range(5):
                side.loss(model, index).backward()
                if index == 2 or (index == 4 and leftovers == "stepped"):
                    clip(model)
                    optimizer.step()
                    optimizer.zero_grad()
            if leftovers.startswith("dropped"):
                (optimizer if leftovers == "dropped" else model).zero_grad(set_to_none=True)
        return model

    assert_one_process_answer(loop)


def test_accumulated_passes_travel_once():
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
    def loop(side):
        model = network()
        optimizer = side.wrap(SGD(model.parameters()), backward_passes_per_step=passes)
        scaler = torch.amp.GradScaler("cpu")
        for step in range(4):
            optimizer.zero_grad()
            overflows = step == 1 and 1 in side.ranks
            scaler.scale(side.loss(model, step) * (torch.inf if overflows else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        return model

    assert_one_process_answer(loop)


def test_a_loss_scale_of_ones_own():
    def loop(side):
        model = network()
        optimizer = side.wrap(SGD(model.parameters()))
        for step in range(3):
            model.zero_grad()
            (side.loss(model, step) * 1024).backward()
            for parameter in model.parameters():
                parameter.grad.data.div_(1024)
            optimizer.step()
        return model

    assert_one_process_answer(loop)


def test_a_gan_with_a_gradient_penalty():
    def loop(side):
        torch.manual_seed(0)
        maker, judge = both = nn.ModuleList([nn.Linear(3, 3).double(), network()])
        for_maker, for_judge = (side.wrap(SGD(each.parameters())) for each in both)

        def penalty(rank):
            inputs = given_by(rank, 4, 3).requires_grad_()
            [slope] = torch.autograd.grad(judge(inputs).sum(), inputs, create_graph=True)
            return slope.square().mean()

        for step in range(3):
            judge.zero_grad()
            side.loss(judge, step).backward()
            side.loss(lambda noise: judge(maker(noise).detach()), step).backward()
            side.mean(penalty).backward()
            for_judge.step()
            for_maker.zero_grad()
            side.loss(lambda noise: judge(maker(noise)), step + 1).backward()
            for_maker.step()
        return both

    assert_one_process_answer(loop)


def test_two_optimizers_that_share_parameters():
    def loop(side):
        model = network()
        optimizers = [side.wrap(SGD(part.parameters())) for part in (model[:3], model[2:])]
        for step in range(3):
            model.zero_grad()
            side.loss(model, step).backward()
            clip(model)
            for optimizer in optimizers:
                optimizer.step()
        return model

    assert_one_process_answer(loop)


def test_ranks_whose_passes_reach_different_optimizers():
    def loop(side):
        model = branches()
        optimizers = [side.wrap(SGD(branch.parameters())) for branch in model]
        for step in range(3):
            model.zero_grad(set_to_none=True)
            side.mean(lambda rank, s=step: plain_loss(model[(rank + s) % 3], rank, s)).backward()
            for optimizer in optimizers:
                optimizer.step()
        return model

    assert_one_process_answer(loop)


def test_ranks_with_different_counts_of_passes_clip_the_whole_gradient():
    def loop(side):
        model = network()
        optimizer = side.wrap(SGD(model.parameters()))
        for step in range(2):
            optimizer.zero_grad()
            for rank in side.ranks:
                for turn in range(rank):
                    (plain_loss(model, rank, step + turn) / len(side.ranks)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            optimizer.step()
        return model

    assert_one_process_answer(loop)


@pytest.mark.parametrize("form", ["assigned", "written", "added"])
def test_gradients_that_the_script_makes_itself(form):
    def loop(side):
        model = network()
        optimizer = side.wrap(SGD(model.parameters()))
        for step in range(3):
            if form == "added":
                optimizer.zero_grad()
                side.loss(model, 9).backward()
            terms = torch.autograd.grad(side.loss(model, step), list(model.parameters()))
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
    def loop(side):
        model = network()
        optimizer = side.wrap(SGD(model.parameters()), op=hvd.Sum)
        for parameter in (parameters := list(model.parameters())):
            parameter.grad = torch.zeros_like(parameter)
        for step in range(3):
            terms = torch.autograd.grad(side.loss(model, step) * len(side.ranks), parameters)
            for parameter, term in zip(parameters, terms):
                parameter.grad.data.copy_(term)
            optimizer.step()
        return model

    assert_one_process_answer(loop)


@needs_pytorch_2
def test_steps_within_backward():
    def loop(side):
        model = network()
        optimizers = {each: side.wrap(SGD([each])) for each in model.parameters()}

        def step(parameter):
            optimizers[parameter].step()
            optimizers[parameter].zero_grad()

        for parameter in model.parameters():
            parameter.register_post_accumulate_grad_hook(step)
        for index in range(3):
            side.loss(model, index).backward()
        return model

    assert_one_process_answer(loop)


def run_out_of_memory(model):
    """In backward, once the gradients of the last layers are final."""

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
    def loop(side):
        model = network()
        optimizer = side.wrap(SGD(model.parameters()), num_groups=3)

        def attempt(fails):
            if fails:
                run_out_of_memory(model)
            (model if cleared_by == "model" else optimizer).zero_grad(set_to_none=set_to_none)
            side.loss(model, 0).backward()

        if side.is_distributed and len(failing) < SIZE:
            with pytest.raises(hvd.HorovodInternalError, match="raised on only some ranks"):
                attempt(RANK in failing)
            optimizer.zero_grad()
        attempt(side.is_distributed and len(failing) == SIZE)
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
    def loop(side):
        model = network()
        optimizer = side.wrap(SGD(model.parameters()))

        def forward(inputs):
            hidden = model[0](inputs)
            for _ in range(2):
                hidden = checkpoint(model[1:3], hidden, use_reentrant=True)
            return model[3:](hidden)

        for step in range(2):
            optimizer.zero_grad()
            side.loss(forward, step).backward()
            clip(model)
            optimizer.step()
        return model

    assert_one_process_answer(loop)


def test_sparse_gradients_of_two_passes():
    def loop(side):
        torch.manual_seed(0)
        model = nn.Embedding(8, 3, sparse=True).double()
        optimizer = side.wrap(torch.optim.SGD(model.parameters(), 0.1))
        for step in range(4):
            ids = functools.partial(given_by, dtype=torch.int64, seed=step)
            side.mean(lambda rank, ids=ids: model(ids(rank, 2)).square().sum()).backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad(set_to_none=True)
        return model

    assert_one_process_answer(loop)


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
    def loop(side):
        model = network()
        optimizer = side.wrap(torch.optim.Adam(model.parameters()))
        for step in range(3):
            optimizer.zero_grad()
            side.loss(model, step).backward()
            optimizer.step()
            if RANK == 0:
                copy_of(optimizer).zero_grad()
            model, optimizer = copy_of((model, optimizer))
        return model

    assert_one_process_answer(loop)


@needs_pytorch_2
@pytest.mark.parametrize("compiled", ["step", "everything"])
def test_torch_compile(compiled):
    def loop(side):
        torch.compiler.reset()
        model = network()
        optimizer = side.wrap(torch.optim.Adam(model.parameters()))
        compile_ = functools.partial(torch.compile, backend="aot_eager")
        step = compile_(lambda: optimizer.step())

        def train(inputs):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            step()

        if compiled == "everything":
            train = compile_(train)
        for index in range(3):
            train(torch.cat([given_by(rank, 4, 3, seed=index) for rank in side.ranks]))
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


@pytest.mark.parametrize("make", [SGD, torch.optim.Adam])
def test_join_leaves_weights_state_and_schedulers_equal(make):
    def loop(side):
        model = network()
        optimizer = side.wrap(make(model.parameters()))
        scheduler = StepLR(optimizer, 2, 0.5)
        for _ in range(2):
            for step in range(max(side.ranks)):
                optimizer.zero_grad()
                losses = [plain_loss(model, rank, step) for rank in side.ranks if step < rank]
                (sum(losses) / len(side.ranks)).backward()
                optimizer.step()
                scheduler.step()
            if side.is_distributed:
                hvd.join(hvd.local_rank())
        assert scheduler.last_epoch == 2 * (SIZE - 1)
        return model

    assert_one_process_answer(loop)


@pytest.mark.parametrize("counts", [(5, 4, 4), (3, 4, 4), (2, 3, 5)])
def test_join_leaves_an_unfinished_accumulation_equal(counts):
    def loop(side):
        model = network()
        optimizer = side.wrap(SGD(model.parameters()))
        for _ in range(2):
            for index in range(max(counts[rank % 3] for rank in side.ranks)):
                ranks = [rank for rank in side.ranks if index < counts[rank % 3]]
                (sum(plain_loss(model, r, index) for r in ranks) / len(side.ranks)).backward()
                if index % 2:
                    optimizer.step()
                    optimizer.zero_grad(set_to_none=True)
            if side.is_distributed:
                hvd.join()
        optimizer.step()
        return model

    assert_one_process_answer(loop)


@needs_pytorch_2
def test_join_leaves_the_loss_scale_equal():
    gc.collect()  # Of other tests' scalers.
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
    def loop(side):
        first = min(side.ranks)
        model = network(first)
        model[0].requires_grad_(False)
        local = SGD(model[1:].parameters(), lr=0.01 * (1 + first))
        optimizer = side.wrap(local, named_parameters=model.named_parameters())
        side.loss(model, 0).backward()
        optimizer.step()
        if side.is_distributed:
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
    ("harm", "steps", "cause"),
    [
        (lambda model, _: model[2].bias.detach().add_(1e-12), 1, "2.bias .* changed weights"),
        (lambda model, _: model[2].bias.data.add_(1e-12), 3, "changed weights"),
        (lambda _, optimizer: optimizer.param_groups[0].update(lr=0.5), 1, "settings differ"),
    ],
)
def test_drift_ends_the_job(harm, steps, cause):
    model = network()
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters()), model.named_parameters())

    def train(count):
        for step in range(count):
            optimizer.zero_grad()
            plain_loss(model, RANK, step).backward()
            optimizer.step()

    train(5)
    if RANK == 1:
        harm(model, optimizer)
    with pytest.raises(hvd.HorovodInternalError, match=f"drifted .*{cause}") as caught:
        train(steps)
    assert "on rank 1 differs" in str(caught.value)


def test_the_rounding_of_another_thread_count_is_mended():
    model = network()
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters()))
    threads = torch.get_num_threads()
    if RANK == 1:
        torch.set_num_threads(threads + 1)
        model[0].bias.data.mul_(1 + 1e-15)
    optimizer.step()
    torch.set_num_threads(threads)
    assert_same_on_all_ranks(model.parameters())


def test_a_gpus_checksum_tells_where_a_value_stands():
    from halay.torch._checksums import condensed

    sums = set()
    for place in 0, 1, 1021, 1022, 4999:
        values = torch.zeros(5000)
        values[place] = 1
        sums.add(condensed(values.view(torch.uint8)).numpy().tobytes())
    assert len(sums) == 5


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
