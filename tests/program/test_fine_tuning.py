"""Frozen tensors, class weights, label smoothing and crops, against PyTorch and torchvision."""

import copy
import fnmatch
import functools
import json

import numpy as np
import pytest
from PIL import Image

import deployed
import oracle
import rig
from model_files import SGD, Twin, layer, take_steps, write
from oracle import torch

transforms = pytest.importorskip("torchvision.transforms")
stats = pytest.importorskip("scipy.stats")
class_weight = pytest.importorskip("sklearn.utils.class_weight")

nn, functional = torch.nn, torch.nn.functional
RANDOM = np.random.default_rng(0)
X = RANDOM.random((16, 6, 6, 2), np.float32)
Y = np.array([0, 0, 1, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0])
LAYERS = [
    layer("convolution", "conv1", channels=4, bias=False),
    layer("batch-norm", "bn1"),
    layer("tanh"),
    layer("convolution", "conv2", channels=16, padding=1, bias=False),
    layer("batch-norm", "bn2"),
    layer("flatten"),
    layer("dense", "fc1", outputs=300),
    layer("tanh"),
    layer("dense", "fc2", outputs="classes"),
]


@pytest.fixture
def start(tmp_path):
    """Returns the flags of a small network with weights as if trained, and its twin."""
    torch.manual_seed(0)
    twin = Twin(
        lambda m, x: m.fc2(m.fc1(m.bn2(m.conv2(m.bn1(m.conv1(x)).tanh())).flatten(1)).tanh()),
        conv1=nn.Conv2d(2, 4, 3, bias=False),
        bn1=nn.BatchNorm2d(4),
        conv2=nn.Conv2d(4, 16, 3, padding=1, bias=False),
        bn2=nn.BatchNorm2d(16),
        fc1=nn.Linear(256, 300),
        fc2=nn.Linear(300, 3),
    )
    for norm in (twin.bn1, twin.bn2):
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            nn.init.uniform_(tensor, 0.2, 0.8)
        norm.num_batches_tracked.fill_(50)
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    init = oracle.save(twin, tmp_path / "init.safetensors")
    files = {
        "model": write(tmp_path / "m.toml", *LAYERS),
        "data": tmp_path / "data.npz",
        "init": init,
    }
    return files | SGD | {"global_batch": 7, "steps": 4}, oracle.load(twin, init)


def assert_follows(twin, out, loss=functional.cross_entropy, **options):
    before = oracle.state(twin)
    inputs = torch.tensor(X).double().permute(0, 3, 1, 2).contiguous()
    losses = take_steps(twin, loss, inputs, torch.tensor(Y), 7, 4, **options)
    assert rig.losses(out) == pytest.approx(losses, rel=1e-4)
    found = oracle.state(oracle.load(copy.deepcopy(twin), out / "model.safetensors"))
    # A tensor that must not change has an infinite error if it does.
    assert oracle.beyond(2e-4, oracle.update_errors(before, found, oracle.state(twin))) == {}


@pytest.mark.parametrize(
    ("patterns", "frozen", "fixed", "values"),
    [
        ("conv1.*,bn1.*", "conv1.* bn1.*", "bn1", {}),
        ("*,!fc2.*", "conv* bn* fc1.*", "bn1 bn2", {"accumulate": 2}),
        ("*,!conv1.*", "conv2.* bn* fc*", "bn1 bn2", {"shard": "parameters"}),
        ("*.weight", "*.weight", "", {"shard": "optimizer", "recompute": True}),
        ("*.running_*", "", "bn1 bn2", {"slices": 3}),
        ("bn2.*,fc1.weight", "bn2.* fc1.weight", "bn2", {"model_parallel": 3}),
        ("bn*,conv2.*", "bn* conv2.*", "bn1 bn2", {"sync_every": 1}),
        ("bn1.running_*,bn2.*,fc1.*", "bn2.* fc1.*", "bn1 bn2", {"device": "cuda"}),
    ],
)
def test_frozen_tensors_stay_and_the_rest_follows_pytorch(
    patterns, frozen, fixed, values, start, out
):
    flags, twin = start
    flags |= values | {
        "env": rig.stand_ins() if "device" in values else None,
        "weight_decay": 0.05,
        "ranks": 3,
    }
    rig.train(out=out, freeze=patterns, **flags | {"steps": 2})
    rig.train(out=out, **flags)
    for name, parameter in twin.named_parameters():
        parameter.requires_grad_(not any(fnmatch.fnmatch(name, each) for each in frozen.split()))
    for name in fixed.split():
        twin.get_submodule(name).eval()
    assert_follows(twin, out, weight_decay=0.05)

    saved = oracle.safetensors_numpy.load_file(str(out / "checkpoints/step-4.safetensors"))
    with_state = {name.split("momentum_buffer.")[1] for name in saved if "momentum_buffer." in name}
    assert with_state == {name for name, each in twin.named_parameters() if each.requires_grad}


