"""What halay refuses in a Hugging Face folder and around one. These tests need no oracle."""

import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

import rig
from hugging_face import TEXT, config_of, export

SMALL = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
CONFIGS = {
    "gpt2": {"n_embd": 8, "n_head": 2, "n_layer": 1, "vocab_size": 9, "n_positions": 4},
    "llama": SMALL | {"vocab_size": 9, "max_position_embeddings": 4},
    "qwen2": SMALL | {"vocab_size": 9, "max_position_embeddings": 4, "num_key_value_heads": 1},
    "vit": SMALL | {"image_size": 4, "patch_size": 2},
}


def bench(folder, kind, changes, **values):
    (folder / "config.json").write_text(json.dumps({"model_type": kind} | CONFIGS[kind] | changes))
    return rig.halay("bench", "train", model=folder, steps=1, **values)


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("gpt2", "model_type", "bert"),
        ("gpt2", "architectures", ["GPT2ForSequenceClassification"]),
        ("gpt2", "activation_function", "relu"),
        ("gpt2", "add_cross_attention", True),
        ("gpt2", "pruned_heads", {"0": [1]}),
        ("gpt2", "n_head", 3),
        ("gpt2", "n_layer", 10**9),
        ("gpt2", "n_embd", "8"),
        ("gpt2", "resid_pdrop", 1),
        ("llama", "rope_scaling", {"type": "linear", "factor": 2}),
        ("llama", "rope_parameters", {"rope_type": "yarn", "factor": 2}),
        ("llama", "rope_parameters", {"rope_type": "llama3", "factor": 2}),
        ("llama", "rope_parameters", {"partial_rotary_factor": 0.5}),
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "rope_interleaved", True),
        ("llama", "sliding_window", 2),
        ("llama", "is_causal", False),
        ("llama", "head_dim", 512),
        ("llama", "num_key_value_heads", 3),
        ("llama", "eos_token_id", "end"),
        ("llama", "quantization_config", {"bits": 4}),
        ("qwen2", "use_sliding_window", True),
        ("qwen2", "layer_types", ["sliding_attention"]),
        ("vit", "image_size", [4, 6]),
        ("vit", "problem_type", "multi_label_classification"),
        ("vit", "id2label", {"1": "cat"}),
    ],
)
def test_a_config_value_is_refused_by_name(kind, key, value, tmp_path):
    (error,) = bench(tmp_path, kind, {key: value}, status=2).errors
    assert error.startswith(f"{tmp_path}/config.json: {key}")


def test_keys_that_change_nothing_are_taken(tmp_path):
    notes = {"_name_or_path": "x", "use_mrope": False, "sliding_window": 2, "rope_scaling": None}
    assert "tokens/s" in bench(tmp_path, "qwen2", notes).out


@pytest.mark.parametrize(
    ("key", "value"), [("resample", 3), ("do_center_crop", True), ("size", 8), ("image_std", 0)]
)
def test_an_image_processors_value_is_refused_by_name(key, value, tmp_path):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({key: value}))
    (error,) = bench(tmp_path, "vit", {}, status=2).errors
    assert error.startswith(f"{tmp_path}/preprocessor_config.json: {key}")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Returns a folder with book.txt, a run of gpt-mini on it, and that run's export in model/."""
    folder = tmp_path_factory.mktemp("trained")
    (folder / "book.txt").write_text(TEXT[:200])
    rig.train(model="gpt-mini", data=folder / "book.txt", out=folder / "run", steps=1, window=8)
    export(folder / "run", folder / "model")
    return folder


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained / "model", tmp_path / "model")


def test_gpt_minis_recipe(trained):
    recipe = {"optimizer": "adamw", "lr": 1e-3, "min-lr": 1e-4, "betas": "0.9,0.99"}
    recipe |= {"weight-decay": 0.1, "clip-norm": 1, "global-batch": 12, "lr-schedule": "cosine"}
    assert rig.settings(trained / "run").items() >= recipe.items()
    weights = load_file(trained / "run/model.safetensors")
    assert weights["transformer.h.0.mlp.c_fc.weight"].std() == pytest.approx(0.02, rel=0.02)
    assert weights["transformer.h.0.mlp.c_proj.weight"].std() == pytest.approx(0.00707, rel=0.03)


