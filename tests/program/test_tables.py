"""CSV files as people save them."""

import gzip
import unicodedata

import pytest

import probe
import rig

NAMES = ["café", "l'été", "a, b"]
ROWS = [[f"{i * 0.37 - 2:.2f}", f"{i * i % 7}.5", NAMES[i % 3]] for i in range(20)]


def table(delimiter=",", header=("größe", "leaf width", "label"), end="\n", cell=str):
    def quoted(text):
        return f'"{text}"' if delimiter in text and text[0] != '"' else text

    return "".join(delimiter.join(quoted(cell(c)) for c in row) + end for row in [header, *ROWS])


def with_commas(cell):
    return cell.replace(".", ",")


SAVED = {
    "crlf with a mark": table(end="\r\n").encode("utf-8-sig"),
    "utf-16 with tabs": table("\t", end="\r\n").encode("utf-16"),
    "accents apart": unicodedata.normalize("NFD", table()).encode(),
    "semicolons and decimal commas": table(";", cell=with_commas).encode(),
    "quoted decimal commas": table(cell=with_commas).encode(),
    "all quoted": table(cell='"{}"'.format).encode(),
    "blank rows": table(end="\n\n,,\n").encode(),
    "a title": ("Measurements, spring\n\n" + table()).encode(),
    "header case and spaces": table(header=(" Größe", "Leaf  Width ", " LABEL ")).encode(),
    "no last newline": table().rstrip().encode(),
    "a row index": "".join(
        f"{i or ''},{row}\n" for i, row in enumerate(table().splitlines())
    ).encode(),
    "gzipped": gzip.compress(table().encode()),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    (folder / "clean.csv").write_text(table())
    return folder, probe.trained(folder / "clean.csv", folder)


def test_the_cells_become_the_samples(clean, tmp_path):
    found = probe.samples(clean[0] / "clean.csv", [2], tmp_path)
    assert found.tolist() == [pytest.approx([float(row[0]), float(row[1])]) for row in ROWS]


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_is_saved(form, clean, tmp_path):
    data = tmp_path / "other.csv"
    data.write_bytes(SAVED[form])
    assert probe.trained(data, tmp_path) == clean[1]
    weights = clean[0] / "run-0/model.safetensors"
    score = rig.halay("eval", weights=weights, data=data, json=True).json()
    assert score["loss"] == clean[1][1]["loss"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b,label\n1,2,0\n\n3,4,\n", "line 4, column 'label': the cell is empty"),
        ("a,label\n1,0\n2,1\n3O,1\n", "line 4, column 'a': '3O' is not a number, as most others"),
        ("a,label\n1,0\n2,1\ninf,1\n", "line 4, column 'a': 'inf' is not a number"),
        (
            "a,label\n" + "".join(f"{i} kg,{i % 2}\n" for i in range(20)),
            "line 2, column 'a': '0 kg' is not a number without its unit",
        ),
        ("a,label\n" + "1,0\n2,1\n" * 9 + "3,99\n", "label 99 at line 20 is out of range"),
        ("a,b,label\n1,2,0\n3,1\n", "line 3, column 'label': the row ends before this cell"),
        ("a,b,label\n1,2,0\n3,1,5,1\n", "line 3: cell 4 has no column name above it"),
        ('a,label\n1,x\n2,"y\n3,x\n', "line 3: "),
        ("a,b,kind\n1,2,0\n", "has no column 'label' (--label names the target)"),
        ("a,A,label\n1,2,0\n", "line 1: two columns are named 'A'"),
        ("a\tlabel\n1,234\t0\n2,500\t1\n", "line 2: '1,234' may have a decimal mark or a"),
        ("a,label\n1,0.5\n2,1\n", "its labels take 2 values from 0.5 to 1, which looks like a"),
        ("a,label\n1,cat\n2,dog\n3,Cat\n", "label 'Cat' at line 4 differs from 'cat' only in case"),
        ("a,label\n", "has no rows below its header"),
    ],
)
def test_a_damaged_table_is_refused_with_its_place(text, expected, tmp_path):
    data = tmp_path / "bad.csv"
    data.write_text(text)
    assert probe.refusal(data, tmp_path).startswith(f"{data}: {expected}")


@pytest.mark.parametrize("cell", ["", "n/a", "NaN"])
def test_a_table_that_is_taken_as_it_is_must_have_no_empty_cell(cell, tmp_path):
    (tmp_path / "bad.csv").write_text(f"a,b,label\n1,2,0\n3,{cell},1\n")
    message = probe.refusal(tmp_path / "bad.csv", tmp_path, prepare="none")
    assert "line 3, column 'b': " in message
    assert "fill it or remove the row" in message


def test_columns_can_be_dropped(clean, tmp_path):
    lines = table().splitlines()
    data = tmp_path / "more.csv"
    data.write_text(f"id,{lines[0]},note\n" + "".join(f"x,{line},\n" for line in lines[1:]))
    assert probe.trained(data, tmp_path, drop_columns="id, note") == clean[1]
