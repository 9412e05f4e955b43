"""Texts, JSON lines and token files. A model's loss shows which ids it was given."""

import csv
import json
import os
import random
import struct

import numpy as np
import pytest

import jobs
import manual
import rig
from byte_tokenizer import END
from small_gpt import SmallGpt

DICE = random.Random(1)
TEXT = "".join(DICE.choices("abcdé \n", k=900))
IDS = list(TEXT.encode())
PAIRS = [("Q" * (index % 5), f"é{index}" + "!" * (index % 7)) for index in range(40)]
STILL = {"window": 8, "steps": 1, "global_batch": 5, "no_shuffle": True, "optimizer": "sgd"}
STILL |= {"lr": 1e-12}


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    return SmallGpt(tmp_path_factory.mktemp("gpt"))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files)) if len(files) == 1 else folder


def bare(ids):
    return np.array(ids, "<u2").tobytes()


def headed(ids, wide=False):
    start = (20240801, 7) if wide else (20240520, 1)
    body = np.array(ids, "<u4" if wide else "<u2").tobytes()
    return struct.pack("<3i", *start, len(ids)).ljust(1024, b"\0") + body


def lines(pairs):
    return "".join(json.dumps({"prompt": p, "completion": c}) + "\n" for p, c in pairs)


def windows(ids, window=8):
    return [(ids[at : at + window + 1], 1) for at in range(0, len(ids) - window, window)]


def completions(pairs, window):
    samples = [([*(p + c).encode(), END], max(len(p.encode()), 1)) for p, c in pairs]
    return [(ids[: window + 1], first) for ids, first in samples]


def scores(out):
    return {record["split"]: record["loss"] for record in rig.metrics(out, "eval")}


def loss_of(**values):
    return rig.halay("eval", json=True, **values).json()["loss"]


CUT = int(len(IDS) * 0.9)


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": TEXT},
        {"a.bin": bare(IDS)},
        {"train.bin": bare(IDS[:CUT]), "val.bin": bare(IDS[CUT:]), "input.txt": "other"},
        {
            "web_train_1.bin": headed(IDS[:13]),
            "web_train_2.bin": headed(IDS[13:CUT], wide=True),
            "web_val_0.bin": headed(IDS[CUT:]),
        },
    ],
    ids=["text", "file", "nanogpt", "llm.c"],
)
def test_each_form_gives_the_same_windows_and_last_tenth(files, gpt, tmp_path, out):
    data = write(tmp_path / "data", files)
    rig.train(model=gpt.folder, data=data, out=out, ranks=3 if "a.txt" in files else None, **STILL)
    assert rig.losses(out) == [gpt.loss(windows(IDS)[:5])]
    assert scores(out) == {"validation": gpt.loss(windows(IDS[CUT:]))}
    assert loss_of(weights=out, data=data) == gpt.loss(windows(IDS[CUT:]))
    assert (out / "run.json").stat().st_size < (gpt.folder / "tokenizer.json").stat().st_size


def test_a_folders_texts_are_joined_by_the_end_token(gpt, tmp_path):
    texts = {"a.txt": "first text", "last train.md": "and the second", "more/a.txt": "third"}
    data = write(tmp_path, texts | {"cover.png": "no text"})
    ids = [*b"first text", END, *b"and the second", END, *b"third"]
    outcome = rig.halay("eval", model=gpt.folder, data=data, window=5, json=True)
    assert outcome.json()["loss"] == gpt.loss(windows(ids, 5))
    assert "skipping 1 file: cover.png" in outcome.log


def test_other_files_replace_the_splits(gpt, tmp_path, out):
    write(tmp_path, {"a.txt": TEXT, "b.jsonl": lines(PAIRS), "c.bin": bare(IDS[::-1])})
    others = {"validation_data": tmp_path / "b.jsonl", "test_data": tmp_path / "c.bin"}
    outcome = rig.train(model=gpt.folder, data=tmp_path / "a.txt", out=out, **STILL | others)
    assert f"{len(windows(IDS))} training, 40 validation" in outcome.log
    expected = {"validation": completions(PAIRS, 8), "test": windows(IDS[::-1])}
    assert scores(out) == {split: gpt.loss(samples) for split, samples in expected.items()}


def test_only_completions_are_targets_and_cut_samples_are_counted(gpt, tmp_path, out):
    content = "\ufeff" + lines(PAIRS).replace("\n", "\r\n\r\n") + '{"text": "end", "id": 7}'
    data = write(tmp_path, {"a.jsonl": content})
    pairs = [*PAIRS, ("", "end")]
    outcome = rig.train(model=gpt.folder, data=data, out=out, validation=0, ranks=3, **STILL)
    assert rig.losses(out) == [gpt.loss(completions(pairs, 8)[:5])]
    cut = sum(len((p + c).encode()) > 8 for p, c in pairs)
    assert f"{cut} of 41 samples are cut to the window of 8" in outcome.log
    assert loss_of(model=gpt.folder, data=data) == gpt.loss(completions(pairs, 99))


