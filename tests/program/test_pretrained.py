"""The checks of test_transformers.py, on real models from the hub."""

import filecmp
import shutil

import numpy as np
import pytest
from PIL import Image

import hugging_face
import rig
from hugging_face import PROMPT, TEXT, export, logit_error

pytestmark = [pytest.mark.xdist_group("transformers"), pytest.mark.slow]

LANGUAGE_MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
MODELS = [*LANGUAGE_MODELS, "google/vit-base-patch16-224"]
BUILT_IN = dict(zip(MODELS, ["gpt2", "smollm2-135m", "vit-base"], strict=True))


@pytest.mark.parametrize("name", MODELS)
def test_logits(name, transformers_oracle, hub_model, tmp_path):
    error = logit_error(transformers_oracle, hub_model(name), tmp_path, 8, TEXT[:60])
    print(f"{name}: logits differ by {error:.1e} of their scale")
    assert error < 1e-4


@pytest.mark.pretrained
@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_greedy_tokens(name, transformers_oracle, hub_model):
    hugging_face.assert_same_greedy_tokens(transformers_oracle, hub_model(name), 16)


@pytest.mark.pretrained
@pytest.mark.parametrize("name", MODELS)
def test_the_built_in_model_is_the_hubs(name, transformers_oracle, hub_model, tmp_path):
    folder = hub_model(name)
    source = {"weights": folder, "model": BUILT_IN[name]}
    assert logit_error(transformers_oracle, folder, tmp_path, 8, TEXT[:60], **source) < 1e-4


@pytest.mark.pretrained
@pytest.mark.parametrize("name", MODELS)
def test_five_steps_a_resume_and_an_export(name, transformers_oracle, hub_model, out, tmp_path):
    oracle, folder, text = transformers_oracle, hub_model(name), PROMPT + " 1234<|endoftext|>"
    if name in LANGUAGE_MODELS:
        data, values = tmp_path / "pairs.jsonl", {"rate": 1e-4}
        samples = hugging_face.write_pairs(data)
    else:
        # Numbered classes keep the model's own head. At a higher rate, five steps in PyTorch's own
        # float32 already end too far from those in float64.
        data, values, text = tmp_path / "images.npz", {"classes": 1000, "rate": 1e-5}, None
        samples = hugging_face.write_images(tmp_path / "images", "abc", 224)
        images = [np.array(Image.open(sample["image"])) for sample in samples]
        np.savez(data, x_train=images, y_train=[sample["label"] for sample in samples])
    # Where a gradient is nearly 0, Adam magnifies its rounding. One such element puts a tensor of
    # GPT-2 off by 3% in the 2-norm, in PyTorch's own float32 too, so this takes the 1-norm.
    values, errors = hugging_face.five_steps(oracle, folder, data, samples, out, order=1, **values)
    print(f"{name}: updates differ by at most {max(errors.values()):.1e}")
    assert {key: error for key, error in errors.items() if not error < 1e-2} == {}

    last = out / "checkpoints/step-5.safetensors"
    unbroken = last.rename(tmp_path / "unbroken")
    assert "resuming after step 3" in rig.train(out=out, **values).log
    assert filecmp.cmp(last, unbroken, shallow=False)

    found = oracle("inspect", folder=export(out, tmp_path / "exported"), text=text)
    source = oracle("inspect", folder=folder, text=text)
    assert found == source | {"complaints": [], "dtype": "torch.float32"}
    shutil.rmtree(tmp_path)


@pytest.mark.pretrained
def test_the_manuals_fine_tuning(transformers_oracle, hub_model, tmp_path):
    hub_model("HuggingFaceTB/SmolLM2-135M")
    answer = hugging_face.follow_the_manual(transformers_oracle, tmp_path, {})
    assert answer.strip() == "ROSE"
    shutil.rmtree(tmp_path)
