"""Runs the manual's code blocks, with only their sizes, paths and hosts changed."""

import csv
import json
import re

import pytest
from PIL import Image

import manual
import rig
from pictures import pictures
from searches import leaderboard

SHORT = {"--data DIR": "--data DIR --steps 2"}
HERE = {"-H a:4,b:4": "-H localhost:3", "-np 8": "-np 3"}
SMALL_RESNET = {"resnet18": "resnet20 --batch 2"}
SBATCH = "sbatch scripts/slurm/several-nodes.sbatch"

# Each entry has a page, text that identifies a block on it, the replacements to make in the block,
# and a file that the block must create.
COMMANDS = [
    ("README.md", "halay eval", {"/usr/share/datasets/fashion-mnist": "DIR"}, "first/report.html"),
    (
        "README.md",
        "Across nodes",
        SHORT | HERE | SMALL_RESNET | {SBATCH: "test -f" + SBATCH[6:] + " #"},
        "node/model.safetensors",
    ),
    ("report.md", "halay report", {}, "../compared.html"),
    ("clusters.md", "halay run", SHORT | HERE | {"resnet50": "mnist-cnn"}, "../RUN/run.json"),
    ("memory.md", "mpirun", SHORT | SMALL_RESNET | {"-np 8": "-np 3"}, "sharded/model.safetensors"),
    ("slices.md", "mpirun", SHORT | {"-np 8": "-np 3", "resnet18": "resnet20"}, "desk/run.json"),
    ("model-parallel.md", "mpirun", SHORT | {"6000": 300}, "wide/model.safetensors"),
    ("slow-links.md", "mpirun", {"a,b": "localhost:3"}, "far/model.safetensors"),
    ("asynchronous.md", "mpirun", {"a,b,c": "localhost:3"}, "uneven/report.html"),
]

# These blocks are not run here. Each value names the test that runs one, or says why no test can.
ELSEWHERE = {
    ("README.md", "scripts/quickstart"): "test_packages.py",
    ("README.md", "int main"): "test_install.py",
    ("collectives.md", "int main"): "test_install.py",
    ("data.md", "fetch-data"): "test_fetch_data.py",
    ("data.md", "halay tokenize"): "test_token_data.py",
    ("install.md", "find_package"): "test_install.py",
    ("install.md", "~/.local"): "test_packages.py",
    ("install.md", "cpack"): "test_packages.py",
    ("install.md", "pip install"): "test_packages.py",
    ("install.md", "FetchContent"): "test_packages.py",
    ("keras.md", "model.fit"): "test_front_ends.py",
    ("libtorch.md", "cmake"): "test_libtorch.py",
    ("lost-ranks.md", "kill -KILL"): "test_lost_ranks.py",
    ("models.md", "hf download"): "test_image_models.py",
    ("python.md", "halay.train"): "test_python_trainer.py",
    ("spark.md", "halay.spark.run"): "test_spark.py",
    ("spark.md", "CrossValidator"): "../spark/test_native_stages.py",
    ("spark.md", "classify"): "../spark/test_native_stages.py",
    ("spark.md", "ImageFeaturizer"): "../spark/test_featurizer.py",
    ("spark.md", "KerasEstimator"): "../spark/test_keras_stages.py",
    ("spark.md", "TorchEstimator"): "../spark/test_torch_stages.py",
    ("tensorflow.md", "DistributedGradientTape"): "test_front_ends.py",
    ("torch-distributed.md", "DistributedDataParallel"): "test_front_ends.py",
    ("transformers.md", "--model gpt-mini"): "test_transformers.py",
    ("transformers.md", "--model vit"): "test_transformers.py",
    ("transformers.md", "completion"): "hugging_face.py",
    ("transformers.md", "from_pretrained"): "hugging_face.py",
    ("transformers.md", "pairs.jsonl"): "hugging_face.py",
}
NOT_RUN = {
    ("clusters.md", "sbatch"): "asks for GPUs; test_slurm.py runs the script's twin for CPUs",
    ("development.md", "cmake"): "the build that the tests run on",
    ("gpu-checks.md", "gpu-check"): "test_gpu_bundle.py runs its part for CPUs",
    ("horovod.md", "micromamba"): "needs conda",
    ("install.md", "environment.yml"): "needs conda",
    ("install.md", "MPI_HOME"): "needs conda",
    ("performance.md", "batch_norm_cost"): "a benchmark",
    ("performance.md", "OLD/bin/halay"): "a benchmark",
    ("performance.md", "gpt-mini gpt2"): "a benchmark",
    ("performance.md", "--fsdp"): "a benchmark",
    ("performance.md", "--slices"): "a benchmark",
    ("performance.md", "--precision bf16"): "a benchmark",
    ("performance.md", "scripts/hosts"): "a benchmark",
    ("status.md", "runs/first"): "an example of output",
}
BELOW = [
    ("README.md", "import torch"),
    ("files.md", '"event"'),
    ("gpu.md", "--device cuda"),
    ("gpu-checks.md", "halay doctor"),
    ("horovod.md", "import halay.torch"),
    ("horovod.md", "hosts.sh"),
    ("models.md", "[recipe]"),
    ("search.md", "mpirun"),
    ("search.md", "import torch"),
    ("search.md", "tune.py"),
    ("status.md", "halay.Recorder"),
    ("search.md", "a choice"),
]


@pytest.fixture
def shell(tmp_path, tiny_data):
    """Returns a function that runs a script with halay on its PATH and a data set in DIR."""
    (tmp_path / "DIR").symlink_to(tiny_data)
    for name in ("docs", "scripts"):
        (tmp_path / name).symlink_to(rig.ROOT / name)
    path = rig.path_with_halay()
    preamble = 'mpirun() { command mpirun --oversubscribe --bind-to none "$@"; }\n'
    return lambda script, env=None: manual.shell(
        preamble + script, tmp_path, {"PATH": path} | (env or {})
    )


