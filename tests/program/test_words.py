"""word-lstm, its text and `generate`, against PyTorch and a tokeniser of the tests' own."""

import collections
import json
import random
import re
import unicodedata

import pytest

import oracle
import rig
import twins
from oracle import torch

WINDOW = 6
VALUES = {"model": "word-lstm", "window": WINDOW, "no_shuffle": True, "no_dropout": True}


def make_text():
    dice = random.Random(1)
    subjects = ["The café", "Zoë's cat", "A king", "It's he who", "No one"]
    verbs = ["sees", "can't find", "loves", "hears"]
    objects = ["the sea.", "a rôle.", "his ghost!", "1 “ring”.", "well-worn shoes;"]
    lines = [" ".join(map(dice.choice, [subjects, verbs, objects])) for _ in range(120)]
    return "\n".join([*lines[:50], "Hapax legomenon", *lines[50:]]) + "\n"


TEXT = make_text()
WORDS = re.findall(r"[\w']+|\.", TEXT.lower())
USES = collections.Counter(WORDS[: -((len(WORDS) - WINDOW) // 10)])
VOCABULARY = ["<unk>"] + [word for word, uses in USES.most_common() if uses > 1]


def ids_of(words):
    return [VOCABULARY.index(word) if word in VOCABULARY else 0 for word in words]


def samples():
    windows = torch.tensor(ids_of(WORDS)).unfold(0, WINDOW + 1, 1)
    return windows[:, :-1], windows[:, -1]


def twin_from(path):
    return oracle.load(twins.WordLstm(len(VOCABULARY)), path)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "story.txt"
    path.write_text(TEXT)
    return path


@pytest.fixture(scope="module")
def weights(text):
    rig.train(data=text, out=text.parent / "run", steps=25, batch=32, lr=0.003, **VALUES)
    return text.parent / "run/model.safetensors"


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_recipe_follows_the_twin(ranks, text, out, tmp_path):
    torch.manual_seed(1)
    init = oracle.save(twins.WordLstm(len(VOCABULARY)), tmp_path / "init.safetensors")
    rig.train(data=text, out=out, init=init, steps=5, global_batch=20, ranks=ranks, **VALUES)

    twin = twin_from(init)
    inputs, targets = samples()
    optimizer = torch.optim.RMSprop(twin.parameters(), alpha=0.9)
    losses = oracle.train(twin, optimizer, inputs, targets, 20, [1e-3] * 5)
    assert rig.losses(out) == pytest.approx(losses, abs=1e-4)

    tenth = len(inputs) // 10
    expected = oracle.score(twin_from(out / "model.safetensors"), inputs[-tenth:], targets[-tenth:])
    score = rig.halay("eval", weights=out / "model.safetensors", data=text, json=True).json()
    assert (score["loss"], score["correct"]) == pytest.approx(expected, abs=1e-4)
    assert score["samples"] == tenth


def test_dropout_is_alike_on_any_rank_count_and_forget_gates_start_open(text, tmp_path):
    values = VALUES | {"data": text, "steps": 3, "global_batch": 10, "no_dropout": False}
    runs = {"one": {}, "split": {"ranks": 3, "accumulate": 2}, "plain": {"no_dropout": True}}
    for name, own in runs.items():
        rig.train(out=tmp_path / name, **values | own)
    one, split, plain = (rig.losses(tmp_path / name) for name in runs)
    assert split == pytest.approx(one, abs=1e-4)
    assert plain != pytest.approx(one, abs=1e-3)
    bias = twin_from(tmp_path / "one/model.safetensors").lstm2.bias_ih_l0_reverse
    assert bias.round().tolist() == [0] * 128 + [1] * 128 + [0] * 256


SAVED = {
    "crlf with a mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16be": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.replace("'", "\u2019").encode("cp1252"),
    "accents apart": lambda text: unicodedata.normalize("NFD", text).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_text_reads_the_same_however_it_is_saved(form, text, tmp_path):
    (tmp_path / "other.txt").write_bytes(SAVED[form](TEXT))
    for name, data in [("clean", text), ("other", tmp_path / "other.txt")]:
        values = VALUES | {"data": data, "out": tmp_path / name, "steps": 1, "no_eval": True}
        if name == "other" and form in ("utf-16be", "windows-1252"):
            assert "--encoding" in rig.train(status=2, **values).errors[0]
            values["encoding"] = form
        rig.train(**values)
    clean, other = (tmp_path / name / "model.safetensors" for name in ["clean", "other"])
    assert clean.read_bytes() == other.read_bytes()


def search(twin, prompt, words, beams):
    texts = [(0, [0] * WINDOW + ids_of(prompt))]
    for _ in range(words):
        scores = twin(torch.tensor([ids[-WINDOW:] for _, ids in texts])).log_softmax(1).tolist()
        longer = [
            (total + row[word], [*ids, word])
            for (total, ids), row in zip(texts, scores, strict=True)
            for word in range(1, len(VOCABULARY))
        ]
        texts = sorted(longer, reverse=True)[:beams]
    return " ".join(VOCABULARY[word] for word in texts[0][1][-words:]), texts[0][0]


@pytest.mark.parametrize("way", [{"temperature": 0}, {"beams": 4, "ranks": 3}, {"beams": 100}])
def test_generate_finds_what_a_search_in_pytorch_does(way, weights):
    values = {"weights": weights, "prompt": "ZOË\u2019s zebra cat", "words": 7, "json": True}
    outcome = rig.halay("generate", **values, **way)
    text, score = search(twin_from(weights), ["zoë's", "zebra", "cat"], 7, way.get("beams", 1))
    assert outcome.json()["text"] == text
    assert outcome.json()["log_probability"] == pytest.approx(score, abs=1e-3)
    assert outcome.log.count("of the prompt: zebra\n") == 1


def test_sampling_follows_the_models_probabilities_at_its_temperature(weights):
    values = {"weights": weights, "prompt": "", "words": 1500, "temperature": 2}
    words = rig.halay("generate", **values).out.split()
    assert len(words) == 1500
    windows = torch.tensor([0] * WINDOW + ids_of(words)).unfold(0, WINDOW + 1, 1)
    scores = (twin_from(weights)(windows[:, :-1])[:, 1:] / 2).log_softmax(1)
    surprise = -scores.gather(1, windows[:, -1:] - 1).mean()
    entropy = -(scores.exp() * scores).sum(1).mean()
    assert surprise.item() == pytest.approx(entropy.item(), abs=0.08)

    values["words"] = 20
    assert rig.halay("generate", **values).out.split() == words[:20]
    assert rig.halay("generate", seed=1, **values).out.split() != words[:20]


def test_top_k_and_top_p_limit_the_words_that_are_drawn(weights):
    values = {"weights": weights, "prompt": "a king", "tokens": 9, "json": True}
    likeliest = rig.halay("generate", temperature=0, **values).json()
    assert [VOCABULARY[each] for each in likeliest["ids"]] == likeliest["text"].split()
    assert len(likeliest["ids"]) == 9
    assert rig.halay("generate", temperature=5, top_k=1, **values).json() == likeliest
    assert rig.halay("generate", temperature=5, top_p=0.01, **values).json() == likeliest


def test_foreign_weights_take_their_vocabulary_from_the_text(weights, text, tmp_path):
    foreign = oracle.save(twin_from(weights), tmp_path / "foreign.safetensors")
    values = {"weights": foreign, "model": "word-lstm", "prompt": "a king"}
    assert "no vocabulary" in rig.halay("generate", status=2, **values).errors[0]
    own = rig.halay("generate", weights=weights, prompt="a king").out
    assert rig.halay("generate", data=text, window=WINDOW, **values).out == own


def test_training_prints_samples_at_three_temperatures(text, out):
    values = VALUES | {"steps": 4, "batch": 4, "sample_every": 2, "no_eval": True, "json": True}
    printed = map(json.loads, rig.train(data=text, out=out, ranks=2, **values).out.splitlines())
    found = [(line["step"], line["temperature"], len(line["text"].split())) for line in printed]
    assert found == [(step, heat, 30) for step in (2, 4) for heat in (0.5, 1, 1.5)]