def test_freezing_changes_no_first_weight_and_spares_the_exchange(start, tmp_path):
    flags = start[0] | {"init": None, "lr": 1e-30, "steps": 1, "ranks": 2}
    sizes = []
    for name, patterns in [("all", None), ("head", "*,!fc2.*")]:
        rig.train(out=tmp_path / name, freeze=patterns, timeline=tmp_path / f"{name}.json", **flags)
        events = json.loads((tmp_path / f"{name}.json").read_text())["traceEvents"]
        sizes.append(
            max(
                event.get("args", {}).get("bytes", 0)
                for event in events
                if event["name"].startswith("allreduce")
            )
        )
    assert rig.losses(tmp_path / "all") != rig.losses(tmp_path / "head"), (
        "batch norm takes other statistics"
    )
    weights = [
        oracle.safetensors_numpy.load_file(str(tmp_path / name / "model.safetensors"))
        for name in ("all", "head")
    ]
    assert all(
        (weights[0][name] == weights[1][name]).all()
        for name in ("conv1.weight", "fc1.weight", "fc2.weight")
    )
    assert sizes[1] < 4 * 2000 < 4 * 256 * 300 < sizes[0]


@pytest.mark.parametrize(
    ("weights", "smoothing", "device"),
    [
        ("balanced", None, "cpu"),
        (None, 0.2, "cpu"),
        ("0.5,3,7", 0.2, "cpu"),
        ("0.5,3,7", 0.2, "cuda"),
        ("1,0,2", None, "cpu"),
    ],
)
def test_class_weights_and_smoothing_follow_pytorch(weights, smoothing, device, start, out):
    flags, twin = start
    env = rig.stand_ins() if device == "cuda" else None
    rig.train(
        out=out,
        class_weights=weights,
        label_smoothing=smoothing,
        device=device,
        ranks=3,
        env=env,
        **flags,
    )
    if weights == "balanced":
        factors = class_weight.compute_class_weight("balanced", classes=np.arange(3), y=Y)
    else:
        factors = np.array((weights or "1,1,1").split(","), float)
    assert_follows(
        twin,
        out,
        functools.partial(
            functional.cross_entropy, weight=torch.tensor(factors), label_smoothing=smoothing or 0
        ),
    )


def test_an_evaluation_has_the_plain_loss(start, out):
    flags = start[0] | {"test_data": start[0]["data"], "json": True}
    found = rig.train(out=out, class_weights="1,5,9", label_smoothing=0.3, **flags).json()
    assert (
        found["loss"]
        == rig.halay("eval", weights=out, data=flags["data"], json=True).json()["loss"]
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"freeze": "conv1"}, "--freeze: 'conv1' matches no tensor of m, which has conv1.weight, "),
        ({"freeze": "*"}, "leaves nothing to train"),
        ({"class_weights": "1,2"}, "--class-weights has 2 weights, but the data has 3 classes"),
        ({"class_weights": "1,-2,x"}, "not '-2'"),
        (
            {"class_weights": "1,0,1", "label_smoothing": 0.1},
            "a class weight of 0 cannot be combined",
        ),
    ],
)
def test_refusals(values, cause, start, out):
    assert cause in rig.train(out=out, status=2, **start[0], **values).errors[0]


