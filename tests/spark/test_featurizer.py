"""ImageFeaturizer, with torchvision as the oracle."""

import os

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from PIL import Image

import manual
from frames import accuracy_of_example, column
from halay.spark import ImageFeaturizer
from pictures import pictures

IMAGES = pictures(6, side=64)[0]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    torch.manual_seed(0)
    module, path = (
        torchvision.models.resnet18(),
        tmp_path_factory.mktemp("resnet") / "w.safetensors",
    )
    module(torch.randn(8, 3, 64, 64))  # This moves the running statistics.
    safetensors.torch.save_file(module.state_dict(), path)
    module.fc = torch.nn.Identity()
    return module.eval(), path


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(folder / f"{number}.png")
    (folder / "3x.png").write_bytes((folder / "3.png").read_bytes()[:20])
    return str(folder)


@pytest.mark.parametrize(
    ("source", "name", "order"),
    [("image", "image", "image.origin"), ("binaryFile", "content", "path")],
)
def test_features_are_torchvisions(source, name, order, spark, network, photos):
    module, path = network
    frame = spark.read.format(source).load(photos).orderBy(order)
    stage = ImageFeaturizer(model="resnet18", weights=path, input_shape=[64, 64, 3], inputCol=name)
    with pytest.raises(Exception, match=f"column '{name}'"):
        stage.transform(frame).collect()
    normalize = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    expected = module(normalize(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255)).detach().numpy()
    found = column(stage.setHandleInvalid("skip").transform(frame), "features")
    assert found == pytest.approx(expected, abs=1e-4 * expected.max())
    stage.register("features_of")
    cells = [row[0] for row in frame.selectExpr(f"features_of({name})").collect()]
    assert np.array_equal([cell for cell in cells if cell is not None], found)


@pytest.mark.front_ends
def test_a_saved_stage_needs_no_other_file(spark, network, photos, tmp_path):
    path = tmp_path / "gone.safetensors"
    path.write_bytes(network[1].read_bytes())
    stage = ImageFeaturizer(model="resnet18", weights=path, input_shape=[32, 32, 3], layer="conv1")
    frame = spark.read.format("image").load(f"{photos}/0.png")
    stage.save(str(tmp_path / "stage"))
    path.unlink()
    loaded = ImageFeaturizer.load(str(tmp_path / "stage"))
    found = column(loaded.transform(frame), "features")
    assert found.shape == (1, 16 * 16 * 64)
    assert np.array_equal(found, column(stage.transform(frame), "features"))
    with pytest.raises(ValueError, match=r"resnet18 has no layer 'last'; from its end, it has fc"):
        loaded.setLayer("last").transform(frame)


def test_the_manuals_transfer_learning(spark, tmp_path):
    images, labels = pictures(300, side=28)
    for name, label in [("trousers", 1), ("boots", 9)]:
        for part, chosen in [("pets", slice(10)), ("new", slice(10, 20))]:
            (tmp_path / part / name).mkdir(parents=True)
            for number, image in enumerate(images[labels == label][chosen]):
                Image.fromarray(image[..., 0]).save(tmp_path / part / name / f"{number}.jpg")
    text = manual.code("spark.md", "ImageFeaturizer").replace("pets/", f"{tmp_path}/pets/")
    text = text.replace("imagenet/", f"{os.environ['IMAGENET']}/")
    # Any features would fit so few images, so others are scored.
    new = f"spark.read.format('binaryFile').load('{tmp_path}/new/*')"
    new += ".withColumn('name', regexp_extract('path', '([^/]+)/[^/]+$', 1))"
    text = text.replace("transform(photos)", f"transform({new})")
    assert accuracy_of_example(text, spark=spark) >= 0.9
