"""halay.keras on the back end that KERAS_BACKEND names, compared with one process on all data."""

import keras
import numpy as np
import pytest

import halay.keras as hvd
from batches import (
    RANK,
    ROWS,
    SIZE,
    STEPS,
    assert_replicas_equal,
    assert_same_weights,
    batches,
    given_by,
    given_by_all,
)
from keras_models import adam, network

BACK_END = keras.backend.backend()
to_numpy = keras.ops.convert_to_numpy


def fit(model, data, callbacks=(), **options):
    inputs, targets = (each.reshape(-1, each.shape[-1]) for each in data)
    options = {"batch_size": data[0].shape[1], "shuffle": False, "verbose": 0} | options
    model.fit(inputs, targets, callbacks=list(callbacks), **options)
    return model.get_weights()


def compiled(model, optimizer, **options):
    model.compile(optimizer, "mse", **options)
    return model


def broadcast(root_rank=0, **options):
    return [hvd.callbacks.BroadcastGlobalVariablesCallback(root_rank, **options)]


def test_fit_gives_the_one_process_answer():
    model = compiled(network(RANK), hvd.DistributedOptimizer(adam(global_clipnorm=0.5)))
    found = fit(model, batches(True), broadcast())
    expected = fit(compiled(network(), adam(global_clipnorm=0.5)), batches(False))
    assert_same_weights(found, expected)
    assert_replicas_equal(found + list(map(to_numpy, model.optimizer.variables)))


@pytest.mark.parametrize(
    "options",
    [{}, {"run_eagerly": True}, {"steps_per_execution": 2}, {"jit_compile": True}],
    ids=str,
)
def test_each_way_to_compile_a_model_that_has_no_weights_yet(options):
    model = compiled(network(RANK, has_input=False), hvd.DistributedOptimizer(adam()), **options)
    found = fit(model, batches(True), broadcast(1))
    assert_same_weights(found, fit(compiled(network(1), adam()), batches(False)))
    assert_replicas_equal(found)


@pytest.mark.skipif(BACK_END != "tensorflow", reason="only TensorFlow's XLA refuses a callback")
def test_xla_without_the_callback_is_refused():
    model = compiled(network(), hvd.DistributedOptimizer(adam()), jit_compile=True)
    with pytest.raises(RuntimeError, match=r"Give jit_compile=False to model\.compile"):
        fit(model, batches(True))


