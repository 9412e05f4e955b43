"""The small Keras model that the tests train."""

import keras

from batches import FEATURES


def network(seed=0, *middle, has_input=True):
    def dense(units, number, **options):
        start = keras.initializers.GlorotUniform(10 * seed + number)
        return keras.layers.Dense(units, kernel_initializer=start, **options)

    first = [keras.Input((FEATURES,))] if has_input else []
    return keras.Sequential([*first, dense(8, 1, activation="tanh"), *middle, dense(2, 2)])


def adam(**options):
    return keras.optimizers.Adam(0.01, **options)
