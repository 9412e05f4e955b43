"""HDF5 files and folders of .npy files, which stay on the disk."""

import os

import numpy as np
import pytest

import oracle
import rig
from model_files import layer, write
from stored_sets import IMAGES, LABELS, RANDOM, VALUES, history

h5py = pytest.importorskip("h5py")

ARRAYS = {
    "x_train": IMAGES[:70],
    "y_train": LABELS[:70],
    "x_test": IMAGES[70:],
    "y_test": LABELS[70:],
}


@pytest.fixture
def linear(tmp_path):
    return write(
        tmp_path / "linear.toml", layer("flatten"), layer("dense", "head", outputs="classes")
    )


def write_hdf5(path, arrays, file_options=None, **options):
    with h5py.File(path, "w", **(file_options or {})) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)
    return path


def write_folder(path, arrays):
    for name, array in arrays.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(path / name, array)
    return path


def changed(change=lambda array: array, rename=lambda name: name):
    return {rename(name): change(array) for name, array in ARRAYS.items()}


def in_groups(name):
    return "/".join(reversed(name.split("_")))


def linked(path):
    write_hdf5(path.with_suffix(".other"), ARRAYS)
    with h5py.File(path, "w") as file:
        for name in ARRAYS:
            file[name] = h5py.ExternalLink(path.with_suffix(".other").name, name)
    return path


FORMS = {
    "hdf5": lambda path: write_hdf5(path, ARRAYS),
    "gzip in h5py's chunks": lambda path: write_hdf5(
        path, ARRAYS, compression="gzip", shuffle=True
    ),
    "gzip in blocks": lambda path: write_hdf5(
        path, changed(lambda a: a.astype("f4")), compression="gzip", chunks=True, fletcher32=True
    ),
    "groups after a user block": lambda path: write_hdf5(
        path, changed(lambda a: a.astype(">i2"), in_groups), {"userblock_size": 512}
    ),
    "external links": linked,
    "npy": lambda path: write_folder(path, ARRAYS),
    "npy in Fortran order": lambda path: write_folder(
        path, changed(lambda a: np.asfortranarray(a, "f2"), in_groups)
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_arrays_on_the_disk_give_the_run_of_a_npz(form, linear, out, tmp_path):
    np.savez(tmp_path / "data.npz", **ARRAYS)
    rig.train(model=linear, data=tmp_path / "data.npz", out=tmp_path / "expected", **VALUES)
    rig.train(model=linear, data=FORMS[form](tmp_path / "data"), out=out, ranks=3, **VALUES)
    assert history(out) == history(tmp_path / "expected")


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["né", "b", "c"], h5py.string_dtype())[LABELS],
        LABELS == 1,
        np.eye(3)[LABELS],
        RANDOM.normal(size=(90, 2)),
    ],
)
def test_rows_on_the_disk_are_prepared_like_a_table(labels, out, tmp_path):
    x = np.random.default_rng(1).normal(1000, 5, (90, 4))
    np.savez(tmp_path / "data.npz", x=x, y=labels.astype(str) if labels.dtype == object else labels)
    rig.train(model="mlp", data=tmp_path / "data.npz", out=tmp_path / "expected", **VALUES)
    rig.train(
        model="mlp",
        data=write_hdf5(tmp_path / "d.h5", {"x": x, "y": labels}),
        out=out,
        ranks=2,
        **VALUES,
    )
    assert history(out) == history(tmp_path / "expected")


def test_images_on_the_disk_reach_a_gpu(linear, tmp_path):
    values = {
        "model": linear,
        "data": write_hdf5(tmp_path / "d.h5", ARRAYS),
        "steps": 3,
        "augment": "crop",
        "class_weights": "1,2,3",
    }
    env = rig.stand_ins()
    env["HALAY_MODULE_PATH"] += f":{rig.BUILD}/lib"
    rig.train(out=tmp_path / "cpu", **values)
    rig.train(out=tmp_path / "gpu", device="cuda", env=env, **values)
    assert rig.losses(tmp_path / "gpu") == pytest.approx(rig.losses(tmp_path / "cpu"), abs=1e-5)