@pytest.mark.parametrize("averages", [False, True])
def test_accumulation_exchanges_once_for_each_update(averages, tmp_path):
    optimizer = hvd.DistributedOptimizer(
        keras.optimizers.SGD(0.1 if averages else 0.05, 0.9, loss_scale_factor=8),
        backward_passes_per_step=2,
        average_aggregated_gradients=averages,
    )
    hvd.start_timeline(tmp_path / "trace")
    found = fit(compiled(network(), optimizer), batches(True))
    hvd.stop_timeline()
    doubled = [each.reshape(STEPS // 2, -1, each.shape[-1]) for each in batches(False)]
    assert_same_weights(found, fit(compiled(network(), keras.optimizers.SGD(0.1, 0.9)), doubled))
    assert_replicas_equal(found)
    if RANK == 0:  # Each exchange is two events.
        assert (tmp_path / "trace").read_text().count("for gradients") == STEPS


@pytest.mark.parametrize("wrapped", ["by compile", "outside", "inside"])
def test_all_ranks_skip_a_step_in_which_one_overflows(wrapped):
    def scaling(optimizer):
        return keras.optimizers.LossScaleOptimizer(optimizer)

    def trained(is_distributed):
        distribute = hvd.DistributedOptimizer if is_distributed else lambda same: same
        model = network()
        if wrapped == "by compile":
            model.dtype_policy = "mixed_float16"  # The layers stay in float32.
            compiled(model, distribute(adam()))
        else:
            compiled(
                model,
                scaling(distribute(adam()))
                if wrapped == "outside"
                else distribute(scaling(adam())),
            )
        inputs, targets = batches(is_distributed)
        if RANK == 1 or not is_distributed:
            targets[3, 0] = np.inf
        return [*fit(model, (inputs, targets)), to_numpy(model.optimizer.dynamic_scale)]

    found = trained(True)
    assert found[-1] == 2**14
    assert_same_weights(found, trained(False))
    assert_replicas_equal(found)


def test_compression_and_a_sum():
    sgd = keras.optimizers.SGD
    optimizer = hvd.DistributedOptimizer(
        sgd(0.1 / SIZE), compression=hvd.Compression.bf16, op=hvd.Sum
    )
    found = fit(compiled(network(), optimizer), batches(True))
    expected = fit(compiled(network(), sgd(0.1)), batches(False))
    assert_same_weights(found, expected, 3e-3)
    assert np.abs(found[0] - expected[0]).max() > 1e-5
    assert_replicas_equal(found)


def test_batch_norm_takes_the_statistics_of_all_ranks(tmp_path):
    model = compiled(network(0, hvd.SyncBatchNormalization()), hvd.DistributedOptimizer(adam()))
    found = fit(model, batches(True))
    alone = compiled(network(0, keras.layers.BatchNormalization()), adam())
    assert_same_weights(found, fit(alone, batches(False)))
    assert_replicas_equal(found)
    model.save(tmp_path / "model.keras")
    assert type(hvd.load_model(tmp_path / "model.keras").layers[1]) is hvd.SyncBatchNormalization


def test_batch_norm_with_uneven_masked_batches_far_from_zero():
    parts = [1000 + given_by(rank, rank + 1, 3, 2) for rank in range(SIZE)]
    masks = [given_by(rank, rank + 1, 3, seed=1) > 2 for rank in range(SIZE)]
    used = np.concatenate(parts)[np.concatenate(masks)].astype(float)
    inputs, mask = map(keras.ops.convert_to_tensor, (parts[RANK], masks[RANK]))
    found = hvd.SyncBatchNormalization()(inputs, training=True, mask=mask)
    expected = (parts[RANK] - used.mean(0)) / np.sqrt(used.var(0) + 1e-3)
    np.testing.assert_allclose(to_numpy(found), expected, atol=1e-3)


@keras.saving.register_keras_serializable("tests")
class RegisteredAdam(keras.optimizers.Adam):
    pass


class OwnAdam(keras.optimizers.Adam):
    pass


@pytest.mark.parametrize("kind", [keras.optimizers.Adam, RegisteredAdam, OwnAdam])
def test_only_rank_0_saves_and_loads(kind, tmp_path):
    first, second = ([each[half] for each in batches(True)] for half in (slice(4), slice(4, None)))
    model = compiled(network(), hvd.DistributedOptimizer(kind(0.01)))
    fit(model, first)
    if RANK == 0:
        model.save(path := tmp_path / "model.keras")
        plain = keras.saving.load_model(path, {"OwnAdam": OwnAdam}).optimizer
        assert type(plain) is type(kind())
        model = hvd.load_model(path, [OwnAdam])
    else:
        model = compiled(network(RANK), hvd.DistributedOptimizer(kind(0.5)))
    found = fit(model, second, broadcast())
    assert_same_weights(found, fit(compiled(network(), adam()), batches(False)))


@pytest.mark.parametrize("loads", [False, True])
def test_summed_passes_go_on_after_a_load_or_a_second_fit(loads, tmp_path):
    def summing():
        optimizer = hvd.DistributedOptimizer(keras.optimizers.SGD(0.05), backward_passes_per_step=2)
        return compiled(network(), optimizer)

    cut = 4 if loads else 3
    fit(model := summing(), [each[:cut] for each in batches(True)])
    if loads:
        model.save(tmp_path / "model.keras")
        model = hvd.load_model(tmp_path / "model.keras") if RANK == 0 else summing()
    found = fit(model, [each[cut:] for each in batches(True)], broadcast())
    assert_same_weights(found, fit(summing(), batches(True)))
    assert_replicas_equal(found)


@pytest.mark.skipif(BACK_END == "jax", reason="JAX gives every variable a gradient")
@pytest.mark.filterwarnings("ignore:Gradients do not exist")
def test_accumulation_leaves_alone_what_no_rank_has_used():
    used, early, unused = variables = [keras.Variable(np.ones(1, "float32")) for _ in range(3)]
    sgd = keras.optimizers.SGD(1.0, weight_decay=0.5)
    optimizer = hvd.DistributedOptimizer(sgd, backward_passes_per_step=2)
    three = keras.ops.full((1,), 3.0)
    optimizer.apply([three, three if RANK == 1 else None, None], variables)
    optimizer.apply([three, None, None], variables)
    assert [float(each[0]) for each in (used, early, unused)] == [-5.5, -0.5, 1]


def test_the_random_state_covers_dropout():
    model = network(0, keras.layers.Dropout(0.5))
    state = hvd.elastic.KerasState(model)
    inputs, saved = batches(True)[0][0], state._get_random_state()
    first, second = (to_numpy(model(inputs, training=True)) for _ in range(2))
    state._set_random_state(saved)
    assert (to_numpy(model(inputs, training=True)) == first).all()
    assert (first != second).any()


def test_a_local_layer_stays_each_ranks_own():
    model = network(RANK)
    own_start = model.get_weights()[2]
    optimizer = hvd.PartialDistributedOptimizer(adam(), local_layers=model.layers[1])
    found = fit(compiled(model, optimizer), batches(True, steps=2), broadcast())
    assert_replicas_equal(found[:2])
    assert 0.005 < np.abs(found[2] - own_start).max() < 0.021


def test_a_process_set_trains_apart():
    pair = hvd.add_process_set([0, 2])
    model = compiled(network(RANK), hvd.DistributedOptimizer(adam(), process_set=pair))
    found = fit(model, batches(True), [*broadcast(2), hvd.callbacks.MetricAverageCallback()])
    ranks = [1] if RANK == 1 else [0, 2]
    assert_same_weights(
        found, fit(compiled(network(ranks[-1]), adam()), batches(False, ranks=ranks))
    )
    hvd.remove_process_set(pair)


def test_metrics_are_averaged_and_rank_0_keeps_the_best_model(tmp_path):
    model = compiled(network(), hvd.DistributedOptimizer(adam()))
    best = hvd.callbacks.BestModelCheckpoint(filepath=tmp_path / "best.keras")
    held_out = [each[0] for each in batches(False, steps=1)]
    callbacks = [hvd.callbacks.MetricAverageCallback(), best]
    fit(model, batches(True), callbacks, validation_data=held_out if RANK == 2 else None)
    alone = compiled(network(), adam())
    fit(alone, batches(False), validation_data=held_out)
    for name in "loss", "val_loss":
        assert model.history.history[name] == pytest.approx(alone.history.history[name], rel=1e-5)
    assert (tmp_path / "best.keras").exists() == (RANK == 0)


def test_the_rates_follow_horovods_formulas():
    rates = []

    class Recorder(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            rates.append(float(to_numpy(self.model.optimizer.learning_rate)))

    callbacks = [
        hvd.callbacks.LearningRateWarmupCallback(0.3, warmup_epochs=2),
        hvd.callbacks.LearningRateScheduleCallback(0.3, 0.5, start_epoch=2, end_epoch=4),
        hvd.callbacks.LearningRateScheduleCallback(
            0.3, lambda epoch: 1 / epoch, 4, staircase=False
        ),
        Recorder(),
    ]
    model = compiled(network(), keras.optimizers.SGD())
    fit(model, batches(True, steps=2), callbacks, epochs=5)
    expected = [0.15, 0.2, 0.25, 0.3, 0.3, 0.3, 0.15, 0.15, 0.3 / 4, 0.3 / 4.5]
    assert rates == pytest.approx(expected)
    assert model.history.history["lr"] == pytest.approx(expected[1::2])


def test_momentum_follows_the_rate():
    """With the correction, the update is rate * (0.9 * sum + gradient). Here each gradient is 1."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, False, "zeros")])
    model.compile(keras.optimizers.SGD(1.0, 0.9), lambda _, found: found)
    schedule = hvd.callbacks.LearningRateScheduleCallback(1.0, 0.5)
    [[[weight]]] = fit(model, [np.ones((1, ROWS, 1), np.float32)] * 2, [schedule], epochs=3)
    assert weight == pytest.approx(-(1 + 0.5 * 1.9 + 0.25 * 2.71))


def test_the_collectives_take_numbers_and_arrays():
    assert float(hvd.allreduce(float(RANK))) == 1
    assert int(hvd.allreduce(RANK, "total", False)) == 3
    assert int(hvd.broadcast(RANK, 2)) == 2
    assert float(hvd.allreduce(keras.Variable(float(RANK)))) == 1
    assert to_numpy(hvd.allgather([RANK] * (RANK + 1))).tolist() == [0, 1, 1, 2, 2, 2]
    found = to_numpy(hvd.reducescatter(given_by(RANK, SIZE), op=hvd.Sum))
    assert found == given_by_all(SIZE).sum(0)[RANK]


def test_bad_arguments_are_named():
    built = adam()
    built.build(network().weights)
    for call, message in [
        (lambda: hvd.DistributedOptimizer("adam"), "expected an optimizer of Keras 3"),
        (lambda: hvd.DistributedOptimizer(adam(), op=hvd.Adasum), "Average or Sum, not Adasum"),
        (lambda: hvd.DistributedOptimizer(built, backward_passes_per_step=2), "not been built"),
        (lambda: hvd.PartialDistributedOptimizer(adam(), local_layers=[1]), "takes Keras layers"),
        (lambda: hvd.elastic.KerasState(network(has_input=False)), "no weights yet"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
