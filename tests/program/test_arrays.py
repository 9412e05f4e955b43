"""NumPy's files and CIFAR's batches."""

import pickle
import tarfile

import numpy as np
import pytest

import probe
from pictures import pictures, write_npz

SAVED = {
    "compressed": (np.savez_compressed, np.asarray, np.asarray),
    "fortran order": (np.savez, np.asfortranarray, lambda y: y[:, None]),
    "big-endian": (np.savez, lambda x: x.astype(">i4"), lambda y: y.astype(">i8")),
    "floats to 255": (np.savez, lambda x: x.astype("f2"), lambda y: y.astype("f4")),
    "floats to 1": (np.savez, lambda x: (x / 255).astype(">f8"), lambda y: y.astype("u2")),
    "one-hot": (np.savez, np.asarray, lambda y: np.asfortranarray(np.eye(3, dtype=bool)[y])),
    "names": (np.savez, np.asarray, lambda y: np.array(["ant", "bee", "élan"])[y]),
}


def small_set():
    return pictures(14, side=5)[0][:, :4], np.arange(14) % 3


@pytest.mark.parametrize("form", SAVED)
def test_arrays_read_the_same_however_they_are_saved(form, tmp_path):
    x, y = small_set()
    clean = probe.trained(write_npz(tmp_path / "clean.npz", x, y, test=4), tmp_path)
    save, images, labels = SAVED[form]
    arrays = {"x_train": images(x[:10]), "x_test": images(x[10:])}
    save(tmp_path / "other.npz", y_train=labels(y[:10]), y_test=labels(y[10:]), **arrays)
    assert probe.trained(tmp_path / "other.npz", tmp_path) == clean


def test_pixels_are_divided_by_255(tmp_path):
    x, y = small_set()
    found = probe.samples(write_npz(tmp_path / "data.npz", x, y, test=4), x.shape[1:], tmp_path)
    assert np.abs(found - x[10:] / 255).max() < 1e-7


DAMAGE = {
    "objects": (lambda x, y: (x, y.astype(object)), "y_train.npy", "pickle"),
    "nan": (lambda x, y: (np.r_[x[:3], x[3:] * np.nan], y), "x_train.npy", "row 3 holds nan"),
    "too few labels": (lambda x, y: (x, y[:-1]), "y_train.npy", "but there are 14 samples"),
    "soft labels": (lambda x, y: (x, np.full((14, 2), 0.5)), "y_train.npy", "row 0 is not one-hot"),
    "negative": (lambda x, y: (x, y - 1), "y_train.npy", "label -1 at index 0 is out of range"),
    "channels first": (lambda x, y: (x.transpose(0, 3, 1, 2), y), "x_train.npy", "channels first"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damaged_arrays_are_refused(kind, tmp_path):
    damage, member, cause = DAMAGE[kind]
    x, y = damage(*small_set())
    np.savez(tmp_path / "bad.npz", x_train=x, y_train=y)
    message = probe.refusal(tmp_path / "bad.npz", tmp_path)
    assert message.startswith(f"{tmp_path}/bad.npz/{member}: ")
    assert cause in message


def test_a_pickle_and_a_cut_archive_are_refused(tmp_path):
    data = tmp_path / "data.npz"
    whole = write_npz(data, *small_set(), test=4).read_bytes()
    data.write_bytes(whole[:700])
    assert probe.refusal(data, tmp_path).startswith(f"{data}")
    data.write_bytes(pickle.dumps(small_set()))
    assert probe.refusal(data, tmp_path).startswith(f"{data}: is a pickle")


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_an_archive_is_recognised_by_its_content_even_when_cut_off(compression, tmp_path):
    x, y = small_set()
    np.savez(tmp_path / "clean.npz", x_train=x, y_train=y)
    data = tmp_path / "download"
    with tarfile.open(data, f"w:{compression}") as archive:
        for name, array in [("x_train.npy", x), ("y_train.npy", y)]:
            np.save(tmp_path / name, array)
            archive.add(tmp_path / name, name)
    assert probe.trained(data, tmp_path) == probe.trained(tmp_path / "clean.npz", tmp_path)
    data.write_bytes(data.read_bytes()[:600])
    assert "the archive is cut off or damaged" in probe.refusal(data, tmp_path)


def test_a_file_that_only_resembles_an_archive_is_read_as_a_table(tmp_path):
    data = tmp_path / "table.csv"
    data.write_text("PK001,label\n" + "".join(f"{row / 7},{row % 2}\n" for row in range(40)))
    probe.trained(data, tmp_path)
    data.write_bytes(bytes(2048))
    assert "it holds zero bytes" in probe.refusal(data, tmp_path)
    data.write_bytes(b"")
    assert probe.refusal(data, tmp_path) == f"{data}: is empty"


def test_cifar_batches_read_as_the_same_arrays_do(tmp_path):
    x, y = pictures(30)
    clean = probe.trained(write_npz(tmp_path / "clean.npz", x, y, test=6), tmp_path)
    records = np.c_[y, x.transpose(0, 3, 1, 2).reshape(30, -1)]
    folder = tmp_path / "cifar-10-batches-bin"
    folder.mkdir()
    records[:12].tofile(folder / "data_batch_1.bin")
    records[12:24].tofile(folder / "data_batch_2.bin")
    records[24:].tofile(folder / "test_batch.bin")
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    assert probe.trained(folder, tmp_path) == clean
    assert probe.trained(tmp_path / "cifar.tar.gz", tmp_path) == clean

    records.flatten()[:5000].tofile(folder / "data_batch_2.bin")
    assert probe.refusal(folder, tmp_path).startswith(f"{folder}/data_batch_2.bin: ")
