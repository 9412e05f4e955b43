"""Checks that only the validation split picks weights, and that training sees no held-out data."""

import numpy as np
import pytest

import probe
import rig
import tables
from tables import linear, schema_in, score, tensors_in

HEADER = [*"abcdefgh", "label"]


def noise(count, seed=0):
    """Returns rows with random labels, which a model can only memorise."""
    dice = np.random.default_rng(seed)
    return [[*dice.normal(size=8).round(4), dice.integers(2)] for _ in range(count)]


def signal(count, seed, flipped=False):
    return [[*row[:8], int(row[0] > 0) ^ flipped] for row in noise(count, seed)]


def memorise(data, out, **values):
    return rig.train(
        model="mlp", data=data, out=out, lr=0.01, epochs=40, json=True, **values
    ).json()


def test_rows_that_were_trained_on_are_not_held_out_when_the_data_grows(tmp_path):
    rows = noise(600)
    first = tables.write(tmp_path / "first.csv", HEADER, rows)
    assert memorise(first, tmp_path / "first")["accuracy"] < 0.7
    grown = tables.write(tmp_path / "grown.csv", HEADER, noise(1, 1) + rows[::-1] + noise(60, 2))
    assert score(tmp_path / "first", grown)["accuracy"] > 0.85
    values = {"init": tmp_path / "first", "steps": 1, "lr": 0, "json": True, "ranks": 3}
    later = rig.train(model="mlp", data=grown, out=tmp_path / "later", **values).json()
    assert later["split"] == "validation"
    assert later["accuracy"] < 0.7


def test_copies_are_held_out_together(out, tmp_path):
    rows = [[f"name {i}", "", *row] for i, row in enumerate(noise(400) * 3)]
    data = tables.write(tmp_path / "data.csv", ["name", "empty", *HEADER], rows)
    result = memorise(data, out)
    assert score(out, data)["loss"] == result["loss"] == memorise(data, out)["loss"]
    assert result["samples"] % 3 == 0
    assert result["accuracy"] < 0.7


def test_a_table_of_few_distinct_rows_trains_on_each_of_them(out, tmp_path):
    rows = [[a, b, a ^ b] for a in (0, 1) for b in (0, 1)] * 50
    data = tables.write(tmp_path / "xor.csv", ["a", "b", "label"], rows)
    assert memorise(data, out)["accuracy"] == 1


def test_the_test_split_changes_nothing_but_its_own_score(tmp_path):
    data = tables.write(tmp_path / "train.csv", HEADER, signal(200, 0))
    for name in "plain", "flipped":
        test = tables.write(tmp_path / f"{name}.csv", HEADER, signal(50, 1, name == "flipped"))
        values = {"test_data": test, "early_stop": 2, "epochs": 99, "lr": 0.3, "json": True}
        printed = linear(data, tmp_path / name, ranks=3, **values).json()
        *earlier, last = rig.metrics(tmp_path / name, "eval")
        assert {record["split"] for record in earlier} == {"validation"}
        assert (last, last["split"], last["weights"]) == (printed, "test", "best")
        best = score(tmp_path / name / "best.safetensors", test)
        assert (best["samples"], best["loss"]) == (50, pytest.approx(last["loss"]))
    for name in "best.safetensors", "model.safetensors":
        assert (tmp_path / "plain" / name).read_bytes() == (
            tmp_path / "flipped" / name
        ).read_bytes()

    recorded = rig.metrics(tmp_path / "plain", "eval")
    assert linear(data, tmp_path / "plain", json=True).json() == recorded[-1]
    assert rig.metrics(tmp_path / "plain", "eval") == recorded
    # Removing the last line imitates a kill between the last save and the test evaluation.
    metrics = tmp_path / "plain/metrics.jsonl"
    metrics.write_text("".join(metrics.read_text().splitlines(keepends=True)[:-1]))
    linear(data, tmp_path / "plain", ranks=3)
    assert rig.metrics(tmp_path / "plain", "eval") == recorded
    rig.halay("report", tmp_path / "plain")
    assert (
        f"<td>{recorded[-1]['accuracy']:.4f}</td>" in (tmp_path / "plain/report.html").read_text()
    )


def test_a_test_split_alone_is_watched_and_chooses_nothing(out, tmp_path):
    data = tables.write(tmp_path / "train.csv", HEADER, signal(100, 0))
    test = tables.write(tmp_path / "test.csv", HEADER, signal(30, 1, flipped=True))
    assert "100 training and 30 test" in linear(data, out, test_data=test, epochs=3, lr=0.1).log
    assert [record["split"] for record in rig.metrics(out, "eval")] == ["test"] * 3
    assert (out / "best.safetensors").read_bytes() == (out / "model.safetensors").read_bytes()
    assert score(out, data)["samples"] == 100
    [error] = linear(data, out, epochs=9, early_stop=2, status=2).errors
    assert error.startswith("--early-stop needs a validation split")


@pytest.mark.parametrize("pattern", ["{content}_{split}", "medmnist"])
def test_arrays_bring_their_own_validation_split(pattern, out, tmp_path):
    arrays = {}
    for split, count in {"train": 40, "val": 11, "test": 7}.items():
        rows = np.array(signal(count, count))
        names = [f"{split}_images", f"{split}_labels"]
        if pattern != "medmnist":
            names = [pattern.format(content=content, split=split) for content in "xy"]
        arrays |= dict(zip(names, [rows[:, :8], rows[:, 8:].astype("u1")], strict=True))
    np.savez(tmp_path / "data.npz", **arrays)
    linear(tmp_path / "data.npz", out, epochs=2)
    found = [(record["split"], record["samples"]) for record in rig.metrics(out, "eval")]
    assert found == [("validation", 11), ("validation", 11), ("test", 7)]
    assert score(out, tmp_path / "data.npz")["loss"] == rig.metrics(out, "eval")[-1]["loss"]