def test_an_epoch_visits_each_sample_once_in_any_launches(tmp_path):
    """Each row looks up a table's row of its own, and the absolute error moves that by one unit."""
    count = 70_000  # Above 65,536 samples, the order is computed.
    data = write_folder(
        tmp_path / "data", {"x": np.arange(count)[:, None], "y": np.full(count, 1e3)}
    )
    model = write(
        tmp_path / "m.toml",
        layer("embedding", "seen", ids=count, width=1),
        layer("flatten"),
        loss="mae",
    )
    oracle.safetensors_numpy.save_file(
        {"seen.weight": np.zeros((count, 1), "f4")}, str(tmp_path / "init")
    )
    values = {
        "model": model,
        "data": data,
        "init": tmp_path / "init",
        "validation": 0,
        "env": {"XDG_CACHE_HOME": tmp_path},
    }
    values |= {"optimizer": "sgd", "lr": 10_000, "global_batch": 10_000}

    def visits(name, steps, ranks):
        rig.train(out=tmp_path / name, steps=steps, ranks=ranks, **values)
        return oracle.safetensors_numpy.load_file(str(tmp_path / name / "model.safetensors"))[
            "seen.weight"
        ][:, 0].round()

    first = visits("one", 3, None)
    assert (first == visits("three", 3, 3)).all()
    assert 0.4 < first[: count // 10].mean() < 0.46, "the shuffle is of the whole set"
    assert (visits("three", 7, 2) == 1).all()
    assert (visits("three", 14, 3) == 2).all()


def bytes_read(*words, ranks, env):
    """Returns how many bytes each rank has read, which the kernel adds to its parent's count."""
    script = '"$@" > /dev/null && sed -n "s/^rchar: //p" /proc/$$/io'
    return [
        int(line)
        for line in rig.run(["sh", "-c", script, "sh", rig.HALAY, *words], ranks, env).out.split()
    ]


def test_the_index_is_kept_checked_and_spares_reading(linear, tmp_path):
    x = np.random.default_rng(1).integers(0, 256, (6000, 64, 64), np.uint8)
    data = write_folder(tmp_path / "data", {"x": x, "y": np.arange(6000) % 2})
    env = {"XDG_CACHE_HOME": tmp_path / "cache"}

    def shares(name, **values):
        words = rig.flags(model=linear, data=data, out=tmp_path / name, no_eval=True, **values)
        return np.array(bytes_read("train", *words, ranks=3, env=env)) / x.nbytes

    assert shares("first", steps=1) == pytest.approx([1 / 3] * 3, abs=0.06)
    assert max(shares("second", steps=1)) < 0.06
    assert shares("epoch", epochs=1) == pytest.approx([0.9 / 3] * 3, abs=0.06)
    (index,) = (tmp_path / "cache/halay").iterdir()
    whole = index.read_bytes()
    index.write_bytes(whole[:100] + bytes([whole[100] ^ 1]) + whole[101:])
    assert min(shares("third", steps=1)) > 0.3
    assert index.read_bytes() == whole
    assert (
        rig.losses(tmp_path / "first")
        == rig.losses(tmp_path / "second")
        == rig.losses(tmp_path / "third")
    )

    # A change in place is seen, even if the file keeps its size and its time of modification.
    times = (data / "x.npy").stat()
    np.load(data / "x.npy", "r+")[1234, 5, 6] ^= 1
    os.utime(data / "x.npy", ns=(times.st_atime_ns, times.st_mtime_ns))
    outcome = rig.train(model=linear, data=data, out=tmp_path / "first", steps=2, env=env, status=2)
    assert "but this run began on" in outcome.errors[0]


def test_ranks_with_other_copies_are_refused(linear, out, tmp_path):
    copies = [
        write_hdf5(tmp_path / "a.h5", ARRAYS),
        write_hdf5(tmp_path / "b.h5", changed(lambda a: a[::-1])),
    ]
    assert "the training data" in rig.refusal(*on_own_copies(copies, model=linear, out=out))


def with_nan():
    x = IMAGES.astype("f4")
    x[77, 1, 2, 0] = np.nan
    return {"x": x, "y": LABELS}


def without_a_source(path):
    write_hdf5(path.with_name("first.h5"), {"x": IMAGES[:45]})
    layout = h5py.VirtualLayout(IMAGES.shape, IMAGES.dtype)
    for rows, name in [(slice(45), "first.h5"), (slice(45, 90), "gone.h5")]:
        layout[rows] = h5py.VirtualSource(name, "x", IMAGES[rows].shape)
    with h5py.File(write_hdf5(path, {"y": LABELS}), "a") as file:
        file.create_virtual_dataset("x", layout)


def cut_off(path):
    os.truncate(write_hdf5(path, ARRAYS), 9000)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: write_hdf5(path, with_nan()), "/x: row 77 holds nan"),
        (lambda path: write_hdf5(path, ARRAYS, compression="lzf"), "is compressed with lzf"),
        (
            lambda path: write_hdf5(path, {"a": IMAGES, "b": LABELS}),
            "has no array x_train; it has only a, b",
        ),
        (
            lambda path: write_hdf5(path, {"x": IMAGES, "y": LABELS[1:]}),
            "/y: is 89, but there are 90 samples",
        ),
        (
            lambda path: write_hdf5(path, {"x": IMAGES.astype("c8"), "y": LABELS}),
            "holds neither real numbers nor text",
        ),
        (without_a_source, "its source x in gone.h5 cannot be opened"),
        (cut_off, "cannot be read as HDF5: truncated file"),
    ],
)
def test_bad_hdf5(make, cause, linear, out, tmp_path):
    make(tmp_path / "d.h5")
    assert cause in rig.refusal(
        *[["train", *rig.flags(model=linear, data=tmp_path / "d.h5", out=out)]] * 2
    )