def test_every_block_is_accounted_for():
    keys = [*(command[:2] for command in COMMANDS), *ELSEWHERE, *NOT_RUN, *BELOW]
    # test_guides.py runs the pages that go from files to a model.
    whole = ["tutorial.md", "from-images.md", "from-a-table.md", "from-hdf5.md", "from-shards.md"]
    known = {manual.block(*key) for key in keys}.union(*map(manual.blocks, whole))
    assert {block for page in manual.PAGES for block in manual.blocks(page)} == known
    for (page, part), test in ELSEWHERE.items():
        assert f'"{page}", "{part}"' in (rig.ROOT / "tests/program" / test).read_text()


def test_links_lead_somewhere():
    for page in manual.PAGES.values():
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)$", target.read_text(), re.MULTILINE)
                names = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in map(str.lower, names), f"{page.name}: {file}#{anchor}"


@pytest.mark.parametrize(("page", "part", "changes", "result"), COMMANDS)
def test_commands(page, part, changes, result, shell, tmp_path):
    shell(manual.code(page, part, changes))
    assert (tmp_path / "runs" / result).resolve().stat().st_size > 0


def test_the_gpu_command_on_stand_ins(shell, tmp_path):
    shell(manual.code("gpu.md", "--device cuda", SHORT | {"--bind-to none ": ""}), rig.stand_ins())
    assert len(rig.losses(tmp_path / "runs/gpu")) == 2


def test_the_doctors_command_on_stand_ins(shell):
    small = {"--bind-to none ": "", "resnet50": "mlp --sample 12", "128": "4"}
    outcome = shell(manual.code("gpu-checks.md", "halay doctor", small), rig.stand_ins())
    assert "through NCCL" in outcome.out + outcome.log


def test_the_search(shell, tmp_path):
    (tmp_path / "space.toml").write_text(manual.code("search.md", "a choice"))
    shell(manual.code("search.md", "mpirun", SHORT | {"-np 8": "-np 4"}))
    best = json.loads((tmp_path / "runs/search/best.json").read_text())
    assert (set(best["settings"]) - {"width"}, len(best["folds"])) == (
        {"optimizer", "lr", "depth"},
        5,
    )


def test_the_search_that_tunes_a_pytorch_script(shell, tmp_path):
    (tmp_path / "tune.py").write_text(manual.code("search.md", "import torch"))
    shell(manual.code("search.md", "tune.py", {"--trials 30": "--trials 6"}))
    assert {row["status"] for row in leaderboard(tmp_path / "runs/tuned")} == {
        "finished",
        "stopped",
    }
    best = json.loads((tmp_path / "runs/tuned/best.json").read_text())
    alone = shell(" ".join(best["command"])).out.splitlines()[-1].split()
    assert (alone[1], float(alone[2])) == ("20", pytest.approx(best["score"], rel=0.02))


def test_the_recorder(shell, tmp_path):
    (tmp_path / "train.py").write_text(manual.code("status.md", "halay.Recorder"))
    shown = shell("python train.py && halay status runs").out
    assert shown.split() == ["runs/script", "finished", "step", "100/100", "loss", "0.01500"]


def test_the_model_file_and_the_fields_of_its_metrics(tiny_data, out, tmp_path):
    (tmp_path / "model.toml").write_text(manual.code("models.md", "[recipe]"))
    rig.train(model=tmp_path / "model.toml", data=tiny_data, out=out, steps=1)
    for shown in map(json.loads, manual.code("files.md", '"event"').splitlines()):
        assert list(rig.records(out / "metrics.jsonl", shown["event"])[0]) == list(shown)


def test_the_python_script_learns_the_same_weights_on_every_rank(shell, tmp_path):
    script = manual.code("README.md", "import torch")
    assert manual.code("horovod.md", "import halay.torch") in script
    check = """
weights = hvd.allgather(model.weight.detach())
assert len(weights) == 4 and (weights == weights[0]).all()
assert (weights[0] - torch.eye(20)[0]).abs().max() < 1e-3
"""
    (tmp_path / "train.py").write_text(script + check)
    (tmp_path / "hosts.sh").write_text("#!/bin/sh\necho localhost:4\n")
    (tmp_path / "hosts.sh").chmod(0o755)
    assert "restart 1" not in shell(manual.code("horovod.md", "hosts.sh")).log


def test_the_first_project(shell, tmp_path):
    for index, image in enumerate(pictures(20)[0]):
        folder = tmp_path / "pets" / ("cat", "dog")[index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index:02}.png")
    *commands, python = manual.blocks("tutorial.md")
    shell("".join(block.text for block in commands).replace("--epochs 10", "--epochs 2"))
    assert 2 < len(rig.metrics(tmp_path / "runs/pets", "eval")) < 50
    assert "runs/search/refit" in (tmp_path / "runs/search/report.html").read_text()

    same_image = """
import numpy, PIL.Image
pixels = torch.tensor(numpy.array(PIL.Image.open("pets/cat/00.png")))
print(model(pixels.permute(2, 0, 1)[None] / 255).softmax(1)[0, 0].item())
"""
    (tmp_path / "use.py").write_text(python.text + same_image)
    in_pytorch = float(shell("cp scripts/peers/twins.py . && python use.py").out)
    with (tmp_path / "cats.csv").open() as file:
        assert float(next(csv.DictReader(file))["p_cat"]) == pytest.approx(in_pytorch, abs=1e-5)
