"""Tests settings in the forms that people type, and input that exceeds a reader's limits."""

import gzip
import json
import shlex
import struct
import zlib

import pytest

import rig
from jobs import train_line

MLP = rig.EXAMPLES / "mlp.toml"
DEEP_JSON = '{"step":1,"model":"mnist-cnn","x":' + "[" * 300_000 + "]" * 300_000 + ',"y":1}\n'
LITTLE_MEMORY = ["prlimit", f"--as={700 << 20}"]


@pytest.fixture
def table(tmp_path):
    (tmp_path / "table.csv").write_text('a,b,"c, d",e,label\n' + "1,2,3,4,0\n2,1,4,3,1\n" * 5)
    return tmp_path / "table.csv"


@pytest.mark.parametrize(
    "form",
    [
        "{train} --config <(cat settings)",
        "cat settings | {train} --config /dev/stdin",
        "cat settings | {run} -np 3 {train} --config /dev/stdin",
        "mkfifo pipe; cat settings >pipe & {run} -np 3 {train} --config pipe",
    ],
)
def test_a_config_from_a_pipe(form, table, out, tmp_path):
    (tmp_path / "settings").write_text("lr = 0.5\nsteps = 3\n")
    train = shlex.join(map(str, [rig.HALAY, "train", *rig.flags(model=MLP, data=table, out=out)]))
    rig.run(
        ["bash", "-c", form.format(train=train, run=f"{rig.HALAY} run")], cwd=tmp_path, limit=60
    )
    assert [record["lr"] for record in rig.metrics(out)] == [0.5] * 3


def test_lists_add_up_and_otherwise_the_last_flag_wins(table, out):
    words = ["--drop-columns", "a", "--drop-columns", "c, d,b", "--steps", 5, "--steps", 2]
    assert "samples of 1\n" in rig.train(*words, model=MLP, data=table, out=out).log
    assert len(rig.losses(out)) == 2


def test_a_config_with_a_list_capitals_and_old_line_ends(table, out, tmp_path):
    (tmp_path / "config.toml").write_bytes(b'drop-columns = ["a", "b"]\roptimizer = "SGD"\r')
    log = rig.train(model=MLP, data=table, out=out, config=tmp_path / "config.toml").log
    assert "samples of 2\n" in log
    assert json.loads((out / "run.json").read_text())["settings"]["optimizer"] == "sgd"


def test_a_layers_name_may_start_with_a_dollar(table, out, tmp_path):
    (tmp_path / "m.toml").write_text('layer = [{type="dense", name="$$x", outputs="classes"}]')
    rig.train(model=tmp_path / "m.toml", data=table, out=out, steps=1)
    assert b'"$x.weight"' in (out / "model.safetensors").read_bytes()


def test_the_benchmark_clips_as_the_recipe_says(tmp_path):
    recipe = '[recipe]\noptimizer = "sgd"\nlr = 1e12\nclip-norm = 1e-14\n'
    layers = 'layer = [{type="dense", outputs=9}, {type="dense", outputs="classes"}]\n'
    (tmp_path / "m.toml").write_text(layers + recipe)
    assert rig.halay("bench", "train", model=tmp_path / "m.toml", sample=4, json=True).json()


@pytest.mark.parametrize("flag", ["model", "config"])
@pytest.mark.parametrize(("part", "count"), [("a.", 999), ('"=,#".', 999), ("'\"'.", 999)])
def test_deep_toml_is_refused(part, count, flag, table, out, tmp_path):
    text = "a=" + ("{" + part * count + "a=[\n") * 120 + "1" + "]}" * 120
    (tmp_path / "deep.toml").write_text(text)
    values = {"model": MLP, "data": table, "out": out} | {flag: tmp_path / "deep.toml"}
    assert "line 1: a key has more than 16 parts" in rig.train(**values, status=2).errors[0]


@pytest.mark.parametrize(
    ("name", "status"), [("run.json", 2), ("metrics.jsonl", 0), ("history.jsonl", 0)]
)
def test_deep_json_in_a_run_folder_crashes_nothing(name, status, tiny_data, out):
    rig.run(train_line(tiny_data, out, steps=1))
    (out / name).write_text(DEEP_JSON)
    rig.run(train_line(tiny_data, out, steps=2), status=status)


@pytest.mark.parametrize("name", ["sparse.csv", "rows.csv.gz"])
def test_data_too_large_for_memory_is_named(name, out, tmp_path):
    with (tmp_path / name).open("wb") as file:
        if name.endswith(".gz"):
            file.write(gzip.compress(b"a,label\n" + b"1,0\n" * (30 << 20), 1))
        else:
            file.truncate(8 << 30)
    line = [rig.HALAY, "train", *rig.flags(model=MLP, data=tmp_path / name, out=out)]
    assert rig.run([*LITTLE_MEMORY, *line], status=2).errors[0].startswith(f"{tmp_path / name}: ")


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def test_small_files_that_claim_much_are_refused_in_little_memory(tmp_path, out):
    image = tmp_path / "images/a/huge.png"
    image.parent.mkdir(parents=True)
    (tmp_path / "images/b").mkdir()
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 16384, 16384, 8, 2, 0, 0, 0))
    image.write_bytes(b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", zlib.compress(b"0")))
    line = [*LITTLE_MEMORY, *train_line(tmp_path / "images", out)]
    assert "huge.png: the image is cut off" in rig.run(line, status=2).errors[0]

    text = b'{"a":[' + b"[]," * 10_000_000 + b"1]}"
    (tmp_path / "weights").write_bytes(struct.pack("<Q", len(text)) + text)
    line = [*LITTLE_MEMORY, rig.HALAY, "eval", "--weights", tmp_path / "weights", "--data", "x"]
    assert "2 million values" in rig.run(line, status=2).errors[0]


@pytest.mark.parametrize(
    ("start", "count", "limit"), [("a,", 5_000_000, "cells"), ("title\n", 150, "first 100 rows")]
)
def test_a_header_past_a_limit_names_it(start, count, limit, table, out):
    table.write_text(start * count + table.read_text())
    assert limit in rig.train(model=MLP, data=table, out=out, status=2).errors[0]


def test_a_flags_limit_is_given_in_full():
    assert "at most 1048576," in rig.train(classes=2_000_000, status=2).errors[0]


@pytest.mark.cluster
def test_the_memory_guard_counts_a_hosts_ranks_and_their_activations(small_data, tmp_path):
    mount = 'mount --bind "$0" /proc/meminfo && exec "$@"'

    def train(name, mib, ranks, status, **values):
        (tmp_path / "meminfo").write_text(f"MemAvailable: {mib << 10} kB\n")
        line = train_line(small_data, tmp_path / name, steps=1, accumulate=1, **values)
        small_host = [*rig.in_own_mounts(mount), tmp_path / "meminfo"]
        return rig.run([*small_host, *rig.launcher(ranks), *line], status=status)

    train("one", 120, None, 0)
    assert "for 4 ranks" in train("four", 120, 4, 1).errors[0]
    errors = train("deep", 30, None, 1, model="resnet20", global_batch=62).errors
    assert "raise --accumulate" in errors[0]
