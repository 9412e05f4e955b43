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
