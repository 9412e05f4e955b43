"""What `train` computes and writes."""

import gzip
import json
import re

import pytest

import rig
from idx_files import FASHION, TEST_IMAGES, TEST_LABELS, TRAIN_LABELS, fashion, write_fashion


def weights(run_folder):
    return (run_folder / "model.safetensors").read_bytes()


@pytest.mark.slow
def test_fashion_mnist_is_learned_in_an_epoch(out):
    fashion(TRAIN_LABELS)
    score = rig.train(data=FASHION, out=out, epochs=1, json=True, ranks=2).json()
    assert (score["step"], score["samples"]) == (600, 10_000)
    assert score["accuracy"] > 0.85  # PyTorch reaches 0.859.
    assert rig.metrics(out)[-1]["lr"] == 0.001


def test_the_log_has_only_halays_lines(tiny_data, out):
    log = rig.train(data=tiny_data, out=out, steps=1, ranks=3).log
    assert [line for line in log.splitlines() if not re.match(r"\[\d\d:\d\d:\d\d\] ", line)] == []


def test_the_run_folder(tiny_data, out):
    outcome = rig.train(data=tiny_data, out=out, batch=7, steps=7, checkpoint_every=2, ranks=3)

    steps = rig.metrics(out)
    assert [(record["step"], record["epoch"]) for record in steps] == list(
        enumerate([1, 1, 1, 2, 2, 2, 3], 1)
    )
    assert list(steps[0]) == "event step epoch loss accuracy lr samples_per_second".split()  # noqa: SIM905
    assert [(e["step"], e["samples"]) for e in rig.metrics(out, "eval")] == [
        (3, 11),
        (6, 11),
        (7, 11),
    ]
    assert sorted(path.name for path in (out / "checkpoints").iterdir()) == [
        f"step-{step}.safetensors" for step in (4, 6, 7)
    ]
    assert json.loads((out / "run.json").read_text())["settings"]["global-batch"] == 21
    figures = r"balanced accuracy [\d.]+, F1 [\d.]+, AUC [\d.]+"
    assert re.fullmatch(
        rf"test loss [\d.]+, accuracy [\d.]+ \(\d+ of 11\), {figures}\n", outcome.out
    )
    assert outcome.log.count("training and 11 test samples") == 1


def test_the_same_command_gives_the_same_bits_and_another_seed_does_not(tiny_data, tmp_path):
    for name, seed in [("first", 5), ("again", 5), ("other", 6)]:
        rig.train(data=tiny_data, out=tmp_path / name, batch=4, epochs=2, seed=seed, ranks=3)
    assert weights(tmp_path / "first") == weights(tmp_path / "again")
    assert weights(tmp_path / "first") != weights(tmp_path / "other")


def test_order_and_dropout_do_not_depend_on_the_rank_count(tiny_data, tmp_path):
    values = {"data": tiny_data, "global_batch": 16, "epochs": 2, "optimizer": "sgd", "lr": 0.5}
    rig.train(out=tmp_path / "one", **values)
    rig.train(out=tmp_path / "three", ranks=3, **values)
    rig.train(out=tmp_path / "plain", no_dropout=True, **values)
    assert rig.losses(tmp_path / "three") == pytest.approx(rig.losses(tmp_path / "one"), abs=1e-5)
    assert rig.losses(tmp_path / "plain") != pytest.approx(rig.losses(tmp_path / "one"), abs=1e-3)


def test_only_rank_0_needs_the_run_folder_and_the_first_weights(tiny_data, tmp_path):
    rig.train(data=tiny_data, out=tmp_path / "0" / "source", steps=1)
    (tmp_path / "1").mkdir()
    command = [rig.HALAY, "train", "--model", "mnist-cnn", "--data", tiny_data, "--out", "run"]
    command += ["--init", "source/model.safetensors"]
    for steps in (1, 2):
        in_own_folder = ["sh", "-c", 'cd $((OMPI_COMM_WORLD_RANK > 0)) && exec "$@"', "sh"]
        rig.run([*in_own_folder, *command, "--steps", steps], ranks=3, cwd=tmp_path)
    assert len(rig.metrics(tmp_path / "0" / "run")) == 2
    assert list((tmp_path / "1").iterdir()) == []


def test_files_may_be_gzipped_and_named_as_mirrors_name_them(tiny_data, tmp_path):
    rig.train(data=tiny_data, out=tmp_path / "plain", steps=2)
    for path in list(tiny_data.iterdir()):
        name = path.name.replace("-idx", ".idx") + (".gz" if "train" in path.name else "")
        (tiny_data / name).write_bytes(gzip.compress(path.read_bytes()))
        (tiny_data / f"._{name}").write_bytes(b"macOS")
        path.unlink()
    rig.train(data=tiny_data, out=tmp_path / "packed", steps=2)
    assert weights(tmp_path / "packed") == weights(tmp_path / "plain")


def test_without_a_test_split_a_tenth_is_held_out(tiny_data, out):
    (tiny_data / TEST_IMAGES).unlink()
    (tiny_data / TEST_LABELS).unlink()
    trained = rig.train(data=tiny_data, out=out, epochs=1, json=True)
    held = trained.json()["samples"]
    assert f"{50 - held} training and {held} validation samples" in trained.log
    assert "held out" in trained.log
    scored = rig.halay("eval", weights=out / "model.safetensors", data=tiny_data, json=True)
    assert scored.json()["loss"] == trained.json()["loss"]


def test_test_data_replaces_the_test_split(tiny_data, out, tmp_path):
    other = write_fashion(tmp_path / "other", train=0, test=17, stride=4)
    outcome = rig.train(data=tiny_data, test_data=other, out=out, steps=1, json=True)
    assert outcome.json()["samples"] == 17


def test_no_eval_and_log_every(tiny_data, out):
    outcome = rig.train(data=tiny_data, out=out, batch=5, steps=7, no_eval=True, log_every=3)
    assert [record["step"] for record in rig.metrics(out)] == [3, 6]
    assert re.findall(r"step (\d+)/7", outcome.log) == ["3", "6"]
    assert rig.metrics(out, "eval") == []
    assert outcome.out == ""


def test_a_diverged_run_fails_and_saves_nothing_broken(tiny_data, out):
    values = {"optimizer": "sgd", "lr": 1e20, "warmup_steps": 0, "batch": 2, "ranks": 3}
    outcome = rig.train(data=tiny_data, out=out, status=1, **values)
    assert len(outcome.errors) == 1
    assert "not finite" in outcome.errors[0]
    assert not (out / "model.safetensors").exists()


def test_bench_train():
    result = rig.halay("bench", "train", model="mnist-cnn", steps=2, json=True, ranks=2).json()
    assert (result["ranks"], result["batch"], result["steps"]) == (2, 100, 2)
    assert result["samples_per_second"] > 0
    assert result["peak_memory_mib"] > 3 * 12  # Weights, gradients and RMSprop's averages.
