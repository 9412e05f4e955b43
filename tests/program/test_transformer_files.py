"""A model file's transformer layers must compute what PyTorch's functions do in float64."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from torch.nn import functional

import rig
from hugging_face import TEXT, predicted_logits
from pictures import pictures, write_npz

EXAMPLE = rig.EXAMPLES / "transformer.toml"
PADDED_IDS = """layer = [
  { name = "ids", type = "embedding", ids = 9, width = 8 },
  { name = "places", type = "learned-positions", context = 6 },
  { name = "norm", type = "layer-norm", epsilon = 0.1 },
  { name = "qkv", type = "dense", outputs = 24 },
  { type = "attention", heads = 2, scale = 0.9, from = ["qkv", "input"] },
  { type = "gelu", approximate = "tanh" },
  { type = "first-step" },
  { name = "head", type = "dense", outputs = "classes" },
]"""
PATCHES = """layer = [
  { name = "patches", type = "patch-embedding", size = 4, width = 12 },
  { type = "attention", heads = 1 },
  { type = "gelu" },
  { type = "first-step" },
  { name = "head", type = "dense", outputs = "classes" },
]"""


def random_weights(model, data, folder, **values):
    """Returns a run's weights file with random values in it, and those values in float64."""
    rig.train(model=model, data=data, out=folder / "first", steps=1, **values)
    draw = np.random.default_rng(0)
    shapes = {k: v.shape for k, v in sorted(load_file(folder / "first/model.safetensors").items())}
    weights = {name: draw.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}
    save_file(weights, folder / "random.safetensors")
    values |= {"init": folder / "random.safetensors", "lr": 0}
    rig.train(model=model, data=data, out=folder / "run", steps=1, **values)
    return folder / "run", {name: torch.tensor(each).double() for name, each in weights.items()}


def dense(weights, name, inputs):
    return functional.linear(inputs, weights[f"{name}.weight"], weights.get(f"{name}.bias"))


def heads_of(tensor, size):
    return tensor.unflatten(-1, (-1, size)).transpose(1, 2)


def attend(query, key, value, scale, seen):
    scores = (query @ key.transpose(2, 3) * scale).masked_fill(~seen, -torch.inf)
    return (scores.softmax(3) @ value).transpose(1, 2).flatten(2)


def assert_close(found, expected):
    assert found == pytest.approx(expected.numpy(), abs=1e-4 * expected.abs().max().item())


def test_the_example_is_a_llama(tmp_path):
    (book := tmp_path / "book.txt").write_text(TEXT[:97])
    run, weights = random_weights(EXAMPLE, book, tmp_path, window=12, set="depth=1")
    assert "head.weight" not in weights

    def norm(name, inputs):
        return inputs * (inputs.square().mean(2, True) + 1e-6).rsqrt() * weights[f"{name}.weight"]

    def turned(heads):
        angles = torch.arange(12.0).double()[:, None] * 1e4 ** -(torch.arange(8.0).double() / 8)
        pairs = torch.complex(*heads.chunk(2, 3)) * torch.exp(1j * angles)
        return torch.cat([pairs.real, pairs.imag], 3)

    characters = sorted(set(TEXT[:97]))
    ids = torch.tensor([characters.index(each) for each in TEXT[:96]]).view(8, 12)
    state = weights["tokens.weight"][ids]
    query, key, value = (
        heads_of(dense(weights, name, norm("norm1", state)), 16)
        for name in ("query1", "key1", "value1")
    )
    key, value = (each.repeat_interleave(2, 1) for each in (turned(key), value))
    attended = attend(turned(query), key, value, 0.25, torch.ones(12, 12).tril().bool())
    state = state + dense(weights, "attended1", attended)
    gate, up = (dense(weights, name, norm("inner_norm1", state)) for name in ("gate1", "up1"))
    state = state + dense(weights, "down1", functional.silu(gate) * up)
    expected = norm("last_norm", state) @ weights["tokens.weight"].T
    assert_close(predicted_logits(book, tmp_path, weights=run), expected.flatten(0, 1))
    assert (
        len(rig.halay("generate", weights=run, prompt="a", tokens=5, json=True).json()["ids"]) == 5
    )


def test_a_padding_mask_hides_the_id_0(tmp_path):
    rows = np.random.default_rng(0).integers(1, 9, (12, 6))
    rows[np.arange(6) > np.arange(12)[:, None] % 6] = 0
    np.savez(data := tmp_path / "ids.npz", x_train=rows, y_train=np.arange(12) % 3)
    (tmp_path / "model.toml").write_text(PADDED_IDS)
    run, weights = random_weights(tmp_path / "model.toml", data, tmp_path)

    ids = torch.tensor(rows)
    state = weights["ids.weight"][ids] + weights["places.weight"]
    state = functional.layer_norm(state, [8], weights["norm.weight"], weights["norm.bias"], 0.1)
    parts = [heads_of(each, 4) for each in dense(weights, "qkv", state).chunk(3, 2)]
    state = functional.gelu(attend(*parts, 0.9, ids[:, None, None] != 0), approximate="tanh")
    assert_close(predicted_logits(data, tmp_path, weights=run), dense(weights, "head", state[:, 0]))


def test_patches(tmp_path):
    images, labels = pictures(8, side=8)
    data = write_npz(tmp_path / "images.npz", images, labels % 2, test=4)
    (tmp_path / "model.toml").write_text(PATCHES)
    run, weights = random_weights(tmp_path / "model.toml", data, tmp_path)

    pixels = torch.tensor(images[4:]).permute(0, 3, 1, 2).double() / 255
    filters = [weights[f"patches.patch_embeddings.projection.{n}"] for n in ("weight", "bias")]
    patches = functional.conv2d(pixels, *filters, stride=4).flatten(2).transpose(1, 2)
    state = torch.cat([weights["patches.cls_token"].expand(4, 1, 12), patches], 1)
    parts = (state + weights["patches.position_embeddings"])[:, None].chunk(3, 3)
    state = functional.gelu(attend(*parts, 0.5, torch.tensor(True)))
    assert_close(predicted_logits(data, tmp_path, weights=run), dense(weights, "head", state[:, 0]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("causal = true", "causal = false", "would see the tokens that the model is to predict"),
        ('type = "rms-norm"\n', 'type = "first-step"\n', "must give logits for each token"),
        ("width = 64", "width = 64\nids = 9", "needs an embedding without ids"),
        ("[0.9, 0.95]", "[0.9, 1]", "recipe: betas takes two numbers"),
        ("min-lr = 0.0002", "min-lr = 0.1", "min-lr needs an lr that is at least as high"),
        ("steps = 1000", "steps = 9\nepochs = 2", "give epochs or steps, not both"),
    ],
)
def test_mistakes(old, new, message, tmp_path):
    (tmp_path / "model.toml").write_text(EXAMPLE.read_text().replace(old, new))
    (error,) = rig.halay("bench", "train", model=tmp_path / "model.toml", status=2).errors
    assert message in error
    assert "model.toml: line " in error