def test_predictions_in_hdf5(linear, out, tmp_path):
    data = write_hdf5(
        tmp_path / "d.h5", {"x": IMAGES, "y": np.array([b"cat", b"dog", b"eel"])[LABELS]}
    )
    rig.train(model=linear, data=data, out=out, steps=1)
    rows = rig.predictions(out, data, tmp_path / "p.csv")
    for name, ranks in [("one.h5", None), ("three.h5", 3)]:
        rig.halay("predict", weights=out, data=data, out=tmp_path / name, ranks=ranks)
    assert (tmp_path / "one.h5").read_bytes() == (tmp_path / "three.h5").read_bytes()
    with h5py.File(tmp_path / "three.h5") as file:
        assert list(file["classes"].asstr()[:][file["predictions"][:]]) == [
            row["prediction"] for row in rows
        ]
        assert list(file["probabilities"][:, 1]) == [np.float32(row["p_dog"]) for row in rows]


@pytest.mark.parametrize("is_virtual", [False, True])
def test_a_change_behind_a_link_is_seen(is_virtual, out, tmp_path):
    x = np.random.default_rng(1).normal(size=(40_000, 1))
    source, data = (
        write_hdf5(tmp_path / "source.h5", {"x": x, "y": x[:, 0] > 0}),
        tmp_path / "link.h5",
    )
    with h5py.File(data, "w") as file, h5py.File(source) as stored:
        for name in stored:
            if is_virtual:
                layout = h5py.VirtualLayout(stored[name].shape, stored[name].dtype)
                layout[:] = h5py.VirtualSource(stored[name])
                file.create_virtual_dataset(name, layout)
            else:
                file[name] = h5py.ExternalLink(source.name, name)
    env = {"XDG_CACHE_HOME": tmp_path / "cache"}
    rig.train(model="mlp", data=data, out=out, steps=1, validation=0, env=env)
    before = rig.halay("eval", weights=out, data=data, json=True, env=env).json()["correct"]
    with h5py.File(source, "r+") as stored:
        stored["y"][7] = not stored["y"][7]
    assert (
        abs(
            rig.halay("eval", weights=out, data=data, json=True, env=env).json()["correct"] - before
        )
        == 1
    )


def on_own_copies(copies, **values):
    return [["train", *rig.flags(data=data, **values)] for data in copies]


def test_ranks_with_other_chunks_are_refused(linear, out, tmp_path):
    copies = [tmp_path / "a.h5", tmp_path / "b.h5"]
    for path, rows in zip(copies, [2, 64], strict=True):
        with h5py.File(write_hdf5(path, {"y": LABELS}), "a") as file:
            file.create_dataset("x", data=IMAGES, compression="gzip", chunks=(rows, 12, 8, 3))
    assert "in blocks of 64" in rig.refusal(*on_own_copies(copies, model=linear, out=out))


def test_ranks_may_store_the_same_masks_in_other_ways(tmp_path):
    masks = IMAGES[..., 0] // 100
    np.savez(tmp_path / "a.npz", x=IMAGES, y=masks)
    np.savez(tmp_path / "b.npz", x=IMAGES, y=np.asfortranarray(masks, np.int64))
    values = {
        "model": write(tmp_path / "m.toml", layer("convolution", channels="classes", size=1)),
        "steps": 2,
    }
    rig.train(data=tmp_path / "a.npz", out=tmp_path / "same", ranks=2, **values)
    first, second = on_own_copies(
        [tmp_path / "a.npz", tmp_path / "b.npz"], out=tmp_path / "mixed", **values
    )
    rig.run([*rig.launcher(1), rig.HALAY, *first, ":", "-np", 1, rig.HALAY, *second])
    assert history(tmp_path / "mixed") == history(tmp_path / "same")
