"""--model-parallel against PyTorch, and against the unsplit model."""

import re

import pytest
from safetensors.numpy import load_file

import jobs
import oracle
import rig
from idx_files import TRAIN_IMAGES, TRAIN_LABELS, fashion
from oracle import torch

MLP = {"model": rig.EXAMPLES / "mlp.toml", "set": "width=301"}
# Step 5 has 2 samples, so with 2 groups of 2 passes each, some passes are empty.
SETTINGS = {"global_batch": 15, "optimizer": "sgd", "lr": 0.1, "momentum": 0.9, "clip_norm": 0.5}


@pytest.mark.parametrize(("ranks", "parts"), [(3, 3), (4, 2)])
def test_it_follows_pytorch_with_clipping_and_uneven_parts(ranks, parts, small_data, tmp_path, out):
    torch.manual_seed(1)
    init = oracle.save(oracle.mlp(301, 2), tmp_path / "init.safetensors")
    values = {"no_shuffle": True, "no_dropout": True, "steps": 6, "accumulate": 2, "init": init}
    outcome = rig.train(
        data=small_data, out=out, ranks=ranks, model_parallel=parts, **MLP | SETTINGS | values
    )
    assert "holds a part of fc2.weight, fc2.bias, fc1.weight, fc1.bias" in outcome.log

    twin = oracle.load(oracle.mlp(301, 2), init)
    samples = oracle.images(fashion(TRAIN_IMAGES)[:62]), oracle.labels(fashion(TRAIN_LABELS)[:62])
    optimizer = torch.optim.SGD(twin.parameters(), 0.1, momentum=0.9)
    assert rig.losses(out) == pytest.approx(
        oracle.train(twin, optimizer, *samples, 15, [0.1] * 6, 0.5), abs=1e-5
    )
    assert (
        oracle.largest_difference(twin, oracle.load(oracle.mlp(301, 2), out / "model.safetensors"))
        < 1e-5
    )


def test_checkpoints_do_not_depend_on_the_split(small_data, tmp_path):
    def train(name, steps, ranks=None, parts=None, **more):
        values = MLP | {"global_batch": 15, "data": small_data, "out": tmp_path / name}
        rig.train(steps=steps, ranks=ranks, model_parallel=parts, **values | more)
        return tmp_path / name

    whole = train("whole", 9)
    train("mixed", 3, 3, 3)
    train("mixed", 6, set=None)
    mixed = train("mixed", 9, 2, 2)
    assert rig.losses(mixed) == pytest.approx(rig.losses(whole), abs=1e-4)
    first, second = (load_file(run / "checkpoints/step-9.safetensors") for run in (whole, mixed))
    assert {name: t.shape for name, t in first.items()} == {
        name: t.shape for name, t in second.items()
    }

    train("resumed", 4, 3, 3)
    jobs.assert_same_run(train("resumed", 9, 3, 3), train("unbroken", 9, 3, 3))

    weights = {"weights": whole / "model.safetensors", "data": small_data}
    score = rig.halay("eval", json=True, ranks=4, model_parallel=2, **weights).json()
    expected = rig.metrics(whole, "eval")[-1]
    assert (score["correct"], score["loss"]) == (
        expected["correct"],
        pytest.approx(expected["loss"]),
    )
    split = rig.predictions(out=tmp_path / "a.csv", ranks=4, model_parallel=2, **weights)
    alone = rig.predictions(out=tmp_path / "b.csv", **weights)
    assert [row["prediction"] for row in split] == [row["prediction"] for row in alone]


@pytest.mark.parametrize("gpus", ["0,1,2,3", "0"])
def test_it_is_the_same_on_pretend_gpus(gpus, tiny_data, tmp_path):
    values = MLP | SETTINGS | {"data": tiny_data, "steps": 4}
    rig.train(out=tmp_path / "cpu", **values)
    env = rig.stand_ins(gpus=gpus)
    rig.train(out=tmp_path / "gpu", ranks=4, model_parallel=2, device="cuda", env=env, **values)
    assert rig.losses(tmp_path / "gpu") == pytest.approx(rig.losses(tmp_path / "cpu"), abs=1e-4)


@pytest.mark.slow
def test_a_model_over_a_memory_cap_trains_and_resumes_in_parts(tiny_data, out):
    def train(steps, ranks=None, status=0):
        values = MLP | {"set": "width=4096,depth=4", "data": tiny_data, "out": out, "steps": steps}
        line = rig.flags(batch=2, no_eval=True, model_parallel=ranks, **values)
        capped = ["sh", "-c", 'ulimit -d 500000; exec "$@"', "sh", rig.HALAY, "train", *line]
        return rig.run(capped, ranks, status=status)

    assert re.match("out of memory: .* with --model-parallel", train(1, status=1).errors[0])
    train(1, 4)
    assert (out / "checkpoints/step-1.safetensors").stat().st_size > 500000 * 1024
    assert "resuming after step 1" in train(2, 4).log


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model_parallel": 3}, "--model-parallel 3 needs a multiple of 3 ranks, not 2"),
        ({"model_parallel": 2, "set": "width=8"}, "but mlp has none"),
        ({"model_parallel": 2, "sync_every": 2}, "cannot be combined"),
        ({"set": "height=1"}, "has no height among its [values]"),
        ({"set": "width=wide"}, "its value width is a number, so it cannot be 'wide'"),
        ({"set": "width=0"}, "line 18: layer fc1: needs outputs"),
    ],
)
def test_refusals(values, message, tiny_data, out):
    line = ["train", *rig.flags(data=tiny_data, out=out, **MLP | values)]
    assert message in rig.refusal(line, line)
    assert not out.exists()