def write_photos(folder, photos):
    for index, pixels in enumerate(photos):
        (folder / str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / str(index % 2) / f"{index:03}.png")
    return folder


def test_the_evaluation_crop_is_torchvisions(out, tmp_path):
    rng = np.random.default_rng(1)
    sizes = [(57, 90), (90, 57), (33, 33), (10, 15), (64, 71), (200, 37)]
    data = write_photos(
        tmp_path / "data", [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    )
    # The model's outputs are the pixels themselves, in PyTorch's order.
    count = 3 * 14 * 14
    model = write(tmp_path / "m.toml", layer("flatten"), layer("dense", "copy", outputs=count))
    init = tmp_path / "init.safetensors"
    oracle.safetensors_numpy.save_file(
        {"copy.weight": np.eye(count, dtype="f4"), "copy.bias": np.zeros(count, "f4")}, str(init)
    )
    rig.train(
        model=model,
        data=data,
        out=out,
        init=init,
        image_size=14,
        augment="resized-crop",
        lr=1e-30,
        steps=1,
    )
    found = deployed.predicted(out, data, tmp_path / "pixels.npy", logits=True) * 255
    crop = transforms.Compose(
        [transforms.Resize(16), transforms.CenterCrop(14), transforms.PILToTensor()]
    )
    expected = np.stack([crop(Image.open(path)).flatten() for path in sorted(data.glob("*/*"))])
    assert (found.round() == expected).all()


@pytest.mark.parametrize("size", [(200, 256), (30, 256)])
def test_random_crops_are_distributed_as_torchvisions(size, tmp_path):
    """A pixel's colour is its place, so the corners of a crop show where it was cut."""
    places = np.stack([*np.indices(size), np.zeros(size)], 2).astype(np.uint8)
    data = write_photos(tmp_path / "data", [places] * 2)
    rig.run([rig.BUILD / "tests/draw_crops", data, 3000, tmp_path / "crops"])
    found = np.fromfile(tmp_path / "crops", np.float32).reshape(-1, 16, 16, 3).astype(float) * 255
    torch.manual_seed(0)
    crop = transforms.RandomResizedCrop(16)
    expected = np.stack([np.array(crop(Image.fromarray(places))) for _ in found]).astype(float)

    def measures(crops):
        corner, extent = (
            crops[:, 0, 0, :2].round(),
            (crops[:, -1, -1, :2] - crops[:, 0, 0, :2]).round(),
        )
        return [*corner.T, *extent.T, extent.prod(1), extent[:, 0] / extent[:, 1]]

    for own, theirs in zip(measures(found), measures(expected), strict=True):
        assert stats.ks_2samp(own, theirs).statistic < 0.045


def test_random_crops_do_not_depend_on_the_rank_count_or_a_resume(tmp_path):
    rng = np.random.default_rng(1)
    data = write_photos(
        tmp_path / "data", [rng.integers(0, 256, (20, 30, 3), np.uint8) for _ in range(12)]
    )
    values = {"data": data, "image_size": 8, "global_batch": 5, "slices": 3, "warmup_steps": 0}
    rig.train(out=tmp_path / "plain", steps=4, **values)
    values["augment"] = "resized-crop,flip"
    rig.train(out=tmp_path / "one", steps=4, **values)
    for steps, ranks in [(1, 2), (4, 3)]:
        rig.train(out=tmp_path / "three", steps=steps, ranks=ranks, **values)
    assert (
        rig.losses(tmp_path / "three")
        == rig.losses(tmp_path / "one")
        != rig.losses(tmp_path / "plain")
    )


@pytest.mark.parametrize("command", ["eval", "predict"])
def test_a_crop_fraction_is_refused_for_arrays(command, tiny_data, out, tmp_path):
    rig.train(data=tiny_data, out=out, steps=1)
    values = {"out": tmp_path / "classes.csv"} if command == "predict" else {}
    outcome = rig.halay(command, weights=out, data=tiny_data, crop_fraction=0.5, status=2, **values)
    assert outcome.errors[0].endswith("holds no image files, which --crop-fraction is for")
