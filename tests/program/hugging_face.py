"""Compares halay with `transformers` in float64, on any Hugging Face folder."""

import json
import math
import random
import subprocess

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open

import manual
import rig
from pictures import pictures

SENTENCE = "the a one ring rank sums sends waits for its every next shard and then café naïve"
WORDS = SENTENCE.split()
TEXT = " ".join(random.Random(0).choices(WORDS, k=400))
PROMPT = "every rank sends"


class Oracle:
    """Calls the functions of scripts/transformers_oracle.py, in a Python that has the library."""

    def __init__(self, python):
        script = rig.ROOT / "tests/program/scripts/transformers_oracle.py"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # Reusing freed memory spares a large model most of its page faults.
        heap = {"MALLOC_MMAP_MAX_": 0, "MALLOC_TRIM_THRESHOLD_": 2 << 30}
        environment = rig.environment({"PYTHONPATH": None, "HF_HUB_OFFLINE": 1} | heap)
        self.process = subprocess.Popen([python, script], env=environment, text=True, **pipes)

    def __call__(self, name, **arguments):
        print(json.dumps([name, arguments], default=str), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["result"]


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def write_pairs(path, count=10):
    """Writes prompts and completions of uneven lengths, and returns them."""
    draw = random.Random(1)
    pairs = [
        {
            "prompt": " ".join(draw.choices(WORDS, k=draw.randint(1, 3))),
            "completion": " " + " ".join(draw.choices(WORDS, k=1 + index % 4)),
        }
        for index in range(count)
    ]
    path.write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    return pairs


def write_images(folder, names, side, count=10):
    """Writes a folder for each class. Returns the samples in the order that halay reads them."""
    samples = []
    for index, image in enumerate(pictures(count, side)[0]):
        label = index * len(names) // count
        path = folder / names[label] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
        samples.append({"image": path, "label": label})
    return samples


def predicted_logits(data, tmp_path, **values):
    out = tmp_path / "logits.csv"
    rig.halay("predict", data=data, out=out, logits=True, **values)
    rows = [line.split(",") for line in out.read_text("utf-8-sig").splitlines()]
    # A class's name may hold a comma, so the columns are counted from the end.
    classes = sum(cell.lstrip('"').startswith("logit_") for cell in rows[0])
    return np.array([row[-classes:] for row in rows[1:]], float)


def logit_error(oracle, folder, tmp_path, window, text=TEXT, **source):
    """Returns the largest error of halay's logits, as a share of the largest logit."""
    source = source or {"model": folder}
    if (config := config_of(folder))["model_type"] == "vit":
        samples = write_images(tmp_path / "shown", ["any"], config["image_size"], count=2)
        inputs = [sample["image"] for sample in samples]
        found = predicted_logits(tmp_path / "shown/any", tmp_path, **source)
    else:
        ids = oracle("encode", folder=folder, text=text)
        inputs = [ids[at : at + window] for at in range(0, len(ids) - window, window)]
        (tmp_path / "shown.txt").write_text(text)
        found = predicted_logits(tmp_path / "shown.txt", tmp_path, window=window, **source)
    oracle("logits", folder=folder, inputs=inputs, out=tmp_path / "expected.npy")
    expected = np.load(tmp_path / "expected.npy").reshape(-1, found.shape[1])
    assert found.shape == expected.shape
    return np.abs(found - expected).max() / np.abs(expected).max()


def without_key_bias(name, tensor):
    """A key's bias cancels in the softmax, so Adam would only magnify its gradient's rounding."""
    if name.endswith("c_attn.bias"):
        return np.delete(tensor, np.s_[len(tensor) // 3 : 2 * len(tensor) // 3])
    return tensor[:0] if name.endswith("key.bias") else tensor


def update_errors(found, before, after, order):
    """Returns the relative error of each tensor's change. All three files must have its name."""
    files = [safe_open(path, "numpy") for path in (found, before, after)]
    names = files[2].keys()
    assert files[0].keys() == names
    errors = {}
    for name in names:
        own, start, end = (without_key_bias(name, file.get_tensor(name)) for file in files)
        if own.size:
            error, change = (np.linalg.norm((end - each).ravel(), order) for each in (own, start))
            errors[name] = error / change
    return errors


def five_steps(oracle, folder, data, samples, out, rate, order=2, **values):
    """Trains on batches of 4, 4, 2, 4 and 4 of ten samples, on three ranks and in `transformers`.

    Returns the flags of the run, and the relative error of each tensor's change in the norm of
    that order.
    """
    values |= {"model": folder, "data": data, "global_batch": 4, "no_shuffle": True, "steps": 5}
    values |= {"lr": rate, "min_lr": rate / 4, "warmup_steps": 0, "betas": "0.8,0.9", "ranks": 3}
    values |= {"weight_decay": 0.5, "clip_norm": 0.25, "validation": 0, "no_dropout": True}
    rig.train(out=out, **values)

    batches = [samples[at : at + 4] for at in (0, 4, 8, 0, 4)]
    rates = [rate * (0.25 + 0.375 * (1 + math.cos(math.pi * step / 5))) for step in range(5)]
    assert [step["lr"] for step in rig.metrics(out)] == pytest.approx(rates)
    recipe = {"rates": rates, "betas": [0.8, 0.9], "decay": 0.5, "clip": 0.25}
    steps = oracle("train", folder=folder, batches=batches, out=out.parent, **recipe)
    losses, norms = zip(*steps, strict=True)
    assert min(norms) > 0.25, "every step must be clipped"
    assert rig.losses(out) == pytest.approx(losses, rel=1e-4)
    assert [step["gradient_norm"] for step in rig.metrics(out)] == pytest.approx(norms, rel=1e-3)
    weights = [
        each / "model.safetensors" for each in (out, out.parent / "before", out.parent / "after")
    ]
    return values, update_errors(*weights, order)


def assert_same_greedy_tokens(oracle, folder, count):
    values = {"prompt": PROMPT, "tokens": count, "temperature": 0, "json": True}
    found = rig.halay("generate", model=folder, **values).json()["ids"]
    expected = oracle("greedy", folder=folder, prompt=PROMPT, count=count)
    assert len(expected) == count
    assert found == expected


def export(weights, out, **values):
    rig.halay("export", weights=weights, format="hf", out=out, **values)
    return out


def follow_the_manual(oracle, folder, changes):
    """Runs the manual's fine-tuning in `folder`. Returns what both libraries generate."""
    (folder / "pairs.jsonl").write_text(manual.code("transformers.md", "completion"))
    changes |= {"mpirun": " ".join(rig.MPIRUN)}
    script = manual.code("transformers.md", "pairs.jsonl", changes)
    printed = manual.shell(script, folder, {"PATH": rig.path_with_halay()}).out
    place = {'"tuned"': repr(str(folder / "tuned"))}
    code = manual.code("transformers.md", "from_pretrained", place)
    answer = oracle("run", code=code)
    assert answer.strip()
    assert answer.strip() in printed
    return answer
