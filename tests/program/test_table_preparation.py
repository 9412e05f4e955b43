"""Tests scaling, words, empty cells and labels in tables, and compares `mlp` with scikit-learn."""

import numpy as np
import pytest

import probe
import rig
import tables
from tables import linear, schema_in, score, tensors_in


def inputs_of(weights, data, folder, **values):
    """Returns the inputs that the model in `weights` would get for `data`.

    It predicts with that file's metadata, and with tensors that pass one input through at a time.
    """
    with tables.safetensors.safe_open(str(weights), "np") as file:
        metadata = file.metadata()
    schema = schema_in(weights)
    found = []
    for place in range(schema["sample"][0]):
        picker = np.zeros((schema["classes"], schema["sample"][0]), "f4")
        picker[0, place] = 1
        tensors = {"head.weight": picker, "head.bias": np.zeros(schema["classes"], "f4")}
        probe.safetensors_numpy.save_file(tensors, str(folder / "picker.safetensors"), metadata)
        rows = rig.predictions(
            folder / "picker.safetensors", data, folder / "inputs.csv", logits=True, **values
        )
        found.append([float(list(row.values())[3]) for row in rows])
    return np.array(found).T


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wine", "breast_cancer"])
def test_mlp_scores_within_three_points_of_scikit_learns(name, tmp_path):
    pytest.importorskip("sklearn")
    from sklearn import datasets, model_selection, neural_network, pipeline, preprocessing

    data = getattr(datasets, f"load_{name}")()
    rows, header = np.c_[data.data, data.target], [*data.feature_names, "label"]
    folds = model_selection.StratifiedKFold(5, shuffle=True, random_state=0)
    ours = []
    for fold, (train, test) in enumerate(folds.split(data.data, data.target)):
        out = tmp_path / str(fold)
        rig.train(model="mlp", data=tables.write(tmp_path / "a.csv", header, rows[train]), out=out)
        held = tables.write(tmp_path / "b.csv", header, rows[test])
        ours.append([score(path, held)["accuracy"] for path in (out, out / "best.safetensors")])
    network = neural_network.MLPClassifier(max_iter=2000, random_state=0)
    peer = pipeline.make_pipeline(preprocessing.StandardScaler(), network)
    theirs = model_selection.cross_val_score(peer, data.data, data.target, cv=folds).mean()
    print(f"{name}: latest and best weights {np.mean(ours, 0)}, scikit-learn {theirs}")
    assert np.mean(ours, 0).min() > theirs - 0.03


def test_numbers_are_standardised_words_encoded_and_empty_cells_filled(out, tmp_path):
    seconds = 1.7e9 + np.arange(12.0)
    sides = ["north", "South", "south", ""] * 3
    sizes = [1, "", 3, "NA", 5, "?", 7, 8, "$9", "(10)", 11, 12]
    names = [f"2011-01-01 {i:02}:00:00" for i in range(12)]
    rows = zip(seconds, sides, names, sizes, [0, 1] * 6, strict=True)
    data = tables.write(tmp_path / "data.csv", ["time", "side", "name", "size", "label"], rows)
    log = linear(data, out, steps=1, validation=0).log
    assert "column 'name' is left out" in log

    size = np.array([1, np.nan, 3, np.nan, 5, np.nan, 7, 8, 9, -10, 11, 12])
    expected = np.c_[
        (seconds - seconds.mean()) / seconds.std(),
        np.eye(3)[[1, 2, 2, 0] * 3],
        np.nan_to_num((size - np.nanmean(size)) / np.nanstd(size)),
    ]
    weights = out / "model.safetensors"
    assert inputs_of(weights, data, tmp_path) == pytest.approx(expected, abs=1e-6)
    new = tables.write(tmp_path / "new.csv", ["size", "side", "time"], [[9, "west", seconds[8]]])
    assert inputs_of(weights, new, tmp_path)[0] == pytest.approx(expected[8] * [1, 0, 0, 0, 1])


@pytest.mark.parametrize(("offset", "unit"), [(600_000, 50_000), (0, 5e-7)])
def test_a_regression_predicts_and_scores_in_the_targets_own_units(offset, unit, out, tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 2)) * [1, 1000]
    y = offset + unit * (x[:, 0] + x[:, 1] / 1000)
    header = ["a", "b", "price"]
    data = tables.write(tmp_path / "train.csv", header, np.c_[x, y][:300])
    test = tables.write(tmp_path / "test.csv", header, np.c_[x, y][300:])
    values = {"model": "mlp", "label": "price", "test_data": test, "json": True, "epochs": 20}
    result = rig.train(data=data, out=out, ranks=3, **values).json()
    rows = rig.predictions(out, test, tmp_path / "out.csv")
    error = np.mean((np.array([float(row["prediction"]) for row in rows]) - y[300:]) ** 2)
    assert error < 0.01 * y.var()
    assert result["loss"] == score(out, test)["loss"] == pytest.approx(error, rel=1e-3, abs=0)
    assert 0.3 * y.var() < rig.losses(out)[0] < 3 * y.var()
    assert result["correct"] is None


