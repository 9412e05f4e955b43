"""Each tensor's change and each saved moment, compared with PyTorch's in float64.

Every error is relative to the norm of what PyTorch gives, so that a tensor that moves little is
checked as closely as one that moves much.
"""

import functools
from collections import OrderedDict

import pytest

import kinks
import oracle
import rig
import test_words
import twins
from oracle import torch
from pictures import pictures, write_npz

nn = torch.nn
load_file = oracle.safetensors_numpy.load_file

# float32 leaves errors of up to about 1e-5, and a rate that is 2% off gives 0.02.
TOLERANCE = 2e-4
REPEATABLE = {"no_shuffle": True, "no_dropout": True, "no_eval": True}
REPEATABLE |= {"warmup_steps": 0, "lr_schedule": "constant"}


def stack(**layers):
    return nn.Sequential(OrderedDict(layers))


def mlp():
    first = {"flatten": nn.Flatten(), "fc1": nn.Linear(3 * 8 * 8, 128), "relu1": nn.ReLU()}
    return stack(**first, fc2=nn.Linear(128, 128), relu2=nn.ReLU(), fc3=nn.Linear(128, 10))


def resnet50():
    return pytest.importorskip("torchvision").models.resnet50(num_classes=10)


# Each model has its twin, the side of its images and the weight decay of its recipe.
IMAGE_MODELS = {
    "mlp": (mlp, 8, 0),
    "mnist-cnn": (lambda: twins.mnist_cnn(channels=3), 28, 0),
    "cifar-cnn": (twins.cifar_cnn, 32, 0),
    "cifar-vgg": (twins.cifar_vgg, 32, 0),
    "resnet20": (twins.resnet20, 32, 5e-4),
    "resnet18": (lambda: twins.resnet18(10), 64, 1e-4),
    "resnet50": (resnet50, 64, 1e-4),
}
SLOW = ["cifar-vgg", "resnet18", "resnet50"]
# The batch divides unevenly among three ranks.
BATCH = 4
# At this rate every tensor moves far more than float32 rounds its values.
RATE = 10


def assert_one_step(twin, inputs, targets, decay, folder, **values):
    """Takes one SGD step in the twin, and in halay on one rank and on three."""
    init = oracle.save(twin, folder / "init.safetensors")
    before = oracle.state(oracle.load(twin, init))
    optimizer = torch.optim.SGD(twin.parameters(), RATE, weight_decay=decay)
    oracle.train(twin, optimizer, inputs, targets, BATCH, [RATE], values.get("clip_norm"))
    expected = oracle.state(twin)

    values |= REPEATABLE | {"optimizer": "sgd", "lr": RATE, "global_batch": BATCH, "steps": 1}
    for ranks in [None, 3]:
        out = folder / f"ranks-{ranks or 1}"
        rig.train(init=init, out=out, ranks=ranks, **values)
        errors = oracle.update_errors(before, load_file(out / "model.safetensors"), expected)
        assert oracle.beyond(TOLERANCE, errors) == {}


def assert_one_step_on_images(model, folder, **values):
    build, side, decay = IMAGE_MODELS[model]
    images, labels = pictures(BATCH + 2, side)
    data = write_npz(folder / "data.npz", images, labels, test=2)
    inputs, targets = oracle.images(images[:BATCH]), oracle.labels(labels[:BATCH])
    torch.manual_seed(1)
    twin = oracle.without_dropout(build())
    for name, module in twin.named_modules():
        # With PyTorch's default filters, a deep layer's output is little more than its bias.
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
        # Trained weights have such small scales too. A scale of 1 magnifies float32's rounding.
        if name.endswith("bn3"):
            nn.init.constant_(module.weight, 0.05)
    kinks.avoid(twin, inputs.float())
    values |= {"model": model, "data": data, "classes": 10}
    values |= {"no_augment": True, "no_normalize": True}
    assert_one_step(twin, inputs, targets, decay, folder, **values)


def test_every_built_in_model_is_compared():
    built_in = rig.halay("--complete", "train", "--model", "").out.split()
    # test_transformers.py and test_pretrained.py compare these with `transformers`.
    transformers = ["gpt-mini", "gpt2", "smollm2-135m", "vit-base"]
    assert sorted(built_in) == sorted([*IMAGE_MODELS, "word-lstm", *transformers])


@pytest.mark.parametrize(
    "model",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in IMAGE_MODELS],
)
def test_one_sgd_step(model, tmp_path):
    assert_one_step_on_images(model, tmp_path)


def test_one_sgd_step_with_clipping_and_accumulation(tmp_path):
    assert_one_step_on_images("mnist-cnn", tmp_path, clip_norm=0.5, accumulate=2)


