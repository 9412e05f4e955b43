"""Named inputs, array targets, masks, weights, tied tensors and a user's loss, against PyTorch."""

import pytest

import rig
from oracle import safetensors_numpy, torch

nn, functional = torch.nn, torch.nn.functional

PROGRAM = rig.BUILD / "tests/tasks"
# Batches of 7 fall unevenly on three ranks, and the last batch of 2 leaves one rank empty.
SAMPLES, BATCH, RATE = 16, 7, 0.01


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(11, 6)
        self.features = nn.Linear(3, 6)
        self.head = nn.Linear(6, 11)
        self.head.weight = self.words.weight

    def forward(self, batch):
        return self.head(self.words(batch["ids"]) + self.features(batch["input"]))


class Curves(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Linear(3, width)
        self.norm = nn.BatchNorm1d(width)
        self.middle = nn.Linear(width, width + 1)
        self.head = nn.Linear(width + 1, 2)

    def forward(self, batch):
        hidden = self.norm(self.first(batch["input"]).transpose(1, 2)).transpose(1, 2)
        return self.head(self.middle(hidden))


def make_data(task):
    torch.manual_seed(0)
    data = {"input": torch.randn(SAMPLES, 5, 3)}
    if task == "tags":
        # Lengths run from 0 to 5, so ranks hold very different counts of targets.
        mask = torch.arange(5) < (torch.arange(SAMPLES)[:, None] * 5 // 3) % 6
        target = torch.randint(11, (SAMPLES, 5)).masked_fill(~mask, -100)
        ids = torch.randint(11, (SAMPLES, 5))
        return data | {"ids": ids, "target": target, "weight": mask.float()}
    if task == "curves":
        weight = torch.rand(SAMPLES, 5) * torch.arange(SAMPLES)[:, None].remainder(4)
        return data | {"target": torch.randn(SAMPLES, 5, 2), "weight": weight}
    count = torch.poisson(torch.full((SAMPLES, 5, 2), 2.0))
    return data | {"count": count, "weight": 3 * torch.rand(SAMPLES)}


def loss_of(task, output, batch):
    if task == "tags":
        return functional.cross_entropy(output.transpose(1, 2), batch["target"])
    if task == "curves":
        terms = functional.mse_loss(output, batch["target"], reduction="none")
        weight = batch["weight"][:, :, None]
    else:
        terms = functional.poisson_nll_loss(output, batch["count"], reduction="none")
        weight = batch["weight"][:, None, None]
    return (terms * weight).sum() / weight.expand_as(terms).sum()


def tensors_in(path):
    return {
        name: torch.tensor(values) for name, values in safetensors_numpy.load_file(path).items()
    }


@pytest.mark.parametrize(
    ("task", "variant"),
    [
        ("tags", "plain"),
        ("tags", "accumulate"),
        ("tags", "local-steps"),
        ("tags", "gpu"),
        ("curves", "plain"),
        ("curves", "split"),
        ("own-loss", "plain"),
        ("own-loss", "gpu"),
    ],
)
def test_three_ranks_train_as_pytorch_does(task, variant, tmp_path):
    data = make_data(task)
    arrays = {name: each.numpy() for name, each in data.items()}
    safetensors_numpy.save_file(arrays, tmp_path / "data.safetensors")
    env = rig.stand_ins() if variant == "gpu" else None
    log = rig.run([PROGRAM, task, tmp_path, variant], ranks=3, env=env).log
    assert ("cpu (" in log) == (variant != "gpu")

    first = tensors_in(tmp_path / "first.safetensors")
    twin = (Tagger() if task == "tags" else Curves(256 if task == "curves" else 8)).double()
    missing = twin.load_state_dict(first, strict=False).missing_keys
    assert missing == (["head.weight"] if task == "tags" else [])
    data = {
        name: each.double() if each.is_floating_point() else each for name, each in data.items()
    }
    optimizer = torch.optim.SGD(twin.parameters(), lr=RATE)
    losses = []
    for start in 2 * list(range(0, SAMPLES, BATCH)):
        batch = {name: each[start : start + BATCH] for name, each in data.items()}
        loss = loss_of(task, twin(batch), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert rig.losses(tmp_path / "run") == pytest.approx(losses, rel=1e-5)

    expected = twin.state_dict()
    for name, found in tensors_in(tmp_path / "run/model.safetensors").items():
        # Batch norm cancels the bias before it, so that bias does not move.
        if name != "first.bias":
            change = (expected[name] - first[name]).double().norm()
            assert (found - expected[name]).double().norm() < 1e-3 * change, name

    output = twin.eval()(data)
    scored = rig.metrics(tmp_path / "run", "eval")[-1]
    assert scored["loss"] == pytest.approx(loss_of(task, output, data).item(), rel=1e-5)
    assert scored["samples"] == SAMPLES
    if task == "tags":
        assert scored["targets"] == data["weight"].sum()
        assert scored["correct"] == (output.argmax(-1) == data["target"]).sum()


TIED = """
[[layer]]
type = "embedding"
name = "words"
width = 4
[[layer]]
type = "flatten"
[[layer]]
type = "dense"
outputs = 4
[[layer]]
type = "dense"
outputs = "classes"
tie = "{}"
"""


def test_a_model_file_ties_its_head_to_its_embedding(out, tmp_path):
    (tmp_path / "text.txt").write_text("the cat saw a dog and the dog saw no cat " * 9)
    model = tmp_path / "tied.toml"
    values = {"model": model, "data": tmp_path / "text.txt", "out": out, "window": 3, "steps": 2}
    model.write_text(TIED.format("dense1"))
    (error,) = rig.train(status=2, **values).errors
    assert "line 11: layer dense2: cannot tie dense2.weight to dense1.weight" in error

    model.write_text(TIED.format("words"))
    rig.train(ranks=3, **values)
    saved = tensors_in(out / "model.safetensors")
    assert set(saved) == {"words.weight", "dense1.weight", "dense1.bias", "dense2.bias"}
    score = rig.halay("eval", weights=out, data=values["data"], json=True).json()
    assert score["loss"] == rig.metrics(out, "eval")[-1]["loss"]
