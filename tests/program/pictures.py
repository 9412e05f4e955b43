"""Small sets of colour pictures, made from Fashion-MNIST."""

import numpy as np

from idx_files import TRAIN_IMAGES, TRAIN_LABELS, fashion


def pictures(count, side=32):
    """Returns images and labels. Each channel is another garment, so swapped channels show."""
    planes = fashion(TRAIN_IMAGES)[: 3 * count].reshape(3, count, 28, 28).transpose(1, 2, 3, 0)
    places = np.arange(side) * 28 // side
    # A flat background would tie in max pooling, and rounding would pick the winner.
    noise = np.random.default_rng(0).integers(0, 32, (count, side, side, 3), np.uint8)
    return planes[:, places][:, :, places] // 8 * 7 + noise, fashion(TRAIN_LABELS)[:count]


def write_npz(path, images, labels, test):
    splits = {"train": slice(None, -test), "test": slice(-test, None)}
    arrays = {f"x_{name}": images[part] for name, part in splits.items()}
    np.savez(path, **arrays, **{f"y_{name}": labels[part] for name, part in splits.items()})
    return path
