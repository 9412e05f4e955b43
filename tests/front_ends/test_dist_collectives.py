"""torch.distributed's calls on halay, compared with arithmetic on all ranks' inputs."""

import datetime
import functools
import os
import time
import weakref

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

import halay.torch as hvd
from batches import RANK, SIZE
from process_group import assert_equal, given_by, given_by_all

Op = dist.ReduceOp
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def test_the_group_is_the_job():
    assert (dist.get_backend(), dist.get_rank(), dist.get_world_size()) == ("halay", RANK, SIZE)
    names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "NODE_RANK"
    assert [int(os.environ[name]) for name in names] == [RANK, RANK, SIZE, SIZE, 0]


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8], ids=str
)
def test_each_reduction(dtype):
    everyone = given_by_all(3, 2).to(dtype)
    cases = [
        (Op.SUM, everyone.sum(0)),
        (Op.MIN, everyone.amin(0)),
        (Op.MAX, everyone.amax(0)),
        (Op.PRODUCT, everyone.prod(0)),
        (Op.AVG, everyone.double().mean(0)),
    ]
    if dtype.is_floating_point:
        cases.append((dist._make_nccl_premul_sum(0.5), everyone.sum(0) / 2))
    else:
        bitwise = (
            (Op.BAND, torch.bitwise_and),
            (Op.BOR, torch.bitwise_or),
            (Op.BXOR, torch.bitwise_xor),
        )
        cases += [(op, functools.reduce(function, everyone)) for op, function in bitwise]
    for op, expected in cases:
        own = everyone[RANK].clone().t()
        dist.all_reduce(own, op)
        torch.testing.assert_close(own, expected.to(dtype).t())


def test_a_sparse_all_reduce():
    own = (given_by(RANK, 4) * (torch.arange(4) <= RANK)).to_sparse()
    dist.all_reduce(own)
    assert_equal(own.to_dense(), (given_by_all(4) * torch.ones(SIZE, 4).tril()).sum(0))


def test_the_collectives_that_have_a_root():
    own = given_by(RANK, 2, 2)
    dist.reduce(own, 1)
    assert_equal(own, given_by_all(2, 2).sum(0) if RANK == 1 else given_by(RANK, 2, 2))
    dist.broadcast(own, 2)
    assert_equal(own, given_by(2, 2, 2))
    parts = [torch.empty(2, 2) for _ in range(SIZE)] if RANK == 1 else None
    dist.gather(given_by(RANK, 2, 2), parts, 1)
    assert RANK != 1 or torch.equal(torch.stack(parts), given_by_all(2, 2))
    dist.scatter(own, parts and parts[::-1], 1)
    assert_equal(own, given_by(SIZE - 1 - RANK, 2, 2))


def test_gathers_and_scatters_of_even_and_uneven_parts():
    whole = torch.empty(SIZE, 2, 3)
    dist.all_gather_into_tensor(whole, given_by(RANK, 2, 3))
    assert_equal(whole, given_by_all(2, 3))
    parts = [torch.empty(rank, 2) for rank in range(SIZE)]
    dist.all_gather(parts, given_by(RANK, RANK, 2))
    assert_equal(parts, [given_by(rank, rank, 2) for rank in range(SIZE)])

    inputs, share = given_by(RANK, SIZE, 2), torch.empty(2)
    dist.reduce_scatter_tensor(share, inputs, Op.MAX)
    assert_equal([share, inputs], [given_by_all(SIZE, 2).amax(0)[RANK], given_by(RANK, SIZE, 2)])
    share = torch.empty(RANK + 1)
    dist.reduce_scatter(share, [given_by(RANK, rank + 1, seed=rank) for rank in range(SIZE)])
    assert_equal(share, given_by_all(RANK + 1, seed=RANK).sum(0))


def test_all_to_all():
    found = torch.empty(SIZE, 2)
    dist.all_to_all_single(found, given_by(RANK, SIZE, 2))
    assert_equal(found, given_by_all(SIZE, 2)[:, RANK])
    sent = [given_by(RANK, RANK + rank, 2, seed=rank) for rank in range(SIZE)]
    expected = [given_by(rank, RANK + rank, 2, seed=RANK) for rank in range(SIZE)]
    dist.all_to_all(parts := list(map(torch.empty_like, expected)), sent)
    assert_equal(parts, expected)
    found, rows = torch.empty_like(torch.cat(expected)), list(map(len, sent))
    dist.all_to_all_single(found, torch.cat(sent), rows, rows)
    assert_equal(found, torch.cat(expected))


