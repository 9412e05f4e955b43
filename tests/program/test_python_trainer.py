"""halay.train and halay.Model. tests/front_ends/test_arrays.py has the checks in one process."""

import sys
import textwrap

import pytest

import manual
import rig

pytestmark = pytest.mark.slow
PREAMBLE = """
import numpy as np, halay
x = np.random.default_rng(0).normal(size=(50, 6, 6))
y = x.reshape(50, -1)[:, :3].argmax(1)
"""


def python(text, **options):
    return rig.run([sys.executable, "-c", PREAMBLE + textwrap.dedent(text)], **options).out


def test_in_one_process():
    rig.run(rig.suite(sys.executable, rig.ROOT / "tests/front_ends/test_arrays.py"))


def test_the_manuals_example(tmp_path):
    assert float(python(manual.code("python.md", "halay.train"), cwd=tmp_path)) > 0.95


def test_three_ranks_give_the_bits_of_one_and_can_train_again():
    text = """
        import hashlib, halay.numpy as hvd
        for seed in (1, 2):
            model = halay.train("mlp", x, y, epochs=2, slices=3, seed=seed)
            digests = set(hvd.allgather_object(hashlib.md5(model.outputs(x)).hexdigest()))
            if hvd.rank() == 0:
                print(*digests)"""
    alone = python(text)
    assert len(set(alone.split())) == 2
    assert python(text, ranks=3) == alone
    from_notebook = """
        import hashlib
        models = halay.run(halay.train, ("mlp", x, y), {"epochs": 2, "slices": 3, "seed": 1}, np=2)
        print(hashlib.md5(models[1].outputs(x)).hexdigest())"""
    assert python(from_notebook).split() == alone.split()[:1]


def test_ranks_with_other_data_all_get_the_error():
    text = """
        import halay.numpy as hvd
        hvd.init()
        x[7] += hvd.rank() == 2
        try:
            halay.train("mlp", x, y)
        except (ValueError, hvd.HorovodInternalError) as error:
            print("the training data" in str(error))"""
    assert python(text, ranks=3).count("True") == 3


def test_a_gpus_stand_in_trains_and_predicts_as_the_cpu_does():
    text = """
        models = [halay.train("mlp", x, y, epochs=1, device=each) for each in ("cpu", "cuda")]
        models[0].configure("cpu")
        models[1].configure("cuda")
        print(np.abs(models[0].outputs(x) - models[1].outputs(x)).max())"""
    assert float(python(text, env=rig.stand_ins())) < 1e-3


def test_a_hugging_face_folder_gives_its_features(frameworks_python, tmp_path):
    text = """
        import sys, torch, transformers
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.ViTConfig(**sizes, intermediate_size=8, image_size=8, patch_size=4)
        headless = transformers.ViTModel(config).eval()
        headless.save_pretrained(sys.argv[1])
        with open(sys.argv[1] + "/preprocessor_config.json", "w") as file:
            file.write('{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5], "size": 8}')
        images = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)
        pixels = torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1
        expected = headless(pixels).last_hidden_state[:, 0].detach().numpy()
        print(np.abs(halay.Model.load(sys.argv[1]).features(images) - expected).max())"""
    command = [frameworks_python, "-c", PREAMBLE + textwrap.dedent(text), tmp_path]
    assert float(rig.run(command).out) < 1e-4
