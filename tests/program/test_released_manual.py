"""A program that follows the manual of release 0.1 must keep working.

tests/fixtures/manual-e1afaca holds that manual's examples and snippets, which are never edited.
Its every_name.cpp, written from that release's manual and headers, uses each C++ name they show.
"""

import csv
import json
import re
import sys

import numpy as np
import pytest
from PIL import Image

import rig
import sparks
import tables
import users_project
from idx_files import FASHION, write_fashion
from pictures import pictures

MANUAL = rig.ROOT / "tests/fixtures/manual-e1afaca"


def text(name):
    return (MANUAL / name).read_text()


@pytest.fixture
def build(tmp_path_factory):
    """Builds a source file in the manual's CMake project, against an installed halay."""

    def build(name, target="halay::halay"):
        lists = text("snippets/CMakeLists.txt").replace("halay::halay", target)
        return users_project.on_installed_tree(tmp_path_factory, lists, text(name))

    return build


@pytest.mark.slow
@users_project.SHARED
class TestCpp:
    def test_the_readmes_program(self, build, small_data, tmp_path):
        users_project.assert_trains(build("snippets/readme.cpp"), small_data, tmp_path)

    def test_the_collectives(self, build):
        program = build("snippets/collectives.cpp", "halay::collectives")
        assert rig.run([program], ranks=3).out == "1\n"

    def test_own_loop_learns_and_resumes(self, build, tmp_path, out):
        data = write_fashion(tmp_path / "data", train=3000, test=500)
        command = [build("examples/own_loop.cpp"), data, out]
        first, second = rig.run(command, ranks=3).out.splitlines()
        assert first.startswith("epoch 1: ")
        assert float(second.removeprefix("epoch 2: ")) > 0.7
        (out / "checkpoints/step-48.safetensors").unlink()
        assert rig.run(command, ranks=3).out.splitlines() == [second]

    def test_own_parts_learns(self, build):
        assert float(rig.run([build("examples/own_parts.cpp")], ranks=3).out) > 0.95

    def test_every_name(self, build, tiny_data, tmp_path):
        program, model = build("every_name.cpp"), MANUAL / "examples/mlp.toml"
        assert rig.run([program], ranks=3).out == "collectives\n"
        passed = rig.run([program, tiny_data, model, tmp_path], ranks=3).out.splitlines()
        parts = ["collectives", "device", "optimizers", "image layers", "split", "words"]
        assert passed == [*parts, "files", "signals"]

        # The command line makes the same predictions from the weights that the program saved.
        weights = tmp_path / "run/model.safetensors"
        for name, values in {"all.csv": {}, "top.csv": {"top": 2}}.items():
            rows = rig.predictions(weights, tiny_data, tmp_path / "cli.csv", model=model, **values)
            with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
                assert list(csv.DictReader(file)) == rows


def python(script, folder, **options):
    pytest.importorskip("torch")
    (folder / "script.py").write_text(script)
    return rig.run([sys.executable, "script.py"], cwd=folder, **options).out


def require_python_package():
    if not (rig.BUILD / "python/halay").is_dir():
        pytest.skip("the build has no Python package")


def test_the_readmes_python_script_learns_the_same_weights_on_every_rank(tmp_path):
    require_python_package()
    assert text("snippets/horovod.py") in text("snippets/readme.py")
    check = """
weights = hvd.allgather(model.weight.detach())
assert len(weights) == 3 and (weights == weights[0]).all()
assert (weights[0] - torch.eye(20)[0]).abs().max() < 1e-3
"""
    python(text("snippets/readme.py") + check, tmp_path, ranks=3)