def test_objects():
    dist.all_gather_object(everyone := [None] * SIZE, {"rank": "x" * RANK})
    assert everyone == [{"rank": "x" * rank} for rank in range(SIZE)]
    dist.broadcast_object_list(values := [RANK, str(RANK)], 2)
    assert values == [2, "2"]
    dist.gather_object(RANK * 2, gathered := [None] * SIZE if RANK == 1 else None, 1)
    dist.scatter_object_list(own := [None], gathered, 1)
    assert own == [RANK * 2]
    dist.send_object_list([f"from {RANK}"], NEXT)
    dist.recv_object_list(own, PREVIOUS)
    assert own == [f"from {PREVIOUS}"]


def test_functional_and_coalesced_collectives():
    world, own = dist.group.WORLD, given_by(RANK, SIZE)
    assert_equal(functional.all_reduce(own, "sum", world) + 0, given_by_all(SIZE).sum(0))
    assert_equal(functional.all_gather_tensor(own, 0, world) + 0, given_by_all(SIZE).ravel())
    share = functional.reduce_scatter_tensor(own, "sum", 0, world) + 0
    assert_equal(share[0], given_by_all(SIZE).sum(0)[RANK])
    assert_equal(
        functional.all_to_all_single(own, None, None, world) + 0, given_by_all(SIZE)[:, RANK]
    )
    pair = [own.clone(), own.long()]
    with dist._coalescing_manager():
        for tensor in pair:
            dist.all_reduce(tensor)
    assert_equal(pair, [given_by_all(SIZE).sum(0), given_by_all(SIZE).sum(0).long()])


def test_each_way_to_learn_that_work_has_ended():
    with torch.inference_mode():
        outputs = [torch.empty(SIZE) for _ in range(4)]
        own = torch.tensor([float(RANK)])
        works = [dist.all_gather_into_tensor(output, own, async_op=True) for output in outputs]
    assert_equal(
        works[0].get_future().then(lambda f: f.value()[0] * 2).wait(), torch.arange(0, 6.0, 2)
    )
    assert works[1].wait(datetime.timedelta(seconds=60))
    assert works[1].is_completed()
    del works
    dist.barrier()
    assert_equal(outputs, [torch.arange(3.0)] * 4)


@pytest.mark.parametrize("elements", [0, 3, 1 << 20])
def test_a_ring_of_sends(elements):
    found = torch.empty(elements, 2).t()
    own = given_by(RANK, 2, elements)
    operations = [dist.P2POp(dist.isend, own, NEXT), dist.P2POp(dist.irecv, found, PREVIOUS)]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    assert_equal(found, given_by(PREVIOUS, 2, elements))


def test_tags_match_in_any_order_and_one_tag_in_order():
    values = [
        (tag, torch.full([100_000], 10.0 * tag + turn)) for turn in (0, 1) for tag in range(40)
    ]
    sends = [dist.isend(value, NEXT, tag=tag) for tag, value in values]
    for tag in reversed(range(40)):
        for turn in 0, 1:
            dist.recv(found := torch.empty(100_000), PREVIOUS, tag=tag)
            assert found.unique().tolist() == [10 * tag + turn]
    for send in sends:
        send.wait()


def test_a_receive_from_any_rank():
    if RANK != 1:
        dist.send(torch.tensor([RANK]), 1)
        return
    found = torch.zeros(1, dtype=torch.int64)
    assert sorted((dist.recv(found), found.item()) for _ in range(2)) == [(0, 0), (2, 2)]


def test_overlapping_subgroups_in_different_orders():
    members = [[0, 1], [1, 2], [0, 2]]
    groups = [(ranks, dist.new_group(ranks)) for ranks in members]
    own = [(ranks, group, torch.tensor([2**RANK])) for ranks, group in groups if RANK in ranks]
    own = own[::-1] if RANK == 0 else own
    for work in [dist.all_reduce(value, group=group, async_op=True) for _, group, value in own]:
        work.wait()
    assert [value.item() for *_, value in own] == [sum(2**r for r in ranks) for ranks, *_ in own]
    if RANK != 0:
        pair, value = groups[1][1], torch.tensor([RANK])
        dist.broadcast(value, 2, pair)
        assert value == 2
        dist.send(value + 5, 2, pair) if RANK == 1 else dist.recv(value, None, pair)
        assert value == (2 if RANK == 1 else 7)
    for _, group in groups:
        dist.destroy_process_group(group)


