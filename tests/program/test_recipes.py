"""Checks that the recipes give the same result on any number of ranks, at a rate that trains."""

import numpy as np
import pytest

import probe
import rig
import tables
from pictures import pictures, write_npz

NORMED = '[recipe]\nbatch = 7\n[[layer]]\ntype = "batch-norm"\n[[layer]]\ntype = "dropout"\n'


def changes(run, start):
    """Returns each tensor's change from the initial weights in `start`."""
    after, before = (
        probe.safetensors_numpy.load_file(str(path / "model.safetensors")) for path in (run, start)
    )
    return {name: after[name] - before[name] for name in after if "num_batches" not in name}


def assert_same_training(one, many, start, tolerance):
    assert rig.losses(many) == pytest.approx(rig.losses(one), rel=tolerance / 10)
    expected, found = changes(one, start), changes(many, start)
    for name, change in expected.items():
        assert np.linalg.norm(found[name] - change) <= tolerance * np.linalg.norm(change), name


def test_resnet20_on_three_ranks_with_uneven_shares_matches_one_rank(tmp_path):
    """The batches have 128 and 2 samples, so one rank gets no sample of the second batch."""
    values = {"model": "resnet20", "data": write_npz(tmp_path / "a.npz", *pictures(134, 8), test=4)}
    rig.train(out=tmp_path / "start", steps=1, lr=0, **values)
    for ranks in 1, 3:
        rig.train(out=tmp_path / str(ranks), steps=2, ranks=ranks, **values)
    assert_same_training(tmp_path / "1", tmp_path / "3", tmp_path / "start", 1e-2)


@pytest.fixture
def normed(tmp_path):
    (tmp_path / "normed.toml").write_text(NORMED + probe.LINEAR)
    rows = np.c_[np.random.default_rng(0).normal(size=(22, 3)), np.arange(22) % 2]
    data = tables.write(tmp_path / "data.csv", [*"abc", "label"], rows)
    return {"model": tmp_path / "normed.toml", "data": data, "validation": 0, "optimizer": "sgd"}


@pytest.mark.parametrize("accumulate", [1, 3])
def test_batch_norm_is_alike_on_any_rank_count(accumulate, normed, tmp_path):
    values = normed | {"accumulate": accumulate, "epochs": 2}
    rig.train(out=tmp_path / "start", steps=1, lr=0, **values)
    for ranks in 1, 3:
        rig.train(out=tmp_path / str(ranks), ranks=ranks, **values)
    assert_same_training(tmp_path / "1", tmp_path / "3", tmp_path / "start", 1e-4)
    # The 22nd row joins the third batch.
    assert len(rig.losses(tmp_path / "3")) == 2 * 3


@pytest.mark.parametrize(
    "values",
    [{"global_batch": 1}, {"accumulate": 4}, {"global_batch": 3, "no_sync_batch_norm": True}],
)
def test_batch_norm_refuses_a_pass_of_one_sample(values, normed, out):
    command = ["train", *rig.flags(out=out, **normed | values)]
    assert "layer batch-norm1, cannot learn from a pass of one" in rig.refusal(*[command] * 3)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"model": "mnist-cnn", "ranks": 3}, {"global-batch": 100, "lr": 0.001}),
        ({"model": "resnet18", "ranks": 3}, {"global-batch": 32, "lr": 0.0125}),
        ({"model": "mnist-cnn", "optimizer": "sgd"}, {"lr": 0.1}),
        ({"model": "mnist-cnn", "optimizer": "sgd", "momentum": 0.9}, {"lr": 0.01}),
        ({"model": "resnet20", "optimizer": "adamw"}, {"lr": 0.001, "weight-decay": 0.01}),
    ],
)
def test_a_recipe_fits_the_ranks_the_optimizer_and_a_short_run(values, expected, tiny_data, out):
    rig.train(data=tiny_data, out=out, steps=4, no_eval=True, **values)
    assert {name: rig.settings(out)[name] for name in expected} == expected
    assert [record["lr"] / expected["lr"] for record in rig.metrics(out)][:2] == [0.5, 1]


@pytest.mark.parametrize(("ranks", "batch"), [(2, 1), (2, 3), (3, 4)])
def test_local_steps_on_uneven_shares_reach_the_one_rank_answer(ranks, batch, out, tmp_path):
    model = tmp_path / "unit.toml"
    model.write_text('loss = "mse"\n[[layer]]\ntype = "dense"\noutputs = 1\n')
    data = tables.write(tmp_path / "data.csv", ["x", "label"], [[1, 1]] * 13)
    values = {"optimizer": "sgd", "lr": 0.4, "sync_every": 50, "prepare": "none", "json": True}
    for steps in 30, 50:
        outcome = rig.train(
            model=model, data=data, out=out, steps=steps, global_batch=batch, ranks=ranks, **values
        )
        assert outcome.json()["loss"] < 1e-9
