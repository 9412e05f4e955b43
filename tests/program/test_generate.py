"""`halay generate` for models of tokens, against a forward pass in NumPy that has no cache."""

import json
import subprocess

import numpy as np
import pytest

import rig
from byte_tokenizer import END
from small_gpt import CONTEXT, SmallGpt, log_softmax


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    return SmallGpt(tmp_path_factory.mktemp("gpt"))


def generated(gpt, **values):
    return rig.halay("generate", model=gpt.folder, json=True, **values).json()


def scores_along(gpt, prompt, ids, context=CONTEXT):
    """Returns the scores from which each of `ids` was chosen."""
    seen, rows = list(prompt[-context:]), []
    for each in ids:
        rows.append(gpt.scores(seen)[-1])
        seen.append(each)
        if len(seen) > context:
            seen = seen[-context // 2 :]
    return np.array(rows)


@pytest.mark.parametrize(
    "values", [{"prompt": "Zoë"}, {"prompt": ""}, {"prompt": "long " * 9, "window": 7, "ranks": 3}]
)
def test_the_likeliest_text_goes_on_beyond_the_context(values, gpt):
    result = generated(gpt, tokens=40, temperature=0, **values)
    prompt = values["prompt"].encode() or [END]
    scores = scores_along(gpt, prompt, result["ids"], values.get("window", CONTEXT))
    assert len(result["ids"]) == 40
    assert result["ids"] == scores.argmax(1).tolist()
    assert result["log_probability"] == pytest.approx(scores.max(1).sum(), abs=1e-3)


@pytest.mark.parametrize(("top_k", "top_p"), [(3, 1), (0, 0.6), (0, 0.97), (5, 0.7)])
def test_draws_follow_top_k_and_then_top_p(top_k, top_p, tmp_path):
    gpt = SmallGpt(tmp_path, end_id=0)
    values = {"prompt": "a", "tokens": 400, "temperature": 1.5, "top_k": top_k, "top_p": top_p}
    texts = [generated(gpt, seed=seed, **values)["ids"] for seed in range(3)]
    assert len({tuple(ids) for ids in texts}) == 3
    reaches, surprises, entropies = [], [], []
    for ids in texts:
        for scores, chosen in zip(scores_along(gpt, b"a", ids), ids, strict=True):
            order = np.argsort(-scores)[: top_k or None]
            before = np.cumsum([0, *np.exp(log_softmax(scores[order] / 1.5))[:-1]])
            allowed = order[before < top_p].tolist()
            reaches.append((allowed.index(chosen) + 1) / len(allowed))
            kept = log_softmax(scores[allowed] / 1.5)
            surprises.append(-kept[allowed.index(chosen)])
            entropies.append(-(np.exp(kept) * kept).sum())
    assert len(reaches) > 200
    assert max(reaches) > 0.98
    assert np.mean(surprises) == pytest.approx(np.mean(entropies), abs=3 / len(reaches) ** 0.5)


def test_an_end_id_stops_the_text_and_is_no_part_of_it(gpt, tmp_path):
    values = {"prompt": "a", "tokens": 12, "seed": 1}
    ids = generated(gpt, **values)["ids"]
    stop = ids.index(ids[6])
    result = generated(SmallGpt(tmp_path, end_id=[END, ids[stop]]), **values)
    assert result["ids"] == ids[: stop + 1]
    assert result["text"] == bytes(ids[:stop]).decode(errors="replace")


def test_streamed_text_has_only_whole_characters(gpt):
    values = {"prompt": "a", "tokens": 300, "temperature": 3, "seed": 4}
    result = generated(gpt, **values)
    text = bytes(each for each in result["ids"] if each != END).decode(errors="replace")
    assert any(0x7F < ord(letter) < 0xFFFD for letter in text)
    assert result["text"] == text
    command = [rig.HALAY, "generate", *rig.flags(model=gpt.folder, **values)]
    streamed = subprocess.run(command, env=rig.environment(), capture_output=True, check=True)
    assert streamed.stdout == text.encode() + b"\n"


@pytest.mark.parametrize("flag", ["beams", "words", "window", "top_p"])
def test_a_flag_that_does_not_fit_is_refused_by_name(flag, gpt):
    outcome = rig.halay("generate", model=gpt.folder, status=2, **{flag: 99})
    assert "--" + flag.replace("_", "-") in outcome.errors[0]


def test_a_model_of_characters_writes_samples_and_needs_only_its_weights(tmp_path, out):
    (data := tmp_path / "a.txt").write_text("the café is open\n" * 100)
    values = {"data": data, "out": out, "window": 8, "steps": 30, "warmup_steps": 0, "lr": 0.003}
    printed = rig.train(model="gpt-mini", sample_every=15, json=True, **values).out
    samples = [r for r in map(json.loads, printed.splitlines()) if r.get("event") == "sample"]
    assert [(r["step"], len(r["text"])) for r in samples] == [(15, 48)] * 3 + [(30, 48)] * 3
    data.unlink()
    values = {"weights": out, "temperature": 0, "tokens": 4}
    assert rig.halay("generate", prompt="the ", **values).out == "café\n"
    (error,) = rig.halay("generate", prompt="tea?", status=2, **values).errors
    assert error == "--prompt: the model does not know the character '?' (U+003F)"
