"""Training with a DistributedGradientTape, compared with one process on all ranks' data."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import halay.tensorflow as hvd
from batches import RANK, SIZE, assert_replicas_equal, assert_same_weights, batches, given_by
from keras_models import adam, network


def train(model, wrap, data, as_function=True, optimizer=None):
    optimizer = optimizer or adam()

    def step(inputs, targets):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(inputs, training=True) - targets) ** 2)
        gradients = wrap(tape).gradient(loss, model.trainable_variables)
        optimizer.apply(gradients, model.trainable_variables)

    step = tf.function(step) if as_function else step
    for inputs, targets in zip(*data, strict=True):
        step(tf.constant(inputs), tf.constant(targets))
    return model.get_weights()


def plain(tape):
    return tape


@pytest.mark.parametrize("as_function", [True, False], ids=["function", "eager"])
def test_a_tape_gives_the_one_process_answer(as_function):
    model = network(RANK)
    hvd.broadcast_variables(model.variables, 0)
    found = train(model, hvd.DistributedGradientTape, batches(True), as_function)
    assert_same_weights(found, train(network(), plain, batches(False)))
    assert_replicas_equal(found)


@pytest.mark.parametrize(
    ("options", "rate", "tolerance"),
    [
        ({"op": hvd.Sum}, 0.1 / SIZE, 1e-6),
        ({"gradient_predivide_factor": 4.0, "groups": 2}, 0.1, 1e-6),
        ({"compression": hvd.Compression.fp16}, 0.1, 5e-4),
    ],
    ids=["sum", "predivided", "fp16"],
)
def test_options_keep_the_scale_of_the_gradient(options, rate, tolerance):
    def wrap(tape):
        return hvd.DistributedGradientTape(tape, **options)

    found = train(network(), wrap, batches(True), optimizer=keras.optimizers.SGD(rate))
    expected = train(network(), plain, batches(False), optimizer=keras.optimizers.SGD(0.1))
    assert_same_weights(found, expected, tolerance)
    assert_replicas_equal(found)


@pytest.mark.parametrize("as_function", [True, False], ids=["function", "eager"])
@pytest.mark.parametrize("as_dense", [False, True], ids=["sparse", "dense"])
def test_an_embedding(as_function, as_dense):
    def trained(is_distributed, wrap):
        start = keras.initializers.RandomNormal(seed=1)
        layers = [keras.layers.Embedding(50, 2, start), keras.layers.GlobalAveragePooling1D()]
        inputs, targets = batches(is_distributed)
        model = keras.Sequential([keras.Input((5,), dtype="int32"), *layers])
        data = np.abs(inputs * 8).astype(np.int32), targets
        return train(
            model, wrap, data, as_function, keras.optimizers.SGD(0.5) if as_dense else None
        )

    found = trained(True, lambda tape: hvd.DistributedGradientTape(tape, sparse_as_dense=as_dense))
    assert_same_weights(found, trained(False, plain))
    assert_replicas_equal(found)


def test_variables_that_only_some_ranks_use():
    variables = {
        name: tf.Variable(tf.ones([2, 1])) for name in ("none", "dense", "sparse", "mixed")
    }

    def gradients():
        with hvd.DistributedGradientTape(tf.GradientTape(), op=hvd.Sum) as tape:
            losses = [
                2 * variables["dense"],
                3 * tf.gather(variables["sparse"], [1]) + tf.gather(variables["mixed"], [0]),
                5 * variables["mixed"],
            ]
        return tape.gradient(losses[RANK], variables)

    found = gradients()
    assert found.pop("none") is None
    assert isinstance(found["sparse"], tf.IndexedSlices)
    found = {
        name: tf.convert_to_tensor(each).numpy().ravel().tolist() for name, each in found.items()
    }
    assert found == {"dense": [2, 2], "sparse": [0, 3], "mixed": [6, 5]}


def test_a_graph_whose_ranks_use_other_variables_fails_by_name():
    variables = [tf.Variable(1.0), tf.Variable(1.0)]

    @tf.function
    def gradients():
        with tf.GradientTape() as tape:
            loss = 2 * variables[RANK % 2]
        return hvd.DistributedGradientTape(tape).gradient(loss, variables)

    with pytest.raises(
        tf.errors.UnknownError, match=r"gradients 0 \[\], but rank 1 .* gradients 1"
    ):
        gradients()


@pytest.mark.parametrize("scales", [True, False])
def test_local_layers_keep_their_gradients(scales):
    model, inputs = network(), given_by(RANK, 4, 5)
    with tf.GradientTape(persistent=True) as tape:
        loss = tf.reduce_sum(model(inputs))
    own = tape.gradient(loss, model.weights)
    partial = hvd.PartialDistributedGradientTape(
        tape, local_layers=model.layers[1], scale_local_gradients=scales
    )
    local, shared = partial.get_local_and_global_gradients(loss, model.weights)
    assert_same_weights([each for _, each in local], [g / (SIZE if scales else 1) for g in own[2:]])
    assert_same_weights([each for _, each in shared], list(map(hvd.allreduce, own[:2])))


def test_a_process_set_trains_apart():
    pair = hvd.add_process_set([0, 2])
    found = train(
        network(), lambda t: hvd.DistributedGradientTape(t, process_set=pair), batches(True)
    )
    expected = train(network(), plain, batches(False, ranks=[1] if RANK == 1 else [0, 2]))
    assert_same_weights(found, expected)
    hvd.remove_process_set(pair)


def test_a_keras_optimizer_in_a_loop_of_ones_own():
    optimizer = hvd.DistributedOptimizer(adam(), backward_passes_per_step=2, op=hvd.Average)
    found = train(network(), plain, batches(True), optimizer=optimizer)
    hvd.broadcast_variables(optimizer.variables(), 0)
    expected = train(
        network(), plain, batches(False), optimizer=adam(gradient_accumulation_steps=2)
    )
    assert_same_weights(found, expected, 1e-4)  # Adam's epsilon tells a sum from a mean.


def test_a_state_of_variables():
    variables = [tf.Variable(float(RANK))]
    state = hvd.elastic.TensorFlowState(variables, step=RANK)
    state.sync()
    variables[0].assign(9)
    state.step = 9
    state.restore()
    assert (variables[0].numpy(), state.step) == (0, 0)
