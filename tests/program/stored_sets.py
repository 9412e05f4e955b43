"""The samples and the settings with which forms of data on the disk are compared."""

import numpy as np

import rig

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (90, 12, 8, 3), np.uint8)
LABELS = RANDOM.integers(0, 3, 90)
VALUES = {"global_batch": 11, "epochs": 2, "slices": 3, "validation": 0.2}


def history(run):
    return rig.losses(run), rig.metrics(run, "eval")
