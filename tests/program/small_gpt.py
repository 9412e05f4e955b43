"""A random GPT-2 over bytes as a Hugging Face folder, and its forward pass in NumPy."""

import json

import numpy as np
import pytest

import byte_tokenizer

safetensors_numpy = pytest.importorskip("safetensors.numpy")

CONTEXT = 16
WIDTH = 16
VOCABULARY = 257


def normalized(values):
    centred = values - values.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


def log_softmax(values):
    shifted = values - values.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


class SmallGpt:
    """It has one layer and one head. Its biases are 0, its norms' scales 1, and its MLP adds 0."""

    def __init__(self, folder, end_id=byte_tokenizer.END):
        self.folder = folder
        byte_tokenizer.write(folder)
        config = {"model_type": "gpt2", "vocab_size": VOCABULARY, "n_positions": CONTEXT}
        config |= {"n_embd": WIDTH, "n_layer": 1, "n_head": 1, "eos_token_id": end_id}
        config |= {"embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0}
        (folder / "config.json").write_text(json.dumps(config))
        dice = np.random.default_rng(1)
        tensors = {"wte.weight": dice.normal(0, 0.5, (VOCABULARY, WIDTH))}
        tensors["wpe.weight"] = dice.normal(0, 0.5, (CONTEXT, WIDTH))
        sizes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4)}
        for name, (rows, columns) in (sizes | {"mlp.c_proj": (4, 1)}).items():
            deviation = 0.5 if name in sizes else 0
            tensors[f"h.0.{name}.weight"] = dice.normal(
                0, deviation, (rows * WIDTH, columns * WIDTH)
            )
            tensors[f"h.0.{name}.bias"] = np.zeros(columns * WIDTH)
        for name in ("h.0.ln_1", "h.0.ln_2", "ln_f"):
            tensors |= {f"{name}.weight": np.ones(WIDTH), f"{name}.bias": np.zeros(WIDTH)}
        saved = {name: values.astype(np.float32) for name, values in tensors.items()}
        safetensors_numpy.save_file(saved, str(folder / "model.safetensors"))
        self.weights = {name: values.astype(np.float64) for name, values in saved.items()}

    def scores(self, ids):
        """Returns the log-probabilities of the token after each of `ids`."""
        ids, weights = list(ids), self.weights
        state = weights["wte.weight"][ids] + weights["wpe.weight"][: len(ids)]
        query, key, value = np.split(normalized(state) @ weights["h.0.attn.c_attn.weight"], 3, -1)
        logits = np.where(np.tri(len(ids)), query @ key.T / WIDTH**0.5, -np.inf)
        state += np.exp(log_softmax(logits)) @ value @ weights["h.0.attn.c_proj.weight"]
        return log_softmax(normalized(state) @ weights["wte.weight"].T)

    def loss(self, samples):
        """Returns the mean loss of pairs of ids and the place of the first target among them."""
        terms = [
            -scores[target]
            for ids, first in samples
            for scores, target in zip(self.scores(ids[:-1])[first - 1 :], ids[first:], strict=True)
        ]
        return pytest.approx(np.mean(terms), rel=1e-5)
