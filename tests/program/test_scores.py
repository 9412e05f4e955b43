"""An evaluation's figures, against scikit-learn's on PyTorch's outputs."""

import json

import numpy as np
import pytest

import oracle
import rig
from model_files import layer, write

metrics = pytest.importorskip("sklearn.metrics")
special = pytest.importorskip("scipy.special")

# Evaluation takes 256 samples at a time, so the three ranks get 2, 1 and 1 batches.
COUNT = 900
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(COUNT, 4)).astype(np.float32)
# Some rows repeat under other labels, which gives AUC its ties. They keep their place in a full
# batch, and so are rounded alike.
X[512:768] = X[:256]
NOISY = X + RANDOM.normal(size=X.shape)
LABELS = (NOISY + np.array([2, 1, 0, -1])).argmax(1)


def scored(y, loss, folder, x=X, **keys):
    """Returns the figures of a linear model that has taken a few steps, and its outputs."""
    data, out = folder / "data.npz", folder / "run"
    np.savez(data, x_train=x, y_train=y, x_test=x, y_test=y)
    head = layer("convolution" if keys else "dense", "head", **(keys or {"outputs": "classes"}))
    rig.train(model=write(folder / "m.toml", head, loss=loss), data=data, out=out, lr=0.1, steps=8)
    found = rig.halay("eval", weights=out, data=data, json=True, ranks=3).json()
    assert found.items() <= rig.metrics(out, "eval")[-1].items(), "one rank gives the same bits"
    weights = oracle.safetensors_numpy.load_file(str(out / "model.safetensors"))
    matrix = weights["head.weight"].reshape(-1, x.shape[-1]).astype(np.float64)
    return found, x @ matrix.T + weights["head.bias"]


def assert_figures(found, labels, answers, truth, scores):
    parts = metrics.precision_recall_fscore_support(labels, answers, zero_division=0)
    expected = dict(zip(["precision", "recall", "f1", "support"], parts, strict=True))
    expected["iou"] = metrics.jaccard_score(labels, answers, average=None)
    expected["auc"] = metrics.roc_auc_score(truth, scores, average=None)
    for name, values in expected.items():
        assert [part[name] for part in found["classes"]] == pytest.approx(values, abs=1e-7), name
        assert name == "support" or found[name] == pytest.approx(values.mean(), abs=1e-7)


def assert_classes(found, labels, logits):
    answers, truth = logits.argmax(1), np.eye(logits.shape[1])[labels]
    assert_figures(found, labels, answers, truth, special.softmax(logits, 1))
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(labels, answers), abs=1e-12
    )
    assert found["balanced_accuracy"] < found["accuracy"] - 0.05


def test_classes(tmp_path):
    found, logits = scored(np.array(["a", "b", "c", "d"])[LABELS], "cross-entropy", tmp_path)
    assert [part["name"] for part in found["classes"]] == ["a", "b", "c", "d"]
    assert_classes(found, LABELS, logits)


def test_masks(tmp_path):
    images = np.repeat(X.reshape(300, 1, 3, 4), 2, 1).transpose(0, 2, 1, 3)
    masks = np.stack([LABELS.reshape(300, 3), np.zeros((300, 3))], 2)
    found, logits = scored(masks, "cross-entropy", tmp_path, images, channels="classes", size=1)
    assert_classes(found, masks.astype(int).ravel(), logits.reshape(-1, 4))


def test_several_labels(tmp_path):
    truth = NOISY > [0, 1, 2, -1]
    found, logits = scored(truth, "binary-cross-entropy", tmp_path)
    assert_figures(found, truth, logits > 0, truth, logits)
    assert found["accuracy"] == pytest.approx(1 - metrics.hamming_loss(truth, logits > 0))
    balanced = [
        metrics.balanced_accuracy_score(*pair) for pair in zip(truth.T, logits.T > 0, strict=True)
    ]
    assert found["balanced_accuracy"] == pytest.approx(np.mean(balanced))