def test_a_folder_as_windows_saves_it_gives_the_same_score(model, trained):
    values = {"model": model, "data": trained / "book.txt", "json": True}
    clean = rig.halay("eval", **values).json()
    for path in model.glob("*.json"):
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert rig.halay("eval", **values).json() == clean


def test_damaged_weights_are_refused_on_every_rank(model, trained, out):
    def error():
        line = ["train", *rig.flags(model=model, data=trained / "book.txt", out=out)]
        return rig.refusal(line, line)

    path, index = model / "model.safetensors", model / "model.safetensors.index.json"
    weights = load_file(path)
    save_file({name: each for name, each in weights.items() if "ln_f.bias" not in name}, path)
    assert "tensor transformer.ln_f.bias is missing" in error()
    path.rename(model / "pytorch_model.bin")
    assert "pickles, which are never read" in error()
    index.write_text(json.dumps({"weight_map": {"a": "second.safetensors"}}))
    assert "second.safetensors" in error()
    index.write_text(json.dumps({"weight_map": {"a": "../model.safetensors"}}))
    assert "only files of this folder" in error()
    assert not list(out.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"window": 65}, "context of 64"),
        ({"classes": 99}, "--classes 99 does not fit gpt2"),
        ({"betas": "0.9"}, "--betas takes two numbers"),
        ({"min_lr": 1}, "--min-lr 1 is above the rate"),
        ({"set": "depth=2"}, "has no values to set"),
        ({"tokenizer": "nowhere.json"}, "nowhere.json: does not exist"),
        ({"model": "mlp", "tokenizer": "model"}, "--tokenizer does not fit mlp"),
        ({"model": "gpt2"}, "--tokenizer"),
        ({"model": "some/name"}, "hf download some/name"),
        ({"out": "model"}, "is also --model"),
    ],
)
def test_flags_that_do_not_fit(values, message, model, trained, out, monkeypatch):
    monkeypatch.chdir(model.parent)
    values = {"model": model, "data": trained / "book.txt", "out": out} | values
    assert message in rig.train(status=2, **values).errors[0]


def test_a_resume_takes_betas_by_their_values(trained, out):
    shutil.copytree(trained / "run", out)
    values = {"model": "gpt-mini", "data": trained / "book.txt", "out": out, "steps": 2}
    for change in {"betas": "0.9,0.9"}, {"min_lr": 0}, {"window": 4}:
        assert "would change this run" in rig.train(status=2, **values, **change).errors[0]
    (out.parent / "config.toml").write_text("betas = [0.90, 0.990]\nmin-lr = 1e-4\nwindow = 8")
    assert "resuming" in rig.train(config=out.parent / "config.toml", **values).log


def test_export_refuses_and_overwrites_nothing(model, trained, tiny_data, out, tmp_path):
    def error(**values):
        usual = {"weights": trained / "run", "format": "hf", "out": tmp_path / "new"}
        return rig.halay("export", status=2, **usual | values).errors[0]

    before = rig.contents(model)
    for taken in model, model / "config.json":
        assert "export overwrites nothing" in error(out=taken)
    assert rig.contents(model) == before
    assert "was not written by halay" in error(weights=model / "model.safetensors")
    rig.train(model="mlp", data=tiny_data, out=out, steps=1)
    assert "model mlp has no Hugging Face type" in error(weights=out)
    assert not (tmp_path / "new").exists()
    assert config_of(model)["vocab_size"] == len(set(TEXT[:200]))


def test_a_users_own_config_leaves_a_run_as_it_is(trained, out):
    shutil.copytree(trained / "run", out)
    values = {"weights": out, "data": trained / "book.txt", "json": True}
    clean = rig.halay("eval", **values).json()
    (out / "config.json").write_text('{"model_type": "mine"}')
    assert rig.halay("eval", **values).json() == clean


def test_weights_with_another_config_are_not_taken_in_silence(model, trained, out):
    (model / "config.json").write_text(json.dumps(config_of(model) | {"n_head": 2}))
    values = {"model": trained / "model", "data": trained / "book.txt"}
    warning = "differs from that of --model in the heads"
    assert warning in rig.halay("eval", weights=model, **values).log
    assert warning in rig.train(init=model, out=out, steps=1, window=8, **values).log
    assert "differs" not in rig.halay("eval", weights=trained / "run", **values).log
