"""Help, config files, the terminal and the binding advice."""

import contextlib
import json
import os
import pty
import re

import pytest

import rig


@pytest.mark.parametrize(
    "command",
    [
        "train",
        "eval",
        "predict",
        "generate",
        "tokenize",
        "search",
        "status",
        "report",
        "bench allreduce",
        "bench train",
        "run",
        "doctor",
    ],
)
def test_help_is_printed_once_and_has_examples(command):
    assert command in rig.halay("--help").out
    text = rig.halay(*command.split(), "--help", ranks=None if command == "run" else 2).out
    assert text.count("Usage:") == 1
    assert f"halay {command} --" in text.split("Examples:")[1]


@pytest.mark.parametrize("name", ["fetch-data", "gpu-check", "hosts"])
def test_a_scripts_help_works_from_its_own_folder(name):
    assert f"scripts/{name}" in rig.run([f"./{name}", "--help"], cwd=rig.ROOT / "scripts").out


def test_flags_win_over_a_config_file(tiny_data, out, tmp_path):
    config = tmp_path / "train.toml"
    config.write_bytes(
        f"\ufeffmodel = 'mnist-cnn'\r\ndata = '{tiny_data}'\r\nepochs = 1\r\nlr = 1\r\n"
        "batch = 40\r\nwarmup_steps = 0\r\nno-dropout = true\r\nseed = 4\r\n".encode()
    )
    rig.halay("train", config=config, out=out, steps=3, global_batch=30, seed=5)
    settings = json.loads((out / "run.json").read_text())["settings"]
    expected = {"lr": 1, "global-batch": 30, "warmup-steps": 0, "no-dropout": True, "seed": 5}
    assert {name: settings[name] for name in expected} == expected
    assert len(rig.metrics(out)) == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("seed = 1\nepoch = 2", "line 2: epoch is not a setting; did you mean epochs?"),
        ("lr = [1, 2]", "line 1: lr takes one value"),
        ("\n\nepochs = -1", "line 3: epochs must be at least 1, not -1"),
        ("lr = 0,5", "line 1: "),
    ],
)
def test_a_mistake_in_a_config_file_names_its_line(text, expected, tmp_path):
    config = tmp_path / "train.toml"
    config.write_text(text)
    assert rig.halay("train", config=config, status=2).errors[0].startswith(f"{config}: {expected}")


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_terminal_gets_a_bar_and_a_log_gets_plain_lines(ranks, tiny_data, tmp_path):
    values = {"model": "mnist-cnn", "data": tiny_data, "batch": 5, "epochs": 1}
    screen, terminal = pty.openpty()
    command = [*rig.launcher(ranks), rig.HALAY, "train", *rig.flags(out=tmp_path / "a", **values)]
    process = rig.start(command, {"TERM": "xterm"}, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert rig.finish(process).status == 0
    assert re.search(rb"\repoch 1/1 step 1/\d+ \[#+\.+\] loss .* samples/s, \d:\d\d left", shown)

    log = rig.train(out=tmp_path / "b", ranks=ranks, env={"TERM": "xterm"}, **values).log
    assert re.search(r"\] epoch 1/1 step 1/\d+: loss .* samples/s, \d:\d\d left\n", log)
    assert "\x1b" not in log


def test_threads_follow_the_binding():
    from_cores = {"OMP_NUM_THREADS": None}
    bench = [rig.HALAY, "bench", "train", "--model", "mnist-cnn", "--steps", 1, "--batch", 1]
    cores = int(re.search(r"cpu \((\d+) thread", rig.run(bench, env=from_cores).log)[1])
    if cores < 2:
        pytest.skip("needs 2 cores")

    bound = rig.run(["mpirun", "-np", 1, *bench], env=from_cores).log
    assert "cpu (1 thread)" in bound
    assert re.search("warning: .* idle; give mpirun --map-by", bound)
    unbound = rig.run(bench, ranks=2, env=from_cores).log
    assert f"cpu ({cores // 2} thread" in unbound
    assert "warning" not in unbound
