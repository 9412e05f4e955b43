"""halay.tensorflow in the graph of a tf.compat.v1 session."""

import time

import numpy as np
import pytest
import tensorflow as tf

import halay.numpy
import halay.tensorflow as hvd
from batches import FEATURES, RANK, SIZE, assert_replicas_equal, assert_same_weights, batches

v1 = tf.compat.v1
ONE_THREAD = v1.ConfigProto(inter_op_parallelism_threads=1, use_per_session_threads=True)


def train(minimize, data, seed=0, hooks=(), folder=None):
    """Returns the weights and the global step."""
    with tf.Graph().as_default():
        inputs, targets = v1.placeholder("float32"), v1.placeholder("float32")
        start = np.random.default_rng(seed).normal(size=(FEATURES, 2)).astype(np.float32)
        weights = [v1.Variable(start), v1.Variable(tf.zeros(2))]
        loss = tf.reduce_mean((tf.tanh(inputs @ weights[0]) + weights[1] - targets) ** 2)
        global_step = v1.train.get_or_create_global_step()
        update = minimize(loss, global_step=global_step)
        with v1.train.MonitoredTrainingSession(
            checkpoint_dir=folder, hooks=list(hooks), config=ONE_THREAD
        ) as session:
            for step in range(session.run(global_step), len(data[0])):
                session.run(update, {inputs: data[0][step], targets: data[1][step]})
            return session.run([*weights, global_step])


def adam():
    return v1.train.AdamOptimizer(0.01)


def test_a_session_gives_the_one_process_answer_across_a_resume(tmp_path):
    for steps in 4, 10:
        found = train(
            hvd.DistributedOptimizer(adam()).minimize,
            [each[:steps] for each in batches(True)],
            RANK,
            [hvd.BroadcastGlobalVariablesHook(0)],
            str(tmp_path) if RANK == 0 else None,
        )
    assert_same_weights(found, train(adam().minimize, batches(False)))
    assert_replicas_equal(found)


def test_gradients_from_elsewhere_are_exchanged_too():
    def minimize(loss, global_step):
        pairs = adam().compute_gradients(loss)
        return hvd.DistributedOptimizer(adam()).apply_gradients(pairs, global_step)

    assert_same_weights(train(minimize, batches(True)), train(adam().minimize, batches(False)))


@pytest.mark.parametrize("averages", [False, True])
def test_accumulation(averages):
    optimizer = hvd.DistributedOptimizer(
        v1.train.MomentumOptimizer(0.1 if averages else 0.05, 0.9),
        backward_passes_per_step=2,
        average_aggregated_gradients=averages,
    )
    *found, step = train(optimizer.minimize, batches(True))
    doubled = [each.reshape(5, -1, each.shape[-1]) for each in batches(False)]
    assert_same_weights(found, train(v1.train.MomentumOptimizer(0.1, 0.9).minimize, doubled)[:2])
    assert step == 10


def test_adasum_combines_the_ranks_updates():
    data = batches(True, steps=1)
    start = train(adam().minimize, [[], []])
    alone = train(adam().minimize, data)
    found = train(hvd.DistributedOptimizer(adam(), op=hvd.Adasum).minimize, data)
    pairs = zip(alone[:2], start[:2], strict=True)
    assert_same_weights(
        found[:2], [s + halay.numpy.allreduce(a - s, op=hvd.Adasum) for a, s in pairs]
    )
    assert_replicas_equal(found)


def test_a_session_may_run_collectives_in_any_order():
    with tf.Graph().as_default(), v1.Session(config=ONE_THREAD) as session:
        x = v1.placeholder("float32", [])
        terms = {}
        for number in np.random.default_rng(RANK).permutation(8).tolist():
            with v1.name_scope(f"scope{number}"):
                terms[number] = hvd.allreduce(x * number, op=hvd.Sum, name="same")
        with v1.name_scope(f"only_on_rank{RANK}"):
            count = hvd.allreduce(1, op=hvd.Sum, name="count", ignore_name_scope=True)
        [gradient] = tf.gradients(terms[2] + terms[3], x)
        for _ in range(2):
            found = session.run([terms, count, gradient], {x: RANK})
            assert found == [{number: 3 * number for number in range(8)}, SIZE, 5 * SIZE]


def test_a_state_in_a_finished_graph():
    with tf.Graph().as_default():
        variable = v1.Variable(float(RANK))
        increment = variable.assign_add(1)
        with v1.train.MonitoredSession() as session:
            state = hvd.elastic.TensorFlowState(session=session)
            state.sync()
            assert session.run(increment) == 1
            state.restore()
            assert session.run(variable) == 0


def test_two_gradients_of_one_collective_stay_apart():
    with tf.Graph().as_default():
        total = hvd.allreduce(x := tf.ones(()), op=hvd.Sum)

        def gradient(factor):
            # Each rank is late with another of the gradients.
            pause = 0.3 * ((RANK + factor) % 2)
            late = tf.numpy_function(lambda: time.sleep(pause) or np.float32(factor), [], "float32")
            return tf.gradients(total, x, tf.ensure_shape(late, []))[0]

        config = v1.ConfigProto(inter_op_parallelism_threads=4, use_per_session_threads=True)
        gradients = [gradient(1), gradient(10)]
        with v1.Session(config=config) as session:
            assert session.run(gradients) == [SIZE, 10 * SIZE]
