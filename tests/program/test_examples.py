import re

import pytest

import rig
from idx_files import write_fashion


def accuracies(outcome):
    return [float(value) for value in re.findall(r"^epoch \d: (.*)$", outcome.out, re.MULTILINE)]


def test_own_loop_learns_alike_on_one_rank_and_three_and_resumes(tmp_path):
    assert len((rig.ROOT / "docs/examples/own_loop.cpp").read_text().splitlines()) < 40
    data = write_fashion(tmp_path / "data", train=3000, test=500)
    program = rig.BUILD / "examples/own_loop"

    alone = accuracies(rig.run([program, data, tmp_path / "one"]))
    assert len(alone) == 2
    assert alone[1] > 0.7
    together = accuracies(rig.run([program, data, tmp_path / "three"], ranks=3))
    assert together == pytest.approx(alone, abs=0.005)

    (tmp_path / "three/checkpoints/step-48.safetensors").unlink()
    assert accuracies(rig.run([program, data, tmp_path / "three"], ranks=3)) == together[1:]


def test_own_layer_and_data_set_learn_the_circle_on_three_ranks():
    assert float(rig.run([rig.BUILD / "examples/own_parts"], ranks=3).out) > 0.95


def test_own_task_stops_when_good_enough_and_its_run_can_be_reported(out):
    loss = float(rig.run([rig.BUILD / "examples/own_task", out], ranks=3).out)
    scores = [record["loss"] for record in rig.metrics(out, "eval")]
    assert loss == pytest.approx(scores[-1], rel=1e-4)
    assert scores[-1] < 0.01 <= min(scores[:-1])
    rig.run([rig.BUILD / "examples/own_task", out], ranks=2)
    assert [record["loss"] for record in rig.metrics(out, "eval")] == scores
    rig.halay("report", out)
    assert "series" in (out / "report.html").read_text()


@pytest.mark.parametrize("model", ["mnist-cnn", rig.EXAMPLES / "mlp.toml"])
def test_a_model_that_is_loaded_by_its_file_predicts_as_the_program_does(
    model, tiny_data, out, tmp_path
):
    values = {} if model == "mnist-cnn" else {"set": "width=9"}
    rig.train(model=model, data=tiny_data, out=out, steps=2, normalize=True, **values)
    rig.predictions(out, tiny_data, tmp_path / "program.csv")
    rig.run([rig.BUILD / "examples/use_model", out, tiny_data, tmp_path / "own.csv"], ranks=3)
    assert (tmp_path / "own.csv").read_bytes() == (tmp_path / "program.csv").read_bytes()
