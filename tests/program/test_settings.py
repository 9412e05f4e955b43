"""The manual's table of settings is the program's own list, and each column of it is true."""

import json
import re
import shutil

import pytest

import manual
import rig

ROW = r"^\| `--([a-z0-9-]+) ?(\w*)` \|[^|]*\|[^|]*\| ([^|]*) \| ?([^|]*) \|$"
ROWS = re.findall(ROW, manual.PAGES["settings.md"].read_text(), re.MULTILINE)
ON_RESUME = {name: rule for name, _, rule, _ in ROWS}
TINY = """
[[layer]]
type = "flatten"
[[layer]]
type = "dense"
outputs = "classes"
"""
# Each of these differs from what a model file has by default.
RECIPE = {
    "epochs": 2,
    "batch": 9,
    "global-batch": 11,
    "augment": "flip",
    "optimizer": "sgd",
    "lr": 0.5,
    "momentum": 0.25,
    "weight-decay": 0.125,
    "warmup-steps": 1,
    "lr-schedule": "step",
    "clip-norm": 2.0,
    "steps": 3,
    "window": 7,
    "betas": "0.5,0.75",
    "min-lr": 0.125,
}


def keys_in(place):
    return {name for name, *_, places in ROWS if place in places}


def test_the_manual_shows_the_list():
    tables = rig.halay("help", "settings").out
    assert tables in manual.PAGES["settings.md"].read_text(), "paste `halay help settings` into it"
    assert len(ROWS) == tables.count("| `--")


def test_the_help_and_completion_have_every_setting():
    flags = {f"--{name}" for name in ON_RESUME}
    help_text = rig.halay("train", "--help").out.split("Examples:")[0]
    assert set(re.findall(r"^ {6}(--[a-z0-9-]+)", help_text, re.MULTILINE)) == flags
    assert set(rig.halay("--complete", "train", "--").out.split()) == flags | {"--help"}


def test_the_program_reads_no_setting_that_is_not_declared():
    sources = "".join(path.read_text() for path in (rig.ROOT / "launcher").rglob("*.cpp"))
    declared = set(re.findall(r'_flag\(\s*"([a-z0-9-]+)"', sources))
    read = set(
        re.findall(r'(?:get<[\w:]+>|\.has|\.on|required_text|flag_of)\("([a-z0-9-]+)"', sources)
    )
    assert len(read) > 50
    assert read <= declared


def test_a_run_saves_what_a_resume_keeps(tiny_data, out):
    kept = {"steps": 1, "keep": 2, "compression": "none"}
    rig.train(data=tiny_data, out=out, no_eval=True, threads=1, cache_mib=1, **kept)
    saved = set(rig.settings(out)) & set(ON_RESUME)
    fixed = {name for name, rule in ON_RESUME.items() if "fixed" in rule}
    assert saved == (fixed | set(kept)) - {"no-normalize", "no-sync-batch-norm", "validation"}


def test_a_recipe_takes_exactly_the_settings_that_the_list_says(tiny_data, out, tmp_path):
    assert set(RECIPE) == keys_in("recipe")
    model = tmp_path / "tiny.toml"
    for name in set(ON_RESUME) - set(RECIPE):
        model.write_text(f"[recipe]\n{name} = 1\n{TINY}")
        assert name in rig.train(model=model, data=tiny_data, out=out, status=2).errors[0]


@pytest.mark.parametrize(
    ("left_out", "changes"),
    [
        (["global-batch", "steps"], {}),
        (["batch", "steps"], {}),
        (["batch", "epochs"], {"optimizer": "adamw", "lr-schedule": "cosine"}),
    ],
)
def test_a_recipes_key_does_what_the_flag_does(left_out, changes, tiny_data, tmp_path):
    values = {name: value for name, value in RECIPE.items() if name not in left_out} | changes
    recipe = "".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items())
    model = tmp_path / "tiny.toml"
    pool = '[[layer]]\ntype = "max-pool"'
    model.write_text(f"[recipe]\n{recipe}{pool}{TINY}")
    rig.train(model=model, data=tiny_data, out=tmp_path / "recipe")
    model.write_text(pool + TINY)
    rig.train(model=model, data=tiny_data, out=tmp_path / "flags", **values)

    assert rig.losses(tmp_path / "recipe") == rig.losses(tmp_path / "flags")
    saved = rig.settings(tmp_path / "recipe")
    assert all(saved[name] == values[name] for name in set(values) - {"epochs", "steps", "batch"})


def test_a_space_takes_exactly_the_settings_that_the_list_says(tiny_data, out, tmp_path):
    space = tmp_path / "space.toml"
    searchable = set()
    for name in ON_RESUME:
        space.write_text(f"{name} = []")
        search = {"space": space, "model": "mnist-cnn", "data": tiny_data, "out": out}
        (error,) = rig.halay("search", status=2, **search).errors
        assert "cannot be searched" in error or "is an empty list" in error
        if "is an empty list" in error:
            searchable.add(name)
    assert searchable == keys_in("space")


def test_a_default_changes_only_with_a_new_format(tmp_path, monkeypatch):
    """A stored search takes today's defaults for its format, so those must be a stored run's."""
    monkeypatch.chdir(shutil.copytree(rig.ROOT / "tests/fixtures/format-2", tmp_path / "stored"))
    values = {"model": "model.toml", "data": "table.csv", "global_batch": 7, "steps": 5, "keep": 1}
    for out in ("run", "new"):
        rig.train(out=out, lr=0.1, **values)
    stored, new = (rig.settings(tmp_path / "stored" / out) for out in ("run", "new"))
    assert new["format"] == stored["format"], "a new format needs a new fixture here"
    assert new == stored
