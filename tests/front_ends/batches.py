"""The data and the checks that the tests of all front ends share. They run on three ranks."""

import numpy as np

import halay.numpy as hvd

hvd.init()
RANK, SIZE = hvd.rank(), hvd.size()
STEPS, ROWS, FEATURES = 10, 4, 5


def given_by(rank, *shape, seed=0):
    """Returns small integers, which every dtype adds exactly."""
    return np.random.default_rng([seed, rank]).integers(1, 6, shape).astype(np.float32)


def given_by_all(*shape, seed=0):
    return np.stack([given_by(rank, *shape, seed=seed) for rank in range(SIZE)])


def batches(is_distributed, steps=STEPS, ranks=range(SIZE)):
    """Returns each step's inputs and targets: this rank's rows, or those of all `ranks`."""
    generator = np.random.default_rng(7)
    inputs = generator.normal(size=(steps, SIZE, ROWS, FEATURES)).astype(np.float32)
    inputs += np.arange(SIZE, dtype=np.float32)[:, None, None] / 2
    targets = np.sin(inputs[..., :2] * 3)
    own = [RANK] if is_distributed else list(ranks)
    return [each[:, own].reshape(steps, -1, each.shape[-1]) for each in (inputs, targets)]


def assert_replicas_equal(arrays, process_set=hvd.global_process_set):
    own = [np.asarray(array).tobytes() for array in arrays]
    assert all(other == own for other in hvd.allgather_object(own, process_set=process_set))


def assert_same_weights(found, expected, tolerance=2e-5):
    """Ten steps of Adam at 0.01 move a weight by up to 0.1, and other data by about as much."""
    assert len(found) == len(expected) > 0
    for own, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.asarray(own), np.asarray(wanted), rtol=0, atol=tolerance)
