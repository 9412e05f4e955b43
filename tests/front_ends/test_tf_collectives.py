"""The collectives of halay.tensorflow, eagerly and in a tf.function, compared with NumPy."""

import numpy as np
import pytest
import tensorflow as tf

import halay.tensorflow as hvd
from batches import RANK, SIZE, given_by, given_by_all
from halay._frameworks import tensorflow as framework

assert_equal = np.testing.assert_array_equal
ERRORS = (hvd.HorovodInternalError, tf.errors.UnknownError)


@pytest.fixture(params=["eager", "function"])
def run(request):
    """Returns a function that calls its argument, directly or as a tf.function."""
    wrap = tf.function if request.param == "function" else lambda same: same
    return lambda function, *arguments: wrap(function)(*arguments)


@pytest.fixture(params=[None, "named"])
def name(request):
    return request.param


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int32", "uint8"])
def test_allreduce_of_each_type(run, name, dtype):
    own = tf.cast(given_by(RANK, 2, 3), dtype)
    total = run(lambda x: hvd.allreduce(x, op=hvd.Sum, name=name), own)
    assert total.dtype == own.dtype
    assert_equal(tf.cast(total, "float32"), given_by_all(2, 3).sum(0))
    assert_equal(tf.cast(own, "float32"), given_by(RANK, 2, 3))


def test_each_reduction_and_its_options(run):
    everyone = given_by_all(4)
    cases = [
        ({}, everyone.mean(0)),
        ({"average": False}, everyone.sum(0)),
        ({"op": hvd.Min}, everyone.min(0)),
        ({"op": hvd.Max}, everyone.max(0)),
        ({"op": hvd.Product}, everyone.prod(0)),
        ({"op": hvd.Sum, "prescale_factor": 2.0, "postscale_factor": 0.25}, everyone.sum(0) / 2),
    ]
    found = run(
        lambda x: [hvd.allreduce(x, **case) for case, _ in cases], tf.constant(everyone[RANK])
    )
    np.testing.assert_allclose(found, [expected for _, expected in cases], rtol=1e-6)
    assert run(lambda: hvd.allreduce(RANK, op=hvd.Sum)) == sum(range(SIZE))
    assert_equal(run(lambda: hvd.allreduce(tf.one_hot(RANK, SIZE), op=hvd.Adasum)), [1] * SIZE)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_compression_rounds_what_it_sends(run, dtype):
    compression = getattr(hvd.Compression, {"float16": "fp16", "bfloat16": "bf16"}[dtype])
    found = run(lambda: hvd.allreduce(tf.constant(0.1), op=hvd.Max, compression=compression))
    assert found.dtype == tf.float32
    assert found == tf.cast(tf.cast(0.1, dtype), tf.float32) != tf.constant(0.1)


def test_a_group_of_dense_and_sparse_tensors(run, name):
    def reduce(dense):
        sparse = tf.IndexedSlices(dense[: RANK + 1], tf.range(RANK + 1), tf.constant([SIZE, 2]))
        results = hvd.grouped_allreduce([sparse, dense], name=name)
        assert isinstance(results[0], tf.IndexedSlices)
        return list(map(tf.convert_to_tensor, results))

    everyone = given_by_all(SIZE, 2)
    sparse, dense = run(reduce, tf.constant(everyone[RANK]))
    np.testing.assert_allclose(dense, everyone.mean(0), rtol=1e-6)
    np.testing.assert_allclose(sparse, (everyone * np.tri(SIZE)[..., None]).mean(0), rtol=1e-6)