def test_lines_that_are_held_out_are_found_again_in_any_order(gpt, tmp_path, out):
    data = write(tmp_path, {"a.jsonl": lines(PAIRS)})
    values = STILL | {"window": None, "validation": 0.3}
    assert "samples of 16" in rig.train(model=gpt.folder, data=data, out=out, **values).log
    held = scores(out)["validation"]
    assert held != gpt.loss(completions(PAIRS, 16))
    write(tmp_path, {"a.jsonl": lines(PAIRS[::-1])})
    assert loss_of(weights=out, data=data) == pytest.approx(held, rel=1e-6)


def test_characters_are_numbered_in_order_as_nanogpt_does(tmp_path):
    characters = sorted(set(TEXT + "Z"))
    ids = [characters.index(letter) for letter in TEXT + "Z"]
    write(tmp_path, {"a.txt": TEXT + "Z", "a.bin": bare(ids)})
    for name in ("txt", "bin"):
        values = {"data": tmp_path / f"a.{name}", "out": tmp_path / name, "window": 8, "steps": 2}
        assert "a vocabulary of 8 " in rig.train(model="gpt-mini", **values).log
    assert rig.losses(tmp_path / "txt") == rig.losses(tmp_path / "bin")
    assert scores(tmp_path / "txt") == scores(tmp_path / "bin")
    other = write(tmp_path, {"b.txt": "abc\nabc\nabc?"})
    outcome = rig.halay("eval", weights=tmp_path / "txt", data=other, status=2)
    assert "b.txt: line 3: the model does not know the character '?'" in outcome.errors[0]


@pytest.mark.parametrize(
    ("name", "content"), [("a.txt", TEXT), ("a.jsonl", lines(PAIRS))], ids="tj"
)
def test_a_resume_gives_the_same_bits_and_refuses_other_data(name, content, gpt, tmp_path, out):
    values = {"model": gpt.folder, "data": write(tmp_path, {name: content}), "global_batch": 7}
    values |= {"lr_schedule": "constant", "warmup_steps": 0}
    rig.train(out=tmp_path / "whole", steps=12, **values)
    rig.train(out=out, steps=5, **values)
    rig.train(out=out, steps=12, **values)
    jobs.assert_same_run(out, tmp_path / "whole")
    write(tmp_path, {name: content.replace("c", "d", 1) if name == "a.txt" else lines(PAIRS[::-1])})
    assert "data" in rig.train(out=out, steps=13, status=2, **values).errors[0]


def test_a_searchs_folds_are_stretches_of_the_training_part(gpt, tmp_path, out):
    write(tmp_path, {"a.txt": TEXT, "space.toml": "window = [4, 8]\n"})
    values = {"data": tmp_path / "a.txt", "space": tmp_path / "space.toml", "folds": 2}
    values |= STILL | {"window": None, "metric": "loss"}
    rig.halay("search", model=gpt.folder, out=out, **values)
    half = (CUT + 1) // 2
    with (out / "trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 2
    for row in rows:
        for fold, ids in {"fold_1": IDS[:half], "fold_2": IDS[half:CUT]}.items():
            assert float(row[fold]) == gpt.loss(windows(ids, int(row["window"])))


def test_the_manuals_text_becomes_a_token_file(gpt, tmp_path):
    write(tmp_path, {"book.txt": TEXT})
    script = manual.code("data.md", "halay tokenize", {"MODEL": gpt.folder})
    manual.shell(script, tmp_path, {"PATH": rig.path_with_halay()})
    assert (tmp_path / "tokens/train.bin").read_bytes() == bare(IDS)
    assert rig.losses(tmp_path / "runs/book")


def test_100_gb_of_tokens_take_no_more_memory_or_time_than_100_mb(gpt, tmp_path):
    usages = []
    for size in (10**8, 10**11):
        data = write(tmp_path / str(size), {"train.bin": bare(IDS), "val.bin": bare(IDS)})
        os.truncate(data / "train.bin", size)
        values = {"data": data, "out": tmp_path / f"run{size}", "steps": 100, "global_batch": 32}
        job = rig.start([rig.HALAY, "train", *rig.flags(model=gpt.folder, **values)])
        log = job.stderr.read()
        _, status, usage = os.wait4(job.pid, 0)
        job.communicate()
        assert status == 0, log
        assert f"{(size // 2 - 1) // 16} training" in log
        usages.append(usage)
    small, large = usages
    assert large.ru_maxrss < small.ru_maxrss + 4096
    assert large.ru_utime < small.ru_utime + 2


def test_a_bad_id_in_a_large_file_stops_the_run_before_its_step(gpt, tmp_path, out):
    data = write(tmp_path, {"a.bin": bare([1] * 9000 + [300])})
    os.truncate(data, 10**9)
    values = STILL | {"global_batch": 500, "steps": 5}
    outcome = rig.train(model=gpt.folder, data=data, out=out, status=2, **values)
    assert "a.bin: token 9000 (byte 18000) has id 300" in outcome.errors[0]
    assert len(rig.losses(out)) <= 2


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b"\n', 'line 3: \'{"text": "b"\' is no valid JSON'),
        ("a.jsonl", '{"prompt": "a"}', 'line 1: "completion" is missing'),
        ("a.jsonl", '{"text": 7}', 'line 1: "text" is of the type number'),
        ("a.jsonl", '{"messages": []}', "but this has 'messages'"),
        ("a.json", '[\n{"text": "a"}\n]', "line 1: a list begins here"),
        ("a.jsonl", lines([("a long prompt", "b")]), "the longest needs --window 14"),
        ("a.jsonl", "\n", "holds no samples"),
        ("a.txt", "short", "has 5 tokens, too few for a window of 8"),
        ("a.csv", "text\na\n", "is a table"),
        ("a.bin", bare([*IDS, 257]), f"token {len(IDS)} (byte {2 * len(IDS)}) has id 257"),
        ("a.bin", bare(IDS)[:-1], "no whole number of 16-bit ids"),
        ("a.bin", headed(IDS)[:-2], f"its header counts {len(IDS)} tokens"),
        ("a.bin", headed(range(99), wide=True)[1024:], "wider than 16 bits"),
        ("a.bin", "plain words " * 20, "it is a text"),
    ],
    ids=range(14),
)
def test_bad_data_is_refused_with_its_place(name, content, cause, gpt, tmp_path, out):
    data = write(tmp_path, {name: content})
    (error,) = rig.train(model=gpt.folder, data=data, out=out, status=2, **STILL).errors
    assert error.startswith(f"{data}: ")
    assert cause in error


