"""The losses and scores of mnist-cnn, compared with those of its PyTorch twin."""

import math

import pytest

import oracle
import rig
import twins
from idx_files import TEST_IMAGES, TEST_LABELS, TRAIN_IMAGES, TRAIN_LABELS, fashion
from oracle import torch

STEPS = 6
REPEATABLE = {"no_shuffle": True, "no_dropout": True, "steps": STEPS}


@pytest.fixture(scope="module")
def init(tmp_path_factory):
    torch.manual_seed(1)
    return oracle.save(twins.mnist_cnn(), tmp_path_factory.mktemp("init") / "init.safetensors")


def train_twin(init, make_optimizer, batch, rates):
    twin = oracle.without_dropout(oracle.load(twins.mnist_cnn(), init))
    inputs = oracle.images(fashion(TRAIN_IMAGES)[:62])
    targets = oracle.labels(fashion(TRAIN_LABELS)[:62])
    optimizer = make_optimizer(twin.parameters())
    return oracle.train(twin, optimizer, inputs, targets, batch, rates)


def score_twin(weights):
    inputs = oracle.images(fashion(TEST_IMAGES)[:101])
    targets = oracle.labels(fashion(TEST_LABELS)[:101])
    return oracle.score(oracle.load(twins.mnist_cnn(), weights), inputs, targets)


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_the_recipe_follows_the_twin(ranks, init, small_data, out):
    # A batch of 15 splits unevenly on 2 and 4 ranks. Step 5 has only 2 samples, which leaves some
    # ranks without any.
    rig.train(data=small_data, out=out, init=init, global_batch=15, ranks=ranks, **REPEATABLE)

    rates = [0.001 * 15 / 100 * min(step / (STEPS // 2), 1) for step in range(1, STEPS + 1)]
    losses = train_twin(init, lambda p: torch.optim.RMSprop(p, alpha=0.9), 15, rates)
    assert rig.losses(out) == pytest.approx(losses, abs=1e-4)
    assert [record["lr"] for record in rig.metrics(out)] == pytest.approx(rates)


def test_the_cosine_schedule_is_applied(init, small_data, out):
    values = {"optimizer": "sgd", "lr": 0.1, "warmup_steps": 0, "lr_schedule": "cosine"}
    rig.train(data=small_data, out=out, init=init, batch=8, **values, **REPEATABLE)

    rates = [0.05 * (1 + math.cos(math.pi * step / STEPS)) for step in range(STEPS)]
    losses = train_twin(init, lambda p: torch.optim.SGD(p, 0), 8, rates)
    assert rig.losses(out) == pytest.approx(losses, abs=1e-4)


def test_101_samples_score_as_in_pytorch_on_any_rank_count(small_data, out):
    rig.train(data=small_data, out=out, batch=16, epochs=4, lr=0.002)
    weights = out / "model.safetensors"
    loss, correct = score_twin(weights)
    assert correct > 30

    scores = rig.metrics(out, "eval")[-1:] + [
        rig.halay("eval", weights=weights, data=small_data, json=True, ranks=ranks).json()
        for ranks in [None, 2, 3, 5]
    ]
    for score in scores:
        assert (score["correct"], score["samples"]) == (correct, 101)
        assert score["accuracy"] == correct / 101
        assert score["loss"] == pytest.approx(loss, abs=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_weights_from_pytorch_are_scored(dtype, init, small_data, tmp_path):
    twin = oracle.load(twins.mnist_cnn(), init)
    weights = oracle.save(twin, tmp_path / "foreign.safetensors", getattr(torch, dtype))
    score = rig.halay("eval", weights=weights, model="mnist-cnn", data=small_data, json=True).json()
    assert (score["loss"], score["correct"]) == pytest.approx(score_twin(weights), abs=1e-5)