def with_gradient(run, where, collective, own):
    """Returns the result, and the gradient of its sum weighted by `given_by(RANK, seed=1)`."""

    def differentiate(forward, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = forward(x)
            weights = tf.constant(given_by(RANK, 100, seed=1))[: tf.size(result)]
            loss = tf.reduce_sum(tf.reshape(result, [-1]) * weights)
        return result, tape.gradient(loss, x)

    if where == "tape inside":
        return run(lambda x: differentiate(collective, x), tf.constant(own))
    return differentiate(lambda x: run(collective, x), tf.constant(own))


def weights_of_all(*shape):
    return given_by_all(100, seed=1)[:, : np.prod(shape)].reshape(SIZE, *shape)


@pytest.mark.parametrize("where", ["tape inside", "tape outside"])
class TestGradients:
    def test_allreduce(self, run, where, name):
        _, gradient = with_gradient(
            run, where, lambda x: hvd.allreduce(x, op=hvd.Sum, name=name), given_by(RANK, 3)
        )
        assert_equal(gradient, weights_of_all(3).sum(0))

    def test_allgather_of_different_lengths(self, run, where):
        parts = [given_by(rank, rank + 1, 2) for rank in range(SIZE)]
        found, gradient = with_gradient(run, where, hvd.allgather, parts[RANK])
        assert_equal(found, np.concatenate(parts))
        begin = sum(range(RANK + 1))
        expected = weights_of_all(len(found), 2).mean(0)[begin : begin + RANK + 1]
        np.testing.assert_allclose(gradient, expected, rtol=1e-6)

    def test_broadcast(self, run, where):
        found, gradient = with_gradient(
            run, where, lambda x: hvd.broadcast(x, 1), given_by(RANK, 3)
        )
        assert_equal(found, given_by(1, 3))
        np.testing.assert_allclose(gradient, weights_of_all(3).mean(0) * (RANK == 1), rtol=1e-6)

    def test_alltoall(self, run, where):
        """Each rank sends r + 1 rows to rank r."""
        splits = list(range(1, SIZE + 1))
        found, gradient = with_gradient(
            run, where, lambda x: hvd.alltoall(x, splits)[0], given_by(RANK, sum(splits))
        )
        begin = sum(splits[:RANK])
        assert_equal(found, given_by_all(sum(splits))[:, begin : begin + RANK + 1].ravel())
        parts = [weights_of_all(SIZE, rank + 1)[rank, RANK] for rank in range(SIZE)]
        assert_equal(gradient, np.concatenate(parts))

    def test_reducescatter(self, run, where):
        found, gradient = with_gradient(run, where, hvd.reducescatter, given_by(RANK, SIZE + 1))
        shares = np.array_split(given_by_all(SIZE + 1).mean(0), SIZE)
        np.testing.assert_allclose(found, shares[RANK], rtol=1e-6)
        parts = [weights_of_all(len(share))[rank] for rank, share in enumerate(shares)]
        assert_equal(gradient, np.concatenate(parts))

    def test_two_collectives_of_one_shape_keep_their_own_gradients(self, run, where):
        def both(x):
            return tf.stack([hvd.allreduce(x * 2, op=hvd.Sum), hvd.allreduce(x * 3, op=hvd.Sum)])

        _, gradient = with_gradient(run, where, both, given_by(RANK, 3))
        assert_equal(gradient, np.array([2, 3]) @ weights_of_all(2, 3).sum(0))


def test_the_other_forms(run):
    def calls(x):
        _, rows = hvd.alltoall(x, tf.one_hot(0, SIZE, SIZE, 0))
        return (
            rows,
            hvd.alltoall(x),
            hvd.grouped_allgather([x, x[0]]),
            hvd.grouped_reducescatter([x]),
        )

    rows, turned, (joined, scalars), [share] = run(calls, tf.range(SIZE) + 3 * RANK)
    assert_equal(rows, [SIZE * (RANK == 0)] * SIZE)
    assert_equal(turned, RANK + 3 * np.arange(SIZE))
    assert_equal(joined, np.arange(3 * SIZE))
    assert_equal(scalars, 3 * np.arange(SIZE))
    assert_equal(share, [RANK + 3])


def test_results_keep_their_static_shapes():
    @tf.function(input_signature=[tf.TensorSpec([None, 2]), tf.TensorSpec([4])])
    def shapes(x, y):
        return hvd.allreduce(x), hvd.allgather(y), hvd.reducescatter(y), hvd.broadcast(y, 0, "b")

    found = [each.shape.as_list() for each in shapes.get_concrete_function().structured_outputs]
    assert found == [[None, 2], [None], [2 if RANK == 0 else 1], [4]]


def test_named_operations_may_come_in_any_order():
    @tf.function
    def reduce(x):
        order = np.random.default_rng(RANK).permutation(12).tolist()
        sums = {n: hvd.allreduce(x * (n + 1), op=hvd.Sum, name=f"term{n}") for n in order}
        return [sums[n] for n in range(12)]

    for step in range(3):
        assert_equal(reduce(tf.constant(RANK + step)), np.arange(1, 13) * (3 + SIZE * step))


def test_a_name_may_repeat_in_a_graph_and_in_its_loop():
    @tf.function
    def reduce(x):
        total = hvd.allreduce(x, op=hvd.Sum, name="x") + hvd.allreduce(2 * x, op=hvd.Sum, name="x")
        for step in tf.range(20):
            total += step * hvd.allreduce(x * step, op=hvd.Sum, name="x")
        return total

    assert reduce(tf.constant(1)) == SIZE * (3 + sum(step * step for step in range(20)))


def test_the_first_collective_may_come_in_a_later_trace():
    """Horovod's elastic example begins with a step that exchanges nothing."""
    framework._order_variable.cache_clear()
    step = tf.function(lambda x, reduces: hvd.allreduce(x, op=hvd.Sum) if reduces else x)
    assert [step(tf.constant(1), reduces) for reduces in (False, True)] == [1, SIZE]


def test_nested_functions_keep_the_order_of_unnamed_operations():
    """Each function writes its own variable, and a rank is slow in a different one."""
    totals = [tf.Variable(0.0) for _ in range(SIZE)]

    def adder(number):
        @tf.function
        def add(x):
            work = tf.ones([400 if number == RANK else 1] * 2) * x
            delayed = tf.reduce_min(work @ work @ work) * 0 + number
            totals[number].assign(hvd.allreduce(delayed, op=hvd.Sum))

        return add

    adders = list(map(adder, range(SIZE)))
    step = tf.function(lambda x: [add(x) for add in adders])
    for _ in range(5):
        step(tf.constant(1.0))
        assert [total.numpy() for total in totals] == [SIZE * number for number in range(SIZE)]


def test_ranks_may_trace_unequally_or_not_at_all():
    def reduce(x):
        return hvd.allreduce(tf.reduce_sum(x), op=hvd.Sum)

    step = reduce if RANK == 2 else tf.function(reduce)
    for length in 1, 2, 3:
        assert step(tf.ones(length if RANK == 0 else 1)) == length + SIZE - 1


def test_a_mismatch_names_the_ranks_and_the_job_goes_on(run, name):
    with pytest.raises(
        ERRORS, match=r"rank 0 on .* float32 \[2\].* but rank 1 on .* float32 \[3\]"
    ):
        run(lambda: hvd.allreduce(tf.ones(2 + (RANK == 1)), name=name))
    assert run(lambda: hvd.allreduce(1, op=hvd.Sum, name=name)) == SIZE


def test_xla_is_refused_with_the_fix():
    with pytest.raises(RuntimeError, match="Give jit_compile=False"):
        tf.function(hvd.allreduce, jit_compile=True)(tf.ones(2))
    traced = tf.function(hvd.allreduce).get_concrete_function(tf.ones(2))
    with pytest.raises(tf.errors.InvalidArgumentError, match="halay_needs_jit_compile_False"):
        tf.function(traced, jit_compile=True)(tf.ones(2))


def test_process_sets_and_the_ops_that_describe_them(run):
    pair = hvd.add_process_set([0, 2])
    number = pair.process_set_id

    def numbers():
        included = hvd.process_set_included_op(number)
        own = hvd.rank_op(), hvd.local_rank_op()
        return hvd.size_op(), hvd.size_op(number), hvd.local_size_op(), included, *own

    assert_equal(run(numbers), [SIZE, 2, SIZE, RANK != 1, RANK, RANK])
    if RANK == 1:
        with pytest.raises(ValueError, match="rank 1 is not in"):
            run(lambda: hvd.allreduce(1, process_set=pair))
    else:
        assert_equal(run(lambda: hvd.allgather([RANK], process_set=pair)), [0, 2])
        assert run(lambda: hvd.broadcast(RANK, 2, process_set=pair)) == 2
    hvd.remove_process_set(pair)


def test_variables_and_objects(run):
    variables = [tf.Variable(float(RANK)), tf.Variable([RANK == 1]), tf.Variable([RANK, 7])]
    run(lambda: hvd.broadcast_variables(variables, 1))
    assert [each.numpy().tolist() for each in variables] == [1, [True], [1, 7]]
    assert hvd.broadcast_object_fn(2)({"rank": RANK}) == hvd.broadcast_object({"rank": RANK}, 2)
    assert hvd.allgather_object(RANK, None, "ranks") == list(range(SIZE))
    with pytest.raises(RuntimeError, match="use broadcast_variables"):
        hvd.broadcast_global_variables(0)


def test_a_rank_that_has_joined_gives_zeros(run):
    sums = [run(lambda: hvd.allreduce(1.0, op=hvd.Sum)).numpy() for _ in range(RANK)]
    assert run(hvd.join) == SIZE - 1
    assert sums == [2, 1][:RANK]