def test_the_tutorials_script_loads_todays_weights_into_the_released_twin(tmp_path):
    for index, image in enumerate(pictures(20)[0]):
        folder = tmp_path / "pets" / ("cat", "dog")[index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index:02}.png")
    run = tmp_path / "runs/pets"
    rig.train(model="cifar-cnn", data=tmp_path / "pets", image_size=32, out=run, epochs=1, ranks=3)
    rows = rig.predictions(run / "best.safetensors", tmp_path / "pets/cat", tmp_path / "cats.csv")

    same_image = """
import numpy, PIL.Image
pixels = torch.tensor(numpy.array(PIL.Image.open("pets/cat/00.png")))
print(model(pixels.permute(2, 0, 1)[None] / 255).softmax(1)[0, 0].item())
"""
    (tmp_path / "twins.py").write_text(text("snippets/twins.py"))
    in_pytorch = float(python(text("snippets/tutorial.py") + same_image, tmp_path))
    assert float(rows[0]["p_cat"]) == pytest.approx(in_pytorch, abs=1e-5)


@pytest.mark.cluster
@pytest.mark.slow
@pytest.mark.xdist_group("spark")
class TestSpark:
    def test_the_example_learns(self, tmp_path):
        require_python_package()
        pytest.importorskip("torch")
        env = sparks.environment(tmp_path)
        submit = [f"{env['SPARK_HOME']}/bin/spark-submit", "--master", "local[2]"]
        submit += ["--conf", "spark.ui.enabled=false", MANUAL / "examples/spark_mnist.py"]
        # The example sets no seed. With whole batches its accuracy stays near 0.75, but a last
        # batch of one sample would scatter it between 0.3 and 0.75.
        out = rig.run([*submit, FASHION, 3000], env=env, cwd=tmp_path).out
        assert float(re.search(r"^accuracy (\S+)", out, re.MULTILINE)[1]) > 0.5

    def test_the_snippet_counts_every_row(self, tmp_path):
        require_python_package()
        session = """import pyspark.sql
builder = pyspark.sql.SparkSession.builder.master("local[4]").config("spark.ui.enabled", "false")
frame = builder.getOrCreate().range(10)
"""
        command = [sys.executable, "-c", session + text("snippets/spark.py") + "print(results)"]
        results = json.loads(rig.run(command, env=sparks.environment(tmp_path), cwd=tmp_path).out)
        assert (results, sum(results[0])) == ([results[0]] * 4, 10)


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("examples/branches.toml", None),
        ("examples/mlp.toml", "width=512,depth=3"),
        ("snippets/model.toml", None),
    ],
)
def test_the_image_model_files_learn(model, changes, tmp_path, out):
    data = write_fashion(tmp_path / "data", train=1000, test=200, stride=2)
    rig.train(model=MANUAL / model, set=changes, data=data, out=out, epochs=5, ranks=3)
    assert rig.metrics(out, "eval")[-1]["accuracy"] > 0.5


def test_the_regression_model_file_learns(tmp_path, out):
    area, rooms = np.random.default_rng(0).uniform([30, 1], [200, 6], (200, 2)).T
    prices = area / 50 + rooms / 2
    rows = np.stack([area, rooms, prices], 1).tolist()
    data = tables.write(tmp_path / "houses.csv", ["area", "rooms", "price"], rows)
    model = MANUAL / "examples/regression.toml"
    rig.train(model=model, data=data, label="price", out=out, ranks=3)
    assert rig.metrics(out, "eval")[-1]["loss"] < 0.1 * prices.var()


@pytest.mark.parametrize(
    ("space", "trials", "keys"),
    [
        ("examples/space.toml", 24, {"lr", "width", "depth"}),
        ("snippets/space.toml", 20, {"optimizer", "lr", "depth"}),
    ],
)
def test_the_search_spaces(space, trials, keys, tiny_data, out):
    # The first file was written for a grid. The second is searched at random, by default.
    method = "grid" if space.startswith("examples") else None
    values = {"model": MANUAL / "examples/mlp.toml", "data": tiny_data, "steps": 2}
    rig.halay("search", space=MANUAL / space, method=method, out=out, ranks=3, **values)
    with (out / "trials.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["status"] for row in csv.DictReader(file)] == ["finished"] * trials
    assert set(json.loads((out / "best.json").read_text())["settings"]) == keys
