"""Tables with several targets and an id column, as CSV and as Parquet."""

import csv
import datetime
import decimal

import numpy as np
import pytest

import deployed
import rig
from model_files import layer, write

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
metrics = pytest.importorskip("sklearn.metrics")

COUNT = 120
RANDOM = np.random.default_rng(0)
AREA = RANDOM.uniform(20, 200, COUNT).round(3)
TOWNS = RANDOM.choice(["McAllen", "ÉVORA", 'old, "town"'], COUNT).tolist()
COLUMNS = {
    "listing": ["007", "=1+1", "-5", *(f"L{row}" for row in range(3, COUNT))],
    "area": AREA.tolist(),
    "built": [None if row % 9 == 0 else 1_700_000_000 + row % 50 for row in range(COUNT)],
    "town": TOWNS,
    "garden": (AREA > 120).tolist(),
    "price": (AREA * 3000 + 1e5 * (np.array(TOWNS) == "McAllen")).tolist(),
    "rent": (AREA / 100).tolist(),
}
VALUES = {"model": "mlp", "label": "price,rent", "id": "listing", "epochs": 15}


def write_csv(path, columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def write_parquet(path, columns, **options):
    if not (rig.BUILD / "lib/libhalay_parquet.so").exists():
        pytest.skip("the build found no Arrow")
    parquet.write_table(pa.table(columns), path, **options)
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("houses")
    rig.train(data=write_csv(folder / "houses.csv", COLUMNS), out=folder / "run", **VALUES)
    return folder / "houses.csv", folder / "run"


def predicted_numbers(rows):
    return np.array([[row["prediction_price"], row["prediction_rent"]] for row in rows], float)


def test_each_target_has_its_own_scale_and_the_id_comes_along(trained, tmp_path):
    data, run = trained
    rows = rig.predictions(run, data, tmp_path / "out.csv", ranks=3)
    assert list(rows[0]) == ["input", "listing", "prediction_price", "prediction_rent"]
    assert [row["listing"] for row in rows] == ["007", "'=1+1", *COLUMNS["listing"][2:]]
    truth = np.c_[COLUMNS["price"], COLUMNS["rent"]]
    assert min(metrics.r2_score(truth, predicted_numbers(rows), multioutput="raw_values")) > 0.97

    later = write_csv(
        tmp_path / "later.csv",
        {name: cells[:50] for name, cells in COLUMNS.items() if name != "listing"},
    )
    found = rig.halay("eval", weights=run, data=later, json=True).json()["outputs"]
    assert [part["name"] for part in found] == ["price", "rent"]
    errors = np.abs(truth - predicted_numbers(rows))[:50].mean(0)
    assert [part["mae"] for part in found] == pytest.approx(errors, rel=1e-4)
    assert "listing" not in rig.predictions(run, later, tmp_path / "out.csv")[0]
    outcome = rig.halay(
        "predict", weights=run, data=later, out=tmp_path / "out.csv", id="listing", status=2
    )
    assert "has no column 'listing' (--id names it)" in outcome.errors[0]


def test_the_export_prepares_the_table(trained, tmp_path):
    data, run = trained
    session = deployed.export(run, tmp_path / "m.onnx")
    types = {"area": "f4", "built": "f8", "town": str, "garden": "f4"}
    given = {name: np.array(COLUMNS[name], kind)[:, None] for name, kind in types.items()}
    expected = predicted_numbers(rig.predictions(run, data, tmp_path / "out.csv"))
    for found, column in zip(session.run(None, given)[0].T, expected.T, strict=True):
        deployed.assert_close(found, column)


def test_the_export_of_a_table_of_numbers_has_one_input(out, tmp_path):
    columns = {"area": [None, *AREA[1:]], "rent": COLUMNS["rent"], "label": COLUMNS["garden"]}
    data = write_csv(tmp_path / "numbers.csv", columns)
    rig.train(model="mlp", data=data, out=out, steps=5)
    given = np.array([columns["area"], columns["rent"]], np.float32).T
    found = deployed.export(out, tmp_path / "m.onnx").run(["probabilities"], {"input": given})[0]
    deployed.assert_close(found, deployed.predicted(out, data, tmp_path / "out.npy"))


def test_columns_of_yes_and_no_are_several_labels(out, tmp_path):
    columns = {
        "area": AREA,
        "large, too": np.where(AREA > 150, "Yes", "N"),
        "garden": COLUMNS["garden"],
    }
    data = write_csv(tmp_path / "tags.csv", columns)
    found = rig.train(model="mlp", data=data, out=out, label="large, too,garden", json=True).json()
    assert [(part["name"], part["auc"]) for part in found["classes"]] == [
        ("large, too", 1),
        ("garden", 1),
    ]


TYPED = COLUMNS | {
    "area": [decimal.Decimal(f"{area:.3f}") for area in AREA],
    "town": pa.array(TOWNS).dictionary_encode(),
    "__index_level_0__": RANDOM.permutation(COUNT),
}


@pytest.mark.parametrize(
    ("columns", "options"), [(COLUMNS, {}), (TYPED, {"compression": "zstd", "row_group_size": 7})]
)
def test_parquet_gives_the_run_of_the_same_csv(columns, options, trained, out, tmp_path):
    rig.train(data=write_parquet(tmp_path / "houses", columns, **options), out=out, **VALUES)
    assert rig.metrics(out, "eval") == rig.metrics(trained[1], "eval")


def test_a_folder_of_parts_is_one_table(trained, out, tmp_path):
    (folder := tmp_path / "houses.parquet").mkdir()
    for number, rows in enumerate([slice(0, 0), slice(0, 70), slice(70, None)]):
        write_parquet(folder / f"part-{number}.snappy.parquet", pa.table(COLUMNS)[rows])
    (folder / "_SUCCESS").touch()
    rig.train(data=folder, out=out, **VALUES)
    assert rig.metrics(out, "eval") == rig.metrics(trained[1], "eval")


def test_a_row_of_nulls_keeps_its_place(trained, tmp_path):
    data = write_parquet(
        tmp_path / "t.parquet", {name: [None, COLUMNS[name][1]] for name in COLUMNS}
    )
    rows = rig.predictions(trained[1], data, tmp_path / "out.csv")
    assert [(row["input"], row["listing"]) for row in rows] == [("0", ""), ("1", "'=1+1")]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"rooms": [[1, 2]] * COUNT},
            "column 'rooms' holds list<element: int64>, and not numbers or words",
        ),
        ({"rent": [1.0, 2.0, None] * 40}, "row 2, column 'rent': the cell is empty"),
        (
            {"rent": [datetime.date(2020, 1, 2)] * COUNT},
            "row 0, column 'rent': '2020-01-02' is not a number",
        ),
        (
            {"town": pa.array([b"caf\xe9"] * COUNT).view(pa.string())},
            "column town holds text that is not UTF-8",
        ),
        ({"wait": [datetime.timedelta(1)] * COUNT}, "column 'wait' holds duration[us]"),
        (None, "cannot be read as Parquet"),
    ],
)
def test_refusals(changes, cause, out, tmp_path):
    data = write_parquet(tmp_path / "t.parquet", COLUMNS | (changes or {}))
    if changes is None:
        data.write_bytes(data.read_bytes()[:-20])
    assert (
        rig.train(data=data, out=out, status=2, **VALUES).errors[0].startswith(f"{data}: {cause}")
    )


