import time

import pytest
import torch

from common import RANK, SIZE, assert_close, assert_equal, given_by, given_by_all, halay_only, hvd

TYPES = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
TYPES += [torch.float16, torch.float32, torch.float64]
TYPES += [pytest.param(t, marks=halay_only) for t in (torch.bool, torch.bfloat16, torch.cfloat)]
LAST = SIZE - 1


@pytest.mark.parametrize("dtype", TYPES)
def test_allgather_takes_any_number_of_rows(dtype):
    parts = [given_by(rank, 2 * rank, 3, dtype=dtype) for rank in range(SIZE)]
    assert_equal(hvd.allgather(parts[RANK]), torch.cat(parts))
    assert_equal(hvd.synchronize(hvd.allgather_async(parts[RANK])), torch.cat(parts))


def test_grouped_allgather():
    own = [given_by(RANK, RANK + 1), given_by(RANK, 2, 2)]
    expected = [
        torch.cat([given_by(rank, rank + 1) for rank in range(SIZE)]),
        given_by_all(2, 2).flatten(0, 1),
    ]
    assert_equal(list(hvd.grouped_allgather(own)), expected)
    assert_equal(list(hvd.synchronize(hvd.grouped_allgather_async(own))), expected)


@halay_only
def test_allgather_of_scalars():
    assert hvd.allgather(torch.tensor(RANK)).tolist() == list(range(SIZE))


def test_the_gradient_of_allgather_is_averaged():
    rows = SIZE * (SIZE + 1) // 2
    expected = given_by_all(rows).mean(0).split(list(range(1, SIZE + 1)))[RANK]
    for gather in hvd.allgather, lambda tensor: hvd.grouped_allgather([tensor])[0]:
        own = given_by(RANK, RANK + 1).requires_grad_()
        gather(own).backward(given_by(RANK, rows))
        assert_close(own.grad, expected)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("form", ["", "_", "_async", "_async_"])
def test_broadcast(form, dtype):
    own = given_by(RANK, 3, 5, dtype=dtype)
    got = getattr(hvd, "broadcast" + form)(own, LAST)
    got = hvd.synchronize(got) if "async" in form else got
    assert_equal(got, given_by(LAST, 3, 5, dtype=dtype))
    assert_equal(own, given_by(LAST if form.endswith("_") else RANK, 3, 5, dtype=dtype))


def test_only_the_root_of_a_broadcast_gets_a_gradient():
    own = given_by(RANK, 4).requires_grad_()
    hvd.broadcast(own, LAST).backward(given_by(RANK, 4))
    assert_close(own.grad, given_by_all(4).mean(0) * (RANK == LAST))


def test_alltoall_splits_evenly_by_default():
    expected = given_by_all(2 * SIZE, 3)[:, 2 * RANK : 2 * RANK + 2].flatten(0, 1)
    assert_equal(hvd.alltoall(given_by(RANK, 2 * SIZE, 3)), expected)
    result, splits = hvd.synchronize(hvd.alltoall_async(given_by(RANK, 2 * SIZE, 3)))
    assert_equal(result, expected)
    assert_equal(splits, torch.full([SIZE], 2, dtype=torch.int32))


@pytest.mark.parametrize("kind", [list, torch.IntTensor])
def test_alltoall_with_splits_and_its_gradient(kind):
    def piece(sender, receiver):
        return torch.full([sender + 2 * receiver, 2], 10.0 * sender + receiver)

    pieces = [piece(RANK, receiver) for receiver in range(SIZE)]
    own = torch.cat(pieces).requires_grad_()
    result, splits = hvd.alltoall(own, kind([len(each) for each in pieces]))
    assert_equal(result, torch.cat([piece(sender, RANK) for sender in range(SIZE)]))
    assert splits.tolist() == [sender + 2 * RANK for sender in range(SIZE)]
    result.backward(2 * result.detach())
    assert_equal(own.grad, 2 * own.detach())


def test_objects():
    assert hvd.broadcast_object({"from": RANK}, LAST) == {"from": LAST}
    assert hvd.broadcast_object(lambda: 7, name="function")() == 7
    assert hvd.allgather_object("é" * RANK) == ["é" * rank for rank in range(SIZE)]


@halay_only
def test_ranks_but_the_root_may_give_none_for_an_object():
    assert hvd.broadcast_object({"a": 1} if RANK == 0 else None) == {"a": 1}


@halay_only
def test_an_object_that_cannot_be_pickled_fails_on_all_ranks():
    with pytest.raises(hvd.HorovodInternalError if RANK else TypeError, match="cannot pickle"):
        hvd.broadcast_object(each for each in [])


def test_no_rank_passes_a_barrier_early():
    time.sleep(0.05 * RANK)
    before = time.monotonic()
    hvd.barrier()
    after = time.monotonic()
    assert max(hvd.allgather_object(before)) <= after


def test_a_rank_that_has_joined_gives_zeros():
    for step in range(RANK):
        still_training = SIZE - 1 - step
        mean = hvd.allreduce(torch.ones(3, dtype=torch.float64), name=f"uneven.{step}")
        assert_close(mean, torch.full([3], still_training / SIZE, dtype=torch.float64))
    assert hvd.join() == LAST


def test_only_allreduce_runs_while_a_rank_has_joined():
    if RANK > 0:
        for call in hvd.allgather, lambda tensor, name: hvd.broadcast(tensor, 1, name):
            with pytest.raises(hvd.HorovodInternalError, match=r"(?i)join"):
                call(torch.ones(1), name="while joined")
    assert hvd.join() > 0


@halay_only
def test_unnamed_operations_match_again_after_a_join():
    for _ in range(RANK):
        hvd.allreduce(torch.ones(1))
    hvd.join()
    assert hvd.allreduce(torch.ones(1)) == 1