# This comes first: in PyTorch 2.16, Gloo cannot start after only the members have made a group.
def test_a_gloo_group_and_horovods_calls_work_beside_it():
    group = dist.new_group(backend="gloo")
    dist.all_reduce(value := torch.tensor([RANK]), group=group)
    assert value == hvd.allreduce(torch.tensor([RANK]), op=hvd.Sum) == 3
    dist.destroy_process_group(group)


def test_only_the_members_make_a_group():
    for _ in range(2 * (RANK != 1)):
        group = dist.new_group([0, 2], use_local_synchronization=True)
        dist.all_reduce(value := torch.tensor([RANK + 1]), group=group)
        assert value == 4
        dist.destroy_process_group(group)


def test_sends_match_after_only_the_members_made_a_group():
    """In PyTorch 2.16, ranks then disagree on the names of all later groups."""
    if RANK != 1:
        dist.new_group([0, 2], use_local_synchronization=True)
    group = dist.new_group()
    send = dist.isend(torch.tensor([RANK]), NEXT, group)
    dist.recv(found := torch.tensor([-1]), PREVIOUS, group)
    send.wait()
    assert found == PREVIOUS


@pytest.mark.parametrize(
    ("others", "odd", "message"),
    [
        (dist.all_reduce, lambda x: dist.all_reduce(x[:1]), r"float32 \[2\].* float32 \[1\]"),
        (dist.all_reduce, lambda x: dist.all_reduce(x, Op.MAX), r"\(Sum\).* \(Max\)"),
        (dist.all_reduce, lambda x: dist.broadcast(x, 0), "allreduce .* broadcast from rank 0"),
        (dist.all_reduce, lambda x: dist.barrier(), "allreduce .* barrier"),
        (lambda x: dist.reduce(x, 0), lambda x: dist.reduce(x, 1), "to rank 0.* to rank 1"),
        (
            lambda x: dist.all_gather_into_tensor(x.repeat(SIZE), x),
            lambda x: dist.all_gather_into_tensor(x[:1].repeat(SIZE), x[:1]),
            "2 elements from each.* 1 elements from each",
        ),
    ],
    ids=["size", "op", "kind", "barrier", "root", "gather"],
)
def test_a_mismatch_names_the_ranks_and_the_group_goes_on(others, odd, message):
    with pytest.raises(RuntimeError, match=message) as raised:
        (odd if RANK == 2 else others)(torch.ones(2))
    assert raised.match("rank 0 on .* but rank 2 on")
    dist.barrier()


def test_a_receive_that_does_not_fit_its_send():
    if RANK == 0:
        dist.send(torch.ones(100_000), 1)
    if RANK == 1:
        with pytest.raises(
            RuntimeError, match=r"rank 0 on .* sends 100000 elements of float32, but"
        ):
            dist.recv(torch.ones(100_000, dtype=torch.int32), 0)


def test_a_groups_timeout_names_the_missing_rank():
    group = dist.new_group(timeout=datetime.timedelta(seconds=1))
    if RANK != 1:
        with pytest.raises(RuntimeError, match=r"after 1 s, rank 1 on .* has not submitted"):
            dist.barrier(group)
        with pytest.raises(RuntimeError, match=r"after 1 s, rank 1 on .* has not sent 'tag 4 "):
            dist.recv(torch.ones(1), 1, group, 4)
    dist.barrier()
    dist.destroy_process_group(group)


def test_a_futures_callback_may_wait_for_another_collective():
    """PowerSGD's hook does this."""

    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

    if RANK == 0:
        time.sleep(0.3)  # The other ranks attach their callbacks before the first sum ends.
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again)
    assert future.wait()[0] == SIZE * SIZE


def test_a_send_whose_handle_is_dropped_frees_its_tensor():
    dist.isend(torch.from_numpy(array := np.ones(1 << 20)), NEXT)
    sent = weakref.ref(array)
    del array
    dist.recv(torch.empty(1 << 20, dtype=torch.float64), PREVIOUS)
    for _ in range(20):  # A later transfer frees those that have ended.
        time.sleep(0.02)
        dist.isend(torch.ones(1), NEXT)
        dist.recv(torch.ones(1), PREVIOUS)
    assert sent() is None
