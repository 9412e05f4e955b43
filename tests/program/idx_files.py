"""IDX files, read and written without halay."""

import functools
import gzip
import struct
from pathlib import Path

import numpy as np
import pytest

FASHION = Path("/usr/share/datasets/fashion-mnist")
if not FASHION.is_dir():
    FASHION = Path(__file__).resolve().parents[2] / "data/fashion-mnist"
TRAIN_IMAGES = "train-images-idx3-ubyte"
TRAIN_LABELS = "train-labels-idx1-ubyte"
TEST_IMAGES = "t10k-images-idx3-ubyte"
TEST_LABELS = "t10k-labels-idx1-ubyte"


def encode(array, shape=None):
    shape = shape or array.shape
    header = struct.pack(f">3sB{len(shape)}I", b"\0\0\x08", len(shape), *shape)
    return header + array.astype(np.uint8).tobytes()


@functools.cache
def fashion(name):
    if not FASHION.exists():
        pytest.skip(f"{FASHION} is missing; scripts/setup installs it")
    raw = gzip.decompress((FASHION / f"{name}.gz").read_bytes())
    shape = struct.unpack_from(f">{raw[3]}I", raw, 4)
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(shape)


def write_fashion(folder, train, test, stride=1):
    """Writes the first samples of Fashion-MNIST. A stride above 1 shrinks the images."""
    folder.mkdir(parents=True, exist_ok=True)
    for images, labels, count in [
        (TRAIN_IMAGES, TRAIN_LABELS, train),
        (TEST_IMAGES, TEST_LABELS, test),
    ]:
        if count:
            (folder / images).write_bytes(encode(fashion(images)[:count, ::stride, ::stride]))
            (folder / labels).write_bytes(encode(fashion(labels)[:count]))
    return folder
