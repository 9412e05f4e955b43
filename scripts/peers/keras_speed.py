"""Times a Keras model's step on halay or on TensorFlow's own strategy. Start it with mpirun.

It prints a JSON object with the median seconds of a step. Each rank has one thread for its ops.
"""

import argparse
import importlib
import itertools
import json
import os
import statistics
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf

WARMUP_STEPS = 3
RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])
RANKS = int(os.environ["OMPI_COMM_WORLD_SIZE"])
#: Each model has the shape of a rank's batch.
BATCHES = {"keras-cnn": (128, 28, 28, 1), "keras-mlp": (16, 2048)}


def build(name: str) -> tuple[Any, Any]:
    """Returns the usual MNIST CNN or an MLP of 25 million weights, with an optimizer."""
    layers = keras.layers
    if name == "keras-mlp":
        body = [layers.Dense(4096, "relu"), layers.Dense(4096, "relu")]
        optimizer = keras.optimizers.SGD(0.01)
    else:
        body = [layers.Conv2D(32, 3, activation="relu"), layers.Conv2D(64, 3, activation="relu")]
        body += [layers.MaxPooling2D(), layers.Dropout(0.25), layers.Flatten()]
        body += [layers.Dense(128, "relu"), layers.Dropout(0.5)]
        optimizer = keras.optimizers.Adam()
    head = layers.Dense(10, "softmax")
    return keras.Sequential([keras.Input(BATCHES[name][1:]), *body, head]), optimizer


def one_batch(name: str) -> tuple[Any, Any]:
    generator, shape = np.random.default_rng(RANK), BATCHES[name]
    return generator.random(shape, np.float32), generator.integers(10, size=shape[0])


def step_ends_on_halay(name: str, steps: int) -> list[float]:
    hvd = importlib.import_module("halay.keras")
    hvd.init()
    model, optimizer = build(name)
    model.compile(hvd.DistributedOptimizer(optimizer), "sparse_categorical_crossentropy")
    ends: list[float] = []

    def note_end(_: int, logs: Any) -> None:
        float(logs["loss"])  # This waits for the step.
        ends.append(time.perf_counter())

    clock = keras.callbacks.LambdaCallback(on_train_batch_end=note_end)
    data = tf.data.Dataset.from_tensors(one_batch(name)).repeat(steps)
    model.fit(data, callbacks=[hvd.callbacks.BroadcastGlobalVariablesCallback(0), clock], verbose=0)
    return ends


def step_ends_on_strategy(name: str, steps: int) -> list[float]:
    """Keras 3's `fit` fails under this strategy, so it gets a loop, which has less to do."""
    workers = [f"127.0.0.1:{29541 + rank}" for rank in range(RANKS)]
    cluster = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": RANK}}
    os.environ["TF_CONFIG"] = json.dumps(cluster)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        model, optimizer = build(name)
        optimizer.build(model.trainable_variables)

    def on_replica(inputs: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            losses = keras.losses.sparse_categorical_crossentropy(
                labels, model(inputs, training=True)
            )
            loss = tf.nn.compute_average_loss(losses)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    step = tf.function(lambda *batch: strategy.run(on_replica, batch))
    batch = list(map(tf.constant, one_batch(name)))
    ends = []
    for _ in range(steps):
        float(step(*batch))
        ends.append(time.perf_counter())
    return ends


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["halay", "mirrored"])
    parser.add_argument("model", choices=BATCHES)
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(1)
    train = step_ends_on_halay if options.backend == "halay" else step_ends_on_strategy
    ends = train(options.model, WARMUP_STEPS + 1 + options.steps)[WARMUP_STEPS:]
    if RANK == 0:
        seconds = statistics.median(end - start for start, end in itertools.pairwise(ends))
        print(json.dumps({options.model: seconds}))


if __name__ == "__main__":
    main()