@pytest.mark.parametrize("labels", [(-1, 1), (1, 2, 3), (2, 10, 700), (False, True)])
def test_classes_are_the_distinct_labels(labels, out, tmp_path):
    rows = [[place + i / 100, label] for place, label in enumerate(labels) for i in range(20)]
    data = tables.write(tmp_path / "data.csv", ["x", "label"], rows)
    log = rig.train(model="mlp", data=data, out=out, lr=0.01).log
    assert f"{len(labels)} classes: {', '.join(map(str, labels))}\n" in log
    predictions = rig.predictions(out, data, tmp_path / "out.csv")
    assert [row["prediction"] for row in predictions] == [str(row[1]) for row in rows]
    last = tables.write(tmp_path / "last.csv", ["x", "label"], [[rows[-1][0], float(labels[-1])]])
    assert score(out, last)["accuracy"] == 1


def test_labels_on_a_scale_are_not_taken_for_classes(out, tmp_path):
    data = tables.write(tmp_path / "data.csv", ["x", "label"], [[i, 25 + 3 * i] for i in range(99)])
    assert "looks like a regression" in probe.refusal(data, tmp_path)
    assert "99 classes" in linear(data, out, steps=1, target="classes").log


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [
        ("Id", False),
        ("Unnamed: 0", False),
        ("row_id", False),
        ("X", False),
        ("...1", False),
        ("day", True),
    ],
)
def test_a_column_that_only_numbers_the_rows_is_no_input(name, is_kept, out, tmp_path):
    rows = [[i + 1, i * 7 % 5, i // 20] for i in range(40)]
    linear(tables.write(tmp_path / "data.csv", [name, "w", "label"], rows), out, steps=1)
    assert schema_in(out / "model.safetensors")["columns"] == [name] * is_kept + ["w"]


def test_labels_that_could_be_counts_or_missing_are_not_guessed(tmp_path):
    data = tables.write(tmp_path / "data.csv", ["x", "label"], [[i, i % 30] for i in range(90)])
    outcome = rig.train(model="mlp", data=data, out=tmp_path / "run", status=2)
    assert "may be classes or counts; give --target" in outcome.errors[0]
    tables.write(data, ["x", "label"], [[1, "yes"], [2, "NA"], [3, "no"]])
    assert "label 'NA' at line 3 stands for no label" in probe.refusal(data, tmp_path)


def test_a_test_file_with_only_the_classes_that_are_numbers_is_matched_by_name(out, tmp_path):
    rows = [[place + i / 99, name] for place, name in enumerate(["1", "2", "3+"]) for i in range(9)]
    data = tables.write(tmp_path / "data.csv", ["x", "label"], rows)
    test = tables.write(tmp_path / "test.csv", ["x", "label"], rows[:18])
    outcome = rig.train(model="mlp", data=data, test_data=test, out=out, lr=0.01, json=True)
    assert outcome.json()["accuracy"] == 1


@pytest.mark.parametrize("header", [',"amount","age","fraud"', '"amount","age","fraud"'])
def test_a_header_without_a_name_for_the_index_is_not_taken_for_a_title(header, out, tmp_path):
    rows = [f'"{i}",{i * i},{i % 7},{"fraud" if i % 5 == 4 else "ok"}' for i in range(20)]
    (tmp_path / "data.csv").write_text("\n".join([header, *rows]))
    log = linear(tmp_path / "data.csv", out, label="fraud", steps=1, validation=0).log
    assert "20 training samples of 2" in log
    assert "columns standardised: amount, age\n" in log


def test_a_table_without_a_header(tmp_path):
    rows = [[i % 4, 3, i * 0.5, i % 3] for i in range(30)]
    named = tables.write(tmp_path / "named.csv", ["a", "label", "c", "d"], rows)
    bare = tables.write(tmp_path / "bare.csv", None, rows)
    assert "give --no-header" in probe.refusal(bare, tmp_path, label=3)
    assert "give --no-header" in probe.refusal(bare, tmp_path)
    expected = probe.trained(named, tmp_path, label="a")
    assert probe.trained(bare, tmp_path, label=0, no_header=True) == expected
    assert probe.trained(tables.write(named, range(4), rows), tmp_path, label=0) == expected
    german = [[str(cell).replace(".", ",") for cell in row] for row in rows]
    tables.write(named, None, german, delimiter=";")
    assert probe.trained(named, tmp_path, label=0, no_header=True) == expected

    unlabelled = tables.write(tmp_path / "new.csv", None, [row[1:] for row in rows])
    one, other = (
        rig.predictions(tmp_path / "run-1", data, tmp_path / "out.csv")
        for data in (bare, unlabelled)
    )
    assert (len(one), one) == (30, other)


def test_the_decimal_mark_is_that_of_the_columns_in_use_and_is_saved(out, tmp_path):
    data = tmp_path / "data.csv"
    data.write_text('size,x,label\n"1,2",1.250,0\n"1,2",2.500,1\n')
    linear(data, tmp_path / "point", drop_columns="size", steps=1)
    assert schema_in(tmp_path / "point/model.safetensors")["encodings"][0]["scale"]["mean"] == 1.875

    assert "give --decimal-mark" in probe.refusal(data, tmp_path)

    data.write_text("price\tw\tlabel\n1.250\t1\t0\n2.500\t2\t1\n")
    assert "give --decimal-mark" in probe.refusal(data, tmp_path)
    linear(data, out, steps=1, prepare="none", decimal_mark="comma")
    data.write_text("price;w\n1.250;1\n")
    assert inputs_of(out / "model.safetensors", data, tmp_path).tolist() == [[1250, 1]]
    data.write_text("price;label\n0,5;0\n2;1\n")
    linear(data, tmp_path / "one", prepare="none", steps=1)
    data.write_text("price\n1,5\n")
    assert inputs_of(tmp_path / "one/model.safetensors", data, tmp_path).tolist() == [[1.5]]


def test_images_and_ids_stay_as_they_are(out, tmp_path):
    model = tmp_path / "ids.toml"
    model.write_text('[[layer]]\ntype = "embedding"\nids = 40\nwidth = 2\n' + probe.LINEAR)
    header = ["user_id", *range(1, 16), "label"]
    data = tables.write(tmp_path / "data.csv", header, [[i] * 16 + [i % 2] for i in range(40)])
    rig.train(model=model, data=data, out=out, steps=1)
    schema = schema_in(out / "model.safetensors")
    assert (schema["sample"], schema["encodings"]) == ([16], [])
    tables.write(data, ["p", *header[1:]], [[i] * 16 + [i % 2] for i in range(40)])
    assert "divided by 255" in rig.train(data=data, out=tmp_path / "images", steps=1).log


def test_an_image_model_that_cannot_take_a_table_names_mlp(out, tmp_path):
    data = tables.write(
        tmp_path / "data.csv", [*"abcd", "label"], [[1, 2, 3, 4, 0], [4, 3, 2, 1, 1]]
    )
    assert "--model mlp" in rig.train(model="cifar-cnn", data=data, out=out, status=2).errors[0]


def test_mlp_prepares_the_rows_of_an_array_as_a_table(tmp_path):
    x, y = np.random.default_rng(0).normal(900, 50, (40, 3)).round(), np.arange(40) % 2
    np.savez(tmp_path / "data.npz", x=x, y=y)
    tables.write(tmp_path / "data.csv", [*"abc", "label"], np.c_[x, y])
    for kind in "npz", "csv":
        rig.train(model="mlp", data=tmp_path / f"data.{kind}", out=tmp_path / kind, steps=2)
    one, other = (tensors_in(tmp_path / kind / "model.safetensors") for kind in ("npz", "csv"))
    assert one == other
    np.savez(tmp_path / "wide.npz", x=np.c_[x, x], y=y)
    outcome = rig.halay("eval", weights=tmp_path / "npz", data=tmp_path / "wide.npz", status=2)
    assert "6 columns are not the 3" in outcome.errors[0]


@pytest.mark.parametrize(
    ("encoding", "name"), [("windows-1251", "кошка"), ("iso-8859-2", "książka")]
)
def test_another_encoding_must_be_named(encoding, name, out, tmp_path):
    data = tmp_path / "data.csv"
    # The file is longer than one of the chunks in which halay converts its encoding.
    data.write_bytes(("x,label\n1,dog\n" + f"2,{name}\n" * 20_000).encode(encoding))
    message = probe.refusal(data, tmp_path)
    assert message.startswith(f"{data}: line 3: the text is not valid UTF-8")
    assert "--encoding" in message
    assert f"2 classes: dog, {name}\n" in linear(data, out, steps=1, encoding=encoding).log
    assert "resuming" in linear(data, out, steps=2).log
    assert "not 'klingon'" in probe.refusal(data, tmp_path, encoding="klingon")