def test_one_label_of_two_classes_under_a_binary_loss(tmp_path):
    labels = np.where(LABELS == 1, "spam", "ham")
    found, logits = scored(labels, "binary-cross-entropy", tmp_path)
    assert found["classes"][0]["name"] == "spam"
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(labels == "spam", logits))
    rows = rig.predictions(tmp_path / "run", tmp_path / "data.npz", tmp_path / "out.csv")
    assert [float(row["p_spam"]) for row in rows] == pytest.approx(
        special.expit(logits[:, 0]), abs=1e-6
    )


@pytest.mark.parametrize("loss", ["mse", "mae"])
def test_numbers(loss, tmp_path):
    y = (NOISY[:, :3] * [1, 2, 0.5] + [0, 1, 1e4]).astype(np.float32).astype(np.float64)
    found, outputs = scored(y, loss, tmp_path)
    for name, figure in [("mae", metrics.mean_absolute_error), ("r2", metrics.r2_score)]:
        assert [part[name] for part in found["outputs"]] == pytest.approx(
            figure(y, outputs, multioutput="raw_values"), rel=1e-6
        )
        assert found[name] == pytest.approx(figure(y, outputs), rel=1e-6)


def test_an_absolute_error_is_in_the_targets_units(out, tmp_path):
    np.savetxt(
        tmp_path / "t.csv",
        np.c_[X, NOISY[:, 0] * 1000],
        delimiter=",",
        header="a,b,c,d,label",
        comments="",
    )
    model = write(tmp_path / "m.toml", layer("dense", outputs=1), loss="mae")
    found = rig.train(model=model, data=tmp_path / "t.csv", out=out, steps=2, json=True).json()
    assert found["mae"] == pytest.approx(found["loss"], rel=1e-5)
    assert found["mae"] > 500


@pytest.fixture
def values(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=LABELS)
    return {"model": "mlp", "data": tmp_path / "data.npz", "lr": 0.03, "lr_schedule": "constant"}


@pytest.mark.parametrize("metric", ["balanced-accuracy", "auc"])
def test_the_metric_chooses_the_best_weights_also_across_a_resume(metric, values, out):
    for epochs in range(1, 9):
        rig.train(out=out, epochs=epochs, metric=metric, **values)
    key, scores = metric.replace("-", "_"), rig.metrics(out, "eval")
    best = max(scores, key=lambda score: score[key])
    assert best["epoch"] not in (1, 8)
    found = rig.halay(
        "eval", weights=out / "best.safetensors", data=values["data"], json=True
    ).json()
    assert found[key] == best[key]

    rig.halay("report", out)
    page = (out / "report.html").read_text()
    assert f"{best[key]:.4f} at step {best['step']}" in page
    assert all(title in page for title in ["Balanced accuracy", "AUC", "F1"])
    assert (
        "".join(
            f"<td>{scores[-1]['classes'][0][name]:#.4g}</td>" for name in ["precision", "recall"]
        )
        in page
    )


def test_a_search_ranks_by_the_metric(values, out, tmp_path):
    (tmp_path / "space.toml").write_text(
        'class-weights = ["balanced", "50,1,1,1"]\nlabel-smoothing = [0.1]\nfreeze = ["fc1.*"]'
    )
    rig.halay(
        "search",
        space=tmp_path / "space.toml",
        out=out,
        epochs=2,
        metric="f1",
        refit=True,
        validation=0.2,
        **values,
    )
    best = json.loads((out / "best.json").read_text())
    assert (best["metric"], best["settings"]["class-weights"]) == ("f1", "balanced")
    assert best["score"] == rig.metrics(out / "refit", "eval")[-1]["f1"]


def test_a_metric_that_the_model_lacks_is_refused(values, out):
    assert rig.train(out=out, metric="r2", status=2, **values).errors == [
        "--metric r2 needs numbers, but mlp predicts classes"
    ]
    assert rig.train(out=out, metric="f1", target="number", status=2, **values).errors == [
        "--metric f1 needs classes, but mlp predicts a number"
    ]