def test_the_flags_choose_the_validation_split(tmp_path):
    data = tables.write(tmp_path / "train.csv", HEADER, signal(1000, 0))
    other = tables.write(tmp_path / "other.csv", HEADER, signal(33, 1))
    quick = {"steps": 1, "json": True}
    assert 250 < linear(data, tmp_path / "a", validation=0.3, **quick).json()["samples"] < 350
    assert "--validation 0.2 would" in linear(data, tmp_path / "a", validation=0.2, status=2).log
    given = linear(data, tmp_path / "b", validation_data=other, **quick)
    assert "1000 training and 33 validation" in given.log
    assert linear(data, tmp_path / "c", validation=0, **quick).out == ""


def test_a_tie_goes_to_the_lower_loss(out, tmp_path):
    rows = [[*row[:7], 9 * row[8], row[8]] for row in noise(100)]
    linear(tables.write(tmp_path / "easy.csv", HEADER, rows), out, epochs=8, lr=0.3, early_stop=2)
    assert [record["accuracy"] for record in rig.metrics(out, "eval")][-4:] == [1] * 4
    assert (out / "best.safetensors").read_bytes() == (out / "model.safetensors").read_bytes()


def test_eval_scores_a_file_whole_unless_the_run_held_some_of_it_out(out, tmp_path):
    rows = signal(300, 0)
    trained = linear(tables.write(tmp_path / "train.csv", HEADER, rows), out, steps=3, json=True)
    reordered = tables.write(tmp_path / "sorted.csv", HEADER, sorted(rows))
    assert score(out, reordered)["loss"] == pytest.approx(trained.json()["loss"])
    assert score(out, tables.write(tmp_path / "test.csv", HEADER, signal(71, 1)))["samples"] == 71


def test_scales_come_from_the_training_rows_alone(out, tmp_path):
    values = np.arange(5.0) ** 3
    data = tables.write(tmp_path / "data.csv", ["x", "label"], [[x, 2 * x] for x in values])
    result = rig.train(model="mlp", target="number", data=data, out=out, steps=1, json=True).json()
    assert result["samples"] == 1
    schema = schema_in(out / "model.safetensors")
    scale = schema["encodings"][0]["scale"]
    # The saved mean shows which row was held out.
    rest = values[~np.isclose(values, values.sum() - 4 * scale["mean"])]
    assert (len(rest), rest.std()) == (4, pytest.approx(scale["deviation"]))
    assert schema["target"]["mean"] == pytest.approx(2 * rest.mean())


def test_the_end_of_a_text_shapes_neither_vocabulary_nor_weights(tmp_path):
    start = "the king sees a ghost . " * 30
    for name, end in {"one": "ghost ghost a ghost ", "other": "new new words words "}.items():
        (tmp_path / f"{name}.txt").write_text(start + end * 3)
        values = {"model": "word-lstm", "window": 3, "steps": 2}
        rig.train(data=tmp_path / f"{name}.txt", out=tmp_path / name, **values)
    one, other = (tmp_path / name / "model.safetensors" for name in ("one", "other"))
    assert schema_in(other)["class_names"] == ["<unk>", "the", "king", "sees", "a", "ghost", "."]
    assert tensors_in(one) == tensors_in(other)

    (tmp_path / "foreign.txt").write_text("the x y z " * 25)
    outcome = rig.halay("eval", weights=one, data=tmp_path / "foreign.txt", json=True)
    assert outcome.json()["samples"] == 100 - 3
    assert "75 of 100 words (75.0%) are unknown" in outcome.log


@pytest.mark.parametrize("change", [{"metric": "loss"}, {"validation": 0}])
def test_weights_that_were_best_by_another_measure_are_kept(change, out, tmp_path):
    data = tables.write(tmp_path / "train.csv", HEADER, signal(50, 0))
    other = tables.write(tmp_path / "other.csv", HEADER, signal(9, 1))
    linear(data, out, steps=2, validation_data=other, test_data=data)
    best = (out / "best.safetensors").read_bytes()
    linear(data, out, steps=3, no_eval=True, **change)
    linear(data, out, steps=4)
    assert (out / "best-until-step-2.safetensors").read_bytes() == best


def test_epochs_that_were_not_scored_do_not_end_a_run(out, tmp_path):
    data = tables.write(tmp_path / "train.csv", HEADER, signal(50, 0))
    linear(data, out, epochs=1)
    linear(data, out, epochs=5, no_eval=True)
    linear(data, out, epochs=6, early_stop=2)
    assert [record["epoch"] for record in rig.metrics(out, "eval")] == [1, 6]


def test_a_damaged_validation_file_is_refused_before_training(tmp_path):
    data = tables.write(tmp_path / "train.csv", HEADER, signal(50, 0))
    other = tables.write(tmp_path / "other.csv", HEADER[1:], [row[1:] for row in signal(9, 1)])
    assert probe.refusal(data, tmp_path, validation_data=other).startswith(
        f"{other}: has no column"
    )