def test_without_the_module_the_message_names_the_fix(out, tmp_path):
    data = write_parquet(tmp_path / "t.parquet", COLUMNS)
    outcome = rig.train(data=data, out=out, status=2, env={"HALAY_MODULE_PATH": tmp_path}, **VALUES)
    assert "is Parquet, but" in outcome.errors[0]
    assert "scripts/setup --parquet" in outcome.errors[0]


@pytest.mark.parametrize(
    ("loss", "shape", "cause"),
    [
        ("cross-entropy", [2, 3], "a cross-entropy takes one"),
        ("mse", [2, 1], "the same shape for targets of 2, not 2x1"),
    ],
)
def test_a_model_must_give_one_value_for_each_target(loss, shape, cause, trained, out, tmp_path):
    model = write(
        tmp_path / "m.toml",
        layer("dense", outputs=shape[0] * shape[1]),
        layer("reshape", shape=shape),
        loss=loss,
    )
    assert (
        cause
        in rig.train(model=model, data=trained[0], out=out, label="price,rent", status=2).errors[0]
    )


def test_eval_finds_the_targets_by_name(trained):
    def score(**values):
        return rig.halay("eval", weights=trained[1], data=trained[0], json=True, **values).json()

    assert score(label="Rent,price") == score()


def test_starting_weights_pass_on_their_id(trained, out, tmp_path):
    rig.train(model="mlp", data=trained[0], out=out, init=trained[1], label="price,rent", steps=1)
    assert rig.predictions(out, trained[0], tmp_path / "out.csv")[0]["listing"] == "007"


@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_a_time_is_the_same_word_in_any_unit(unit, tmp_path):
    times = [
        datetime.datetime.fromisoformat(f"2020-01-10 00:00:{row % 2}0") for row in range(COUNT)
    ]
    text = write_csv(tmp_path / "t.csv", COLUMNS | {"sold": times})
    typed = write_parquet(
        tmp_path / "t.parquet", COLUMNS | {"sold": pa.array(times, pa.timestamp(unit))}
    )
    for data in (text, typed):
        rig.train(data=data, out=tmp_path / data.suffix[1:], **VALUES | {"epochs": 1})
    assert rig.metrics(tmp_path / "parquet", "eval") == rig.metrics(tmp_path / "csv", "eval")


@pytest.mark.parametrize("label", ["price", "rent,price"])
def test_a_row_of_totals_is_refused(label, out, tmp_path):
    columns = {
        name: [*COLUMNS[name], round(sum(COLUMNS[name]), 2)] for name in ("area", "price", "rent")
    }
    data = write_csv(tmp_path / "t.csv", columns)
    assert (
        "row of totals"
        in rig.train(model="mlp", data=data, out=out, label=label, status=2).errors[0]
    )
