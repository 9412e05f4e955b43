import time

import pytest
import torch

from common import (
    IS_HALAY,
    RANK,
    SIZE,
    assert_close,
    assert_equal,
    given_by,
    given_by_all,
    halay_only,
    hvd,
)

TYPES = [torch.int32, torch.int64, torch.float16, torch.float32, torch.float64]
MORE_TYPES = [torch.uint8, torch.int8, torch.int16, torch.bfloat16]
ORACLES = {"Sum": torch.sum, "Min": torch.amin, "Max": torch.amax, "Product": torch.prod}


@pytest.mark.parametrize("op", ORACLES)
@pytest.mark.parametrize("dtype", TYPES + [pytest.param(t, marks=halay_only) for t in MORE_TYPES])
def test_each_type_and_op(dtype, op):
    if dtype == torch.float16 and op != "Sum" and not IS_HALAY:
        pytest.skip("Horovod differs")
    for shape in (), (1,), (5, 3), (70, 1000):
        own = given_by(RANK, *shape, dtype=dtype)
        result = hvd.allreduce(own, op=getattr(hvd, op))
        assert_equal(result, ORACLES[op](given_by_all(*shape), 0).to(dtype))
        assert_equal(own, given_by(RANK, *shape, dtype=dtype))


def test_the_default_is_the_average_and_integers_stay_integers():
    assert_close(hvd.allreduce(given_by(RANK, 9)), given_by_all(9).mean(0))
    whole = torch.tensor([7, -7, 0]) * (RANK == 0)
    assert hvd.allreduce(whole).tolist() == [int(7 / SIZE), -int(7 / SIZE), 0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_old_average_argument():
    assert hvd.allreduce(torch.ones(1), average=False) == SIZE
    assert hvd.allreduce(torch.ones(1), True) == 1
    with pytest.raises(ValueError, match=r"(?i)op"):
        hvd.allreduce(torch.ones(1), average=True, op=hvd.Sum)


@halay_only
def test_an_op_in_the_place_of_average_is_an_op():
    assert hvd.allreduce(torch.ones(1), hvd.Sum) == SIZE
    assert hvd.allreduce(torch.ones(1), hvd.Average) == 1


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("form", ["", "_", "_async", "_async_"])
def test_each_form_with_scales(form, grouped):
    shapes = [(4, 2), (3,)] if grouped else [(4, 2)]
    own = [given_by(RANK, *shape) for shape in shapes]
    function = getattr(hvd, ("grouped_" if grouped else "") + "allreduce" + form)
    got = function(own if grouped else own[0], op=hvd.Sum, prescale_factor=0.5, postscale_factor=3)
    got = hvd.synchronize(got) if "async" in form else got
    for result, tensor, shape in zip(got if grouped else [got], own, shapes):
        assert_equal(result, 1.5 * given_by_all(*shape).sum(0))
        assert_equal(tensor, result if form.endswith("_") else given_by(RANK, *shape))


def test_a_scaled_integer_is_truncated_once():
    result = hvd.allreduce(torch.tensor([5 * (RANK == 0)]), postscale_factor=2.5)
    assert result.item() == int(12.5 / SIZE)


def test_fp16_compression_rounds_on_the_way_and_keeps_the_type():
    own = torch.tensor([1 + 2**-12, 3.0])
    assert_equal(
        hvd.allreduce(own, compression=hvd.Compression.fp16, op=hvd.Sum),
        torch.tensor([1.0, 3.0]) * SIZE,
    )
    sent, context = hvd.Compression.fp16.compress(own)
    assert sent.dtype == torch.float16
    assert hvd.Compression.fp16.decompress(sent, context).dtype == torch.float32
    assert hvd.Compression.fp16.compress(torch.tensor([1]))[0].dtype == torch.int64
    assert hvd.Compression.none.compress(own)[0] is own


def test_ranks_may_submit_in_any_order():
    order = [(RANK + step * (1 if RANK % 2 else -1)) % 7 for step in range(7)]
    handles = {}
    for index in order:
        handles[index] = hvd.allreduce_async(given_by(RANK, 5, seed=index), name=f"any.{index}")
        time.sleep(0.002 * RANK)
    for index in reversed(order):
        assert_close(hvd.synchronize(handles[index]), given_by_all(5, seed=index).mean(0))


def test_handles():
    if RANK > 0:
        hvd.barrier()
    handle = hvd.allreduce_async(torch.ones(1), name="held back")
    if RANK == 0:
        assert not hvd.poll(handle)
        with pytest.raises(ValueError, match="name"):
            hvd.allreduce_async(torch.ones(1), name="held back")
        hvd.barrier()
    else:
        # Horovod also counts a refused call, and needs the same count on every rank.
        with pytest.raises(ValueError, match=r"(?i)rank"):
            hvd.broadcast(torch.ones(1), SIZE)
    deadline = time.monotonic() + 60
    while not hvd.poll(handle):
        assert time.monotonic() < deadline
    assert hvd.synchronize(handle) == 1
    assert hvd.synchronize(handle) is None


def test_gradients_of_allreduce():
    for op, oracle in (hvd.Sum, torch.sum), (hvd.Average, torch.mean):
        first, second = (given_by(RANK, 3, seed=seed).requires_grad_() for seed in (1, 2))
        hvd.allreduce(first, op=op, prescale_factor=2).backward(given_by(RANK, 3))
        assert_close(first.grad, 2 * oracle(given_by_all(3), 0))
        first.grad = None
        sum(hvd.grouped_allreduce([first, second], op=op)).backward(given_by(RANK, 3))
        assert_close([first.grad, second.grad], [oracle(given_by_all(3), 0)] * 2)


@pytest.mark.parametrize("rows", [1, 7, 6])
@pytest.mark.parametrize("form", ["", "_async"])
def test_reducescatter_gives_spare_rows_to_the_lowest_ranks(form, rows):
    def result(function, *arguments, **options):
        got = getattr(hvd, function + form)(*arguments, **options)
        return hvd.synchronize(got) if form else got

    own, everyones = given_by(RANK, rows, 2), given_by_all(rows, 2)
    assert_close(result("reducescatter", own), everyones.mean(0).tensor_split(SIZE)[RANK])
    scales = {"prescale_factor": 2, "postscale_factor": 4}
    assert_close(
        list(result("grouped_reducescatter", [own, own.t().contiguous()], op=hvd.Sum, **scales)),
        [8 * total.tensor_split(SIZE)[RANK] for total in (everyones.sum(0), everyones.sum(0).t())],
    )
    assert_equal(own, given_by(RANK, rows, 2))


def test_gradients_of_reducescatter():
    expected = torch.arange(1.0, SIZE + 1).repeat_interleave(2).double()
    for op, factor in (hvd.Sum, SIZE), (hvd.Average, 1):
        own = given_by(RANK, 2 * SIZE).requires_grad_()
        hvd.reducescatter(own, op=op, prescale_factor=3).backward(own.new_full([2], RANK + 1))
        assert_close(own.grad, 3 * factor * expected)
        own.grad = None
        hvd.grouped_reducescatter([own], op=op)[0].backward(own.new_full([2], RANK + 1))
        assert_close(own.grad, factor * expected)


def adasum_of(vectors):
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2])
        sums = [(1 - a @ b / (2 * a @ a)) * a + (1 - a @ b / (2 * b @ b)) * b for a, b in pairs]
        vectors = sums + vectors[2 * len(sums) :]
    return vectors[0]


