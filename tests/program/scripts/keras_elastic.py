"""Trains a Keras model with commits, and may lose a rank. Usage: keras_elastic.py FOLDER [EPOCH]"""

import os
import signal
import sys
from pathlib import Path

import horovod.keras as hvd
import keras
import numpy as np

folder, *faulty_epochs = Path(sys.argv[1]), *map(int, sys.argv[2:])
hvd.init()
keras.utils.set_random_seed(hvd.rank())
inputs = np.random.normal(size=(12, 4)).astype(np.float32)
# Without a seed, dropout on PyTorch shares a generator with the start of each `fit`.
layers = [keras.layers.Dense(8), keras.layers.Dropout(0.5, seed=hvd.rank()), keras.layers.Dense(1)]
model = keras.Sequential([keras.Input((4,)), *layers])
# An epoch has three batches, so a commit may fall between two passes of one update.
optimizer = hvd.DistributedOptimizer(keras.optimizers.Adam(0.01), backward_passes_per_step=2)
model.compile(optimizer, "mse")
state = hvd.elastic.KerasState(model, batch=0, epoch=0)


class Fault(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        is_first_launch = os.environ["HALAY_RESTART_COUNT"] == "0"
        if is_first_launch and hvd.rank() == 2 and state.epoch in faulty_epochs and batch == 1:
            os.kill(os.getpid(), signal.SIGKILL)


@hvd.elastic.run
def train(state):
    callbacks = [
        hvd.elastic.UpdateEpochStateCallback(state),
        hvd.elastic.UpdateBatchStateCallback(state),
        hvd.elastic.CommitStateCallback(state, batches_per_commit=50),
        Fault(),
    ]
    options = {"batch_size": 4, "shuffle": False, "verbose": 0, "callbacks": callbacks}
    model.fit(inputs, inputs[:, :1], epochs=4 - state.epoch, **options)


train(state)
if hvd.rank() == 0:
    np.save(folder / "weights.npy", np.concatenate([each.ravel() for each in model.get_weights()]))
