"""Models that users describe in TOML."""

import re

import numpy as np
import pytest

import oracle
import rig
from oracle import torch
from pictures import pictures, write_npz

nn = torch.nn


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, 2, 1)
        self.branch = nn.Conv2d(16, 16, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(16)
        self.head = nn.Linear(16 * 3 * 3, 10)

    def forward(self, images):
        stem = self.stem(images)
        joined = (stem + self.norm(self.branch(stem))).relu()
        return self.head(nn.functional.avg_pool2d(joined, 2).flatten(1))


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.BatchNorm1d(2)
        self.hidden = nn.Linear(2, 32)
        self.head = nn.Linear(32, 1)

    def forward(self, rows):
        return self.head(self.hidden(self.scale(rows)).relu())


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_graph_with_branches_follows_pytorch_and_travels_with_its_weights(ranks, tmp_path, out):
    images, labels = pictures(50, side=13)
    data = write_npz(tmp_path / "data.npz", images, labels, test=10)
    model = tmp_path / "net.toml"
    model.write_text((rig.EXAMPLES / "branches.toml").read_text())
    torch.manual_seed(1)
    init = oracle.save(Branches(), tmp_path / "init.safetensors")
    values = {"no_shuffle": True, "sync_batch_norm": True, "global_batch": 10, "steps": 4}
    log = rig.train(model=model, data=data, out=out, init=init, ranks=ranks, **values).log
    assert len(re.findall(r"stem +convolution +7x7x16 +448\n", log)) == 1

    twin = oracle.load(Branches(), init)
    inputs, targets = oracle.images(images), oracle.labels(labels)
    optimizer = torch.optim.SGD(twin.parameters(), 0, momentum=0.9)
    losses = oracle.train(twin, optimizer, inputs, targets, 10, [0.05] * 4)
    assert rig.losses(out) == pytest.approx(losses, abs=1e-4)
    model.unlink()
    score = rig.halay("eval", weights=out / "model.safetensors", data=data, json=True).json()
    expected = oracle.score(twin, inputs[40:], targets[40:])
    assert (score["loss"], score["correct"]) == pytest.approx(expected, abs=1e-4)


def test_regression_on_a_table_follows_pytorch(tmp_path, out):
    rows = np.random.default_rng(1).uniform([20, 1], [200, 6], (30, 2)).round(2)
    prices = rows @ [0.02, -0.5]
    data = tmp_path / "houses.csv"
    np.savetxt(data, np.c_[rows, prices], "%.6f", ",", header="area,rooms,price", comments="")
    torch.manual_seed(1)
    init = oracle.save(Regression(), tmp_path / "init.safetensors")
    values = {"no_shuffle": True, "prepare": "none", "global_batch": 10, "steps": 5}
    values |= {"label": "price", "test_data": data, "init": init, "ranks": 3}
    rig.train(model=rig.EXAMPLES / "regression.toml", data=data, out=out, **values)

    twin = oracle.load(Regression(), init)
    inputs, targets = torch.tensor(rows), torch.tensor(prices)
    optimizer = torch.optim.Adam(twin.parameters())
    losses = oracle.train(twin, optimizer, inputs, targets, 10, [0.01] * 5)
    assert rig.losses(out) == pytest.approx(losses, abs=1e-4)
    assert rig.metrics(out, "eval")[-1]["accuracy"] is None

    # Columns are found by name, and the label need not be there.
    np.savetxt(data, rows[:, ::-1], "%.2f", ",", header="Rooms,Area", comments="")
    found = rig.predictions(out / "model.safetensors", data, tmp_path / "out.csv", ranks=2)
    expected = twin.eval()(inputs).flatten().tolist()
    assert [float(row["prediction"]) for row in found] == pytest.approx(expected, abs=1e-4)


def test_a_resume_takes_a_longer_recipe_but_no_other_change(tiny_data, tmp_path, out):
    text = (rig.EXAMPLES / "branches.toml").read_text()
    model = tmp_path / "net.toml"
    model.write_text(text)
    rig.train(model=model, data=tiny_data, out=out)
    model.write_text("# Longer.\n" + text.replace("epochs = 5", "epochs = 7"))
    rig.train(model=model, data=tiny_data, out=out)
    assert len(rig.metrics(out)) == 7
    model.write_text(text.replace("average-pool", "max-pool"))
    assert "other layers" in rig.train(model=model, data=tiny_data, out=out, status=2).errors[0]


MISTAKES = [
    (
        "channels = 16\npadding",
        "channels = 8\npadding",
        "line 29: layer add1: cannot add 4x4x16 and 4x4x8",
    ),
    (
        'type = "flatten"',
        'type = "relu"',
        "line 42: layer head: the last layer must give one logit for each class, not 2x2x",
    ),
    ('"stem", "norm"', '"stem", "nrom"', "line 31: layer add1: no layer above it is named 'nrom'"),
    ('"stem", "norm"', '"stem", "branch"', "line 25: layer norm: nothing uses its output"),
    ('"relu"', '"mish"', "line 34: layer 5: type takes add, attention, average-pool, "),
    ("stride = 2", "strides = 2", "line 15: layer stem: 'strides' is not a key here"),
    ("stride = 2", "stride = 1.5", "line 15: layer stem: needs stride, as a whole number"),
    ('name = "branch"', 'name = "stem"', "line 20: layer stem: the name is taken"),
    ('"classes"', "4", "line 42: layer head: gives 4 outputs, but the data has 10 classes"),
    ("lr = 0.05", 'lr = "fast"', "line 6: recipe: lr takes a number"),
    ("lr = 0.05", "lr = ", "line 6: "),
    ("lr = 0.05", "a." * 200_000 + "b = 1", "line 6: a key has more than 16 parts"),
    ("lr = 0.05", "lr = " + "[" * 200_000, "line 6: "),
]


@pytest.mark.parametrize(("old", "new", "expected"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_names_its_line_and_layer(old, new, expected, tiny_data, tmp_path, out):
    model = tmp_path / "net.toml"
    model.write_text((rig.EXAMPLES / "branches.toml").read_text().replace(old, new))
    command = ["train", *rig.flags(model=model, data=tiny_data, out=out)]
    assert rig.refusal(command, command).startswith(f"{model}: {expected}")
    assert not out.exists()
