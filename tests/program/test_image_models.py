"""The losses and scores of the image models, compared with those of their PyTorch twins.

test_updates.py compares how each of their tensors changes in a step.
"""

import copy

import numpy as np
import pytest

import manual
import oracle
import rig
import twins
from oracle import torch
from pictures import pictures, write_npz

torchvision = pytest.importorskip("torchvision")

REPEATABLE = {"no_shuffle": True, "no_dropout": True, "no_augment": True, "no_normalize": True}
BATCH = 10


def sgd(decay):
    return lambda parameters: torch.optim.SGD(parameters, 0, momentum=0.9, weight_decay=decay)


def resnet50():
    twin = torchvision.models.resnet50(num_classes=10)
    for name, module in twin.named_modules():
        # Trained weights have such small scales too. A scale of 1 magnifies float32's rounding.
        if name.endswith("bn3"):
            torch.nn.init.constant_(module.weight, 0.05)
    return twin


# Each entry has the twin, the image size, the optimizer, and the recipe's rate at a given step.
MODELS = {
    "cifar-cnn": (twins.cifar_cnn, 32, sgd(0), lambda step: 0.01 * BATCH / 64),
    "cifar-vgg": (twins.cifar_vgg, 32, torch.optim.Adam, lambda step: 0.001),
    "resnet20": (twins.resnet20, 32, sgd(5e-4), lambda step: 0.1 * BATCH / 128 * step / 200),
    "resnet18": (lambda: twins.resnet18(10), 64, sgd(1e-4), lambda step: BATCH / 2560 * step / 200),
    "resnet50": (resnet50, 64, sgd(1e-4), lambda step: BATCH / 2560 * step / 200),
}
SLOW = ["cifar-vgg", "resnet18", "resnet50"]
CASES = [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in MODELS]


@pytest.mark.parametrize("model", CASES)
def test_the_recipe_follows_the_twin_on_one_rank_and_three(model, tmp_path):
    build, side, make_optimizer, rate = MODELS[model]
    images, labels = pictures(51, side)
    data = write_npz(tmp_path / "data.npz", images, labels, test=11)
    torch.manual_seed(1)
    init = oracle.save(build(), tmp_path / "init.safetensors")
    twin = oracle.without_dropout(oracle.load(build(), init))
    inputs, targets = oracle.images(images), oracle.labels(labels)
    rates = [rate(step) for step in range(1, 5)]
    optimizer = make_optimizer(twin.parameters())
    losses = oracle.train(twin, optimizer, inputs[:40], targets[:40], BATCH, rates)

    for ranks in [1, 3]:
        out = tmp_path / str(ranks)
        values = REPEATABLE | {"steps": 4, "global_batch": BATCH}
        values |= {"warmup_steps": 200} if model.startswith("resnet") else {}
        rig.train(model=model, data=data, out=out, init=init, ranks=ranks, **values)
        assert rig.losses(out) == pytest.approx(losses, abs=1e-3 if model == "cifar-vgg" else 1e-4)
        trained = oracle.load(build(), out / "model.safetensors")
        if model != "cifar-vgg":  # Adam magnifies the rounding of gradients near zero.
            assert oracle.largest_difference(trained, twin) < 1e-4
        score = rig.metrics(out, "eval")[-1]
        expected = oracle.score(trained, inputs[40:], targets[40:])
        assert (score["loss"], score["correct"]) == pytest.approx(expected, abs=1e-4)


def start_resnet20(tmp_path, count):
    images, labels = pictures(count + 2, side=16)
    torch.manual_seed(2)
    init = oracle.save(twins.resnet20(), tmp_path / "init.safetensors")
    values = REPEATABLE | {"model": "resnet20", "init": init, "warmup_steps": 0}
    values |= {"data": write_npz(tmp_path / "data.npz", images, labels, 2), "out": tmp_path / "run"}
    twin = oracle.load(twins.resnet20(), init)
    return values, twin, oracle.images(images[:count]), oracle.labels(labels[:count])


def test_synchronised_batch_norm_copes_with_an_empty_rank(tmp_path):
    values, twin, inputs, targets = start_resnet20(tmp_path, 9)
    values |= {"lr": 0.01, "lr_schedule": "constant", "global_batch": 7, "steps": 3}
    rig.train(ranks=3, **values)
    losses = oracle.train(twin, sgd(5e-4)(twin.parameters()), inputs, targets, 7, [0.01] * 3)
    assert rig.losses(values["out"]) == pytest.approx(losses, abs=1e-4)