def test_adasum():
    if SIZE & (SIZE - 1) and not IS_HALAY:
        pytest.skip("Horovod differs")
    vectors = [given_by(rank, 11) - 3 for rank in range(SIZE)]
    assert_close(hvd.allreduce(vectors[RANK], op=hvd.Adasum), adasum_of(vectors))
    assert_close(hvd.allreduce(torch.ones(8), op=hvd.Adasum), torch.ones(8))
    assert_close(hvd.allreduce(torch.eye(SIZE)[RANK], op=hvd.Adasum), torch.ones(SIZE))
    assert_close(hvd.allreduce(torch.zeros(8), op=hvd.Adasum), torch.zeros(8))


def test_sparse_allreduce():
    def rows_of(rank):
        return given_by(rank, 6, 2) * (torch.arange(6) % (rank + 2) == 0)[:, None]

    wait = hvd.sparse_allreduce_async(rows_of(RANK).to_sparse(1), "sparse", hvd.Average)
    assert_close(wait().to_dense(), sum(map(rows_of, range(SIZE))) / SIZE)


@halay_only
def test_bool_complex_and_empty_tensors():
    own = torch.tensor([True, RANK == 0, False])
    assert hvd.allreduce(own, op=hvd.Sum).tolist() == [True, True, False]
    assert hvd.allreduce(own, op=hvd.Min).tolist() == [True, False, False]
    with pytest.raises(ValueError, match="bool tensors cannot be averaged"):
        hvd.allreduce(own)
    assert hvd.allreduce(torch.tensor([1 + 2j]).conj(), op=hvd.Sum) == SIZE * (1 - 2j)
    assert hvd.allreduce(torch.ones(0, 3)).shape == (0, 3)


@halay_only
def test_strided_and_channels_last_tensors_in_place():
    whole = given_by(RANK, 4, 6)
    hvd.allreduce_(whole[:, ::2], op=hvd.Sum)
    assert_equal(whole[:, ::2], given_by_all(4, 6).sum(0)[:, ::2])
    assert_equal(whole[:, 1::2], given_by(RANK, 4, 6)[:, 1::2])

    layout = torch.channels_last if RANK else torch.contiguous_format
    image = given_by(RANK, 2, 3, 4, 5).contiguous(memory_format=layout)
    assert_equal(hvd.allreduce_(image, op=hvd.Sum), given_by_all(2, 3, 4, 5).sum(0))
    assert image.is_contiguous(memory_format=layout)


def test_reducescatter_refuses_adasum():
    with pytest.raises(hvd.HorovodInternalError):
        hvd.reducescatter(torch.ones(SIZE), op=hvd.Adasum)