def test_one_sgd_step_of_the_word_model(tmp_path):
    (tmp_path / "story.txt").write_text(test_words.TEXT)
    torch.manual_seed(1)
    twin = twins.WordLstm(len(test_words.VOCABULARY))
    for name, parameter in twin.named_parameters():
        if "bias_hh" in name:  # halay adds this bias to the other one, and saves zeros for it.
            nn.init.zeros_(parameter)
    values = test_words.VALUES | {"data": tmp_path / "story.txt"}
    assert_one_step(twin, *test_words.samples(), 0, tmp_path, **values)


# The optimizers are compared over several steps on a network without ReLU or max pooling, whose
# gradient has no jumps. Its convolution is there because halay keeps filters, and their moments,
# in another order than the one that it saves.
SMOOTH_MODEL = """layer = [
  {type = "convolution", name = "conv", channels = 5},
  {type = "average-pool", size = 2},
  {type = "flatten"},
  {type = "dense", name = "head", outputs = "classes"}]
"""
SGD, Adam, AdamW = torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW
RMSprop = functools.partial(torch.optim.RMSprop, alpha=0.9)
# Each case has PyTorch's optimizer and halay's flags.
OPTIMIZERS = {
    "sgd": (SGD, {"lr": 0.1}),
    "sgd with everything": (
        SGD,
        {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1, "clip_norm": 0.1, "accumulate": 2},
    ),
    "rmsprop": (RMSprop, {"lr": 0.003}),
    "rmsprop with momentum": (RMSprop, {"lr": 0.003, "momentum": 0.5, "weight_decay": 0.01}),
    "adam": (Adam, {"lr": 0.01, "weight_decay": 0.01}),
    "adamw": (AdamW, {"lr": 0.01}),
    "adamw with decay": (AdamW, {"lr": 0.01, "weight_decay": 2}),
}
STEPS = 6


class SmoothRun:
    """Trains the smooth network in halay on three ranks, for comparisons with its twin."""

    def __init__(self, case, folder):
        self.optimizer, self.flags = OPTIMIZERS[case]
        # The fourth step has two samples, which leaves a rank without any.
        images, labels = pictures(64, side=8)
        self.samples = oracle.images(images[:62]), oracle.labels(labels[:62])
        torch.manual_seed(1)
        self.init = oracle.save(self.twin(), folder / "init.safetensors")
        (folder / "smooth.toml").write_text(SMOOTH_MODEL)
        values = {"model": folder / "smooth.toml", "init": self.init, "out": folder / "run"}
        values |= {"data": write_npz(folder / "data.npz", images, labels, test=2)}
        values |= {"optimizer": case.split()[0], "global_batch": 20, "steps": STEPS}
        rig.train(ranks=3, **values, **self.flags, **REPEATABLE)
        self.losses = rig.losses(folder / "run")
        self.saved = load_file(folder / f"run/checkpoints/step-{STEPS}.safetensors")

    @staticmethod
    def twin():
        features = {"conv": nn.Conv2d(3, 5, 3), "pool": nn.AvgPool2d(2), "flatten": nn.Flatten()}
        return stack(**features, head=nn.Linear(45, 10))

    def compare(self, saved, **changed_options):
        """Returns the twin's losses, and the error of each tensor in the checkpoint `saved`."""
        twin = oracle.load(self.twin(), self.init)
        before = oracle.state(twin)
        options = {key: self.flags[key] for key in self.flags.keys() - {"clip_norm", "accumulate"}}
        options |= changed_options
        optimizer = self.optimizer(twin.parameters(), **options)
        rates = [options["lr"]] * STEPS
        losses = oracle.train(
            twin, optimizer, *self.samples, 20, rates, self.flags.get("clip_norm")
        )

        errors = oracle.update_errors(before, saved, oracle.state(twin))
        for name, parameter in twin.named_parameters():
            for moment, expected in optimizer.state[parameter].items():
                if moment != "step" and expected is not None:
                    key = f"optimizer/{moment}.{name}"
                    errors[key] = oracle.relative_error(saved[key], expected.numpy())
        assert errors.keys() == saved.keys()
        return losses, errors


@pytest.mark.parametrize("case", OPTIMIZERS)
def test_optimizers_reach_pytorchs_weights_and_moments(case, tmp_path):
    run = SmoothRun(case, tmp_path)
    losses, errors = run.compare(run.saved)
    assert run.losses == pytest.approx(losses, abs=1e-5)
    assert oracle.beyond(TOLERANCE, errors) == {}


def test_the_comparison_finds_planted_faults(tmp_path):
    run = SmoothRun("adam", tmp_path)

    def found(saved, **changed_options):
        return oracle.beyond(TOLERANCE, run.compare(saved, **changed_options)[1]).keys()

    first = load_file(run.init)
    assert found(run.saved | {"conv.bias": first["conv.bias"]}) == {"conv.bias"}
    assert found(run.saved, lr=1.02 * run.flags["lr"]) >= first.keys()
    for moment, betas in {"exp_avg": (0.89, 0.999), "exp_avg_sq": (0.9, 0.9989)}.items():
        assert found(run.saved, betas=betas) >= {f"optimizer/{moment}.{name}" for name in first}