@pytest.mark.parametrize("split", [{"ranks": 3, "no_sync_batch_norm": True}, {"accumulate": 3}])
def test_batch_norm_by_share_saves_the_weighted_mean_of_the_statistics(split, tmp_path):
    values, twin, inputs, targets = start_resnet20(tmp_path, 10)
    rig.train(global_batch=10, steps=1, **split, **values)

    loss = variance = 0
    for part, answers in zip(inputs.split([4, 3, 3]), targets.split([4, 3, 3]), strict=True):
        replica = copy.deepcopy(twin)
        loss += oracle.loss_of(replica(part), answers).item() * len(part) / 10
        variance += replica.layer2[0].bn2.running_var * len(part) / 10
    assert rig.losses(values["out"]) == pytest.approx([loss], abs=1e-5)
    saved = oracle.load(twins.resnet20(), values["out"] / "model.safetensors").layer2[0].bn2
    assert saved.running_var.tolist() == pytest.approx(variance.tolist(), abs=1e-5)
    assert saved.num_batches_tracked == 1


@pytest.mark.parametrize("model", CASES)
def test_shape_and_classes_come_from_the_data(model, small_data, out):
    log = rig.train(model=model, data=small_data, out=out, batch=4, steps=1, no_eval=True).log
    assert " 28x28x1\n" in log
    weights = oracle.safetensors_numpy.load_file(out / "model.safetensors")
    assert weights["conv1.weight"].shape[1] == 1


def test_augmentation_does_not_depend_on_the_rank_count(tmp_path):
    data = write_npz(tmp_path / "data.npz", *pictures(32, side=16), test=2)
    values = {
        "model": "resnet20",
        "data": data,
        "global_batch": 10,
        "steps": 4,
        "warmup_steps": 200,
    }
    flips = {"augment": "crop,flip"}
    runs = {"one": flips, "three": flips | {"ranks": 3}, "still": {"no_augment": True}}
    for name, own in runs.items():
        rig.train(out=tmp_path / name, **own, **values)
    one, three, still = (rig.losses(tmp_path / name) for name in runs)
    assert three == pytest.approx(one, abs=1e-4)
    assert still != pytest.approx(one, abs=1e-3)

    # Evaluation normalises images as training did, and does not augment them.
    weights = tmp_path / "one/model.safetensors"
    images, labels = pictures(32, side=16)
    normalize = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    twin = oracle.load(twins.resnet20(), weights)
    loss, _ = oracle.score(twin, normalize(oracle.images(images[30:])), oracle.labels(labels[30:]))
    score = rig.halay("eval", weights=weights, data=data, json=True).json()
    assert score["loss"] == pytest.approx(loss, abs=1e-4)


@pytest.fixture(scope="module")
def imagenet_weights():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"timm/resnet18.a1_in1k cannot be downloaded: {error}")


@pytest.mark.slow
@pytest.mark.parametrize("grey", [False, True])
def test_imagenet_weights_give_pytorchs_logits(grey, imagenet_weights, tmp_path):
    images, _ = pictures(3, side=224)
    np.save(tmp_path / "x.npy", images[..., 0] if grey else images)
    values = {"model": "resnet18", "logits": True, "ranks": 2}
    rows = rig.predictions(imagenet_weights, tmp_path / "x.npy", tmp_path / "out.csv", **values)

    twin = oracle.load(torchvision.models.resnet18(), imagenet_weights).eval()
    scales = ([0.449], [0.226]) if grey else ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    inputs = oracle.images(images[..., [0, 0, 0]] if grey else images)
    expected = twin(torchvision.transforms.Normalize(*scales)(inputs)).detach().numpy()
    logits = [[float(row[f"logit_{index}"]) for index in range(1000)] for row in rows]
    assert np.abs(logits - expected).max() < 1e-4


@pytest.mark.slow
def test_fine_tuning_replaces_the_head_and_keeps_the_rest(imagenet_weights, tmp_path, out):
    images, labels = pictures(22, side=64)
    data = write_npz(tmp_path / "data.npz", images, labels % 2 + 1, test=2)
    values = {"model": "resnet18", "data": data, "out": out, "batch": 5, "init": imagenet_weights}
    log = rig.train(steps=2, ranks=2, warmup_steps=200, **values).log
    assert "the weights have 1000 outputs and the data needs 3: the head, fc, is replaced" in log
    tuned = oracle.load(twins.resnet18(3), out / "model.safetensors")
    original = oracle.load(twins.resnet18(), imagenet_weights)
    assert 0 < (tuned.conv1.weight - original.conv1.weight).abs().max() < 1e-2
    assert "resuming after step 2" in rig.train(steps=3, **values).log


@pytest.mark.slow
@pytest.mark.usefixtures("imagenet_weights")
def test_the_manuals_fine_tuning(tmp_path):
    images, labels = pictures(8)
    write_npz(tmp_path / "pets.npz", images, labels % 2, test=2)
    changes = {"--data pets": "--data pets.npz", "mpirun": " ".join(rig.MPIRUN)}
    script = manual.code("models.md", "hf download", changes)
    log = manual.shell(script, tmp_path, {"PATH": rig.path_with_halay()}).log
    assert "the head, fc, is replaced" in log
    assert len(rig.metrics(tmp_path / "runs/pets", "eval")) == 5