def test_a_token_that_the_model_lacks_is_refused_on_all_ranks(tmp_path, out):
    gpt = SmallGpt(tmp_path / "model")
    saved = json.loads((gpt.folder / "tokenizer.json").read_text())
    saved["added_tokens"].append({"id": 257, "content": "<pad>"})
    write(gpt.folder, {"tokenizer.json": json.dumps(saved)})
    data = write(tmp_path, {"a.txt": "one\ntwo <pad> three"})
    line = ["train", *rig.flags(model=gpt.folder, data=data, out=out)]
    assert "line 2: the token '<pad>' has id 257" in rig.refusal(line, line, line)


@pytest.mark.parametrize(
    ("held_out", "split", "others"),
    [("dev.txt", "validation", []), ("test.txt", "test", ["README.md", "LICENSE.txt", "a.txt"])],
)
def test_a_held_out_file_is_never_trained_on(held_out, split, others, gpt, out, tmp_path):
    files = {"train.txt": TEXT[:500], held_out: TEXT[500:]} | dict.fromkeys(others, "notes " * 9)
    rig.train(model=gpt.folder, data=write(tmp_path / "data", files), out=out, **STILL)
    assert scores(out) == {split: gpt.loss(windows(list(TEXT[500:].encode())))}


def test_a_run_inside_its_data_resumes(gpt, tmp_path):
    data = write(tmp_path / "data", {"book.txt": TEXT}).parent
    values = STILL | {"model": gpt.folder, "data": data, "out": data / "run"}
    rig.train(**values)
    assert "resuming" in rig.train(**values | {"steps": 2}).log


def test_tokenize_ends_each_document(gpt, tmp_path):
    def ids_of(data):
        rig.halay("tokenize", model=gpt.folder, data=data, out=tmp_path / "a.bin")
        return np.fromfile(tmp_path / "a.bin", "<u2").tolist()

    assert ids_of(write(tmp_path / "texts", {"a.txt": "ab", "b.txt": "c"})) == [97, 98, END, 99]
    texts = [f"é{index}" for index in range(50)]
    data = write(tmp_path, {"a.jsonl": "".join(json.dumps({"text": t}) + "\n" for t in texts)})
    assert ids_of(data) == [each for text in texts for each in [*text.encode(), END]]
    values = {"model": gpt.folder, "out": tmp_path / "b.bin", "status": 2}
    data = write(tmp_path, {"b.jsonl": lines(PAIRS)})
    assert "line 2: has a prompt" in rig.halay("tokenize", data=data, threads=1, **values).errors[0]


def test_a_guessed_vocabulary_takes_the_tokenizer_that_made_its_ids(gpt, out, tmp_path):
    data = write(tmp_path, {"a.bin": bare(list(b"abcd" * 50))})
    rig.train(model="gpt-mini", data=data, out=out, **STILL)
    values = {"weights": out, "tokenizer": gpt.folder, "tokens": 3}
    assert len(rig.halay("generate", prompt="ab", json=True, **values).json()["ids"]) == 3
    rig.halay("generate", prompt="z", status=2, **values)


def test_windows_that_pad_or_cut_json_lines(gpt, out, tmp_path):
    data = write(tmp_path, {"a.jsonl": lines([("Q", "a")] * 99 + [("Q", "a" * 22)])})
    values = {"model": gpt.folder, "data": data, "steps": 1}
    assert "--window 8 holds 98%" in rig.train(out=out, **values).log
    space = write(tmp_path, {"space.toml": "window = [4, 16]"})
    outcome = rig.halay("search", space=space, out=tmp_path / "search", status=2, **values)
    assert "cannot differ in window" in outcome.errors[0]
