"""`halay tokenize`, against the `tokenizers` library."""

import gzip
import json
import random
import struct
from pathlib import Path

import numpy as np
import pytest

import byte_tokenizer
import rig

STYLES = ["gpt2", "smollm2", "llama3", "qwen2", "spaced", "splits"]
WORDS = [
    "the",
    "cat",
    "Cat_",
    "quiz",
    "it's",
    "WE'LL",
    "'\u017f",
    "2024",
    "1234567",
    "!",
    "...",
    "é",
]
WORDS += ["e\u0301", "\u0316\u0301", "\ufb01", "\u1112\u1161\u11ab", "漢字", "🙂", "٣", "²", "Ⅻ"]
SPACES = [" "] * 6 + ["", "", "  ", "\n", "\n\n ", "\r\n", "\t", "\xa0", "\x85", "\u180e", "\x1c"]
ADDED = ["<|endoftext|>", "<|endoftext", "<l>", "<r>", "<r>!", "<b>", "éé", "\0", "\ufeff"]


def random_text(seed, words, rare=0.15):
    dice = random.Random(seed)

    def word():
        if dice.random() >= rare:
            return dice.choice(WORDS)
        limit = dice.choice([0x80, 0x800, 0xD800, 0x20000, 0x110000])
        code = dice.randrange(limit)
        return dice.choice(ADDED) if dice.random() < 0.4 or 0xD800 <= code < 0xE000 else chr(code)

    return "A " + "".join(word() + dice.choice(SPACES) for _ in range(words))


def oracle(python, *words):
    rig.run([python, Path(__file__).with_name("tokenizers_oracle.py"), *words])


def written(path, text):
    path.write_bytes(text.encode())
    return path


def ids_of(tokenizer, data, out, **values):
    rig.halay("tokenize", tokenizer=tokenizer, data=data, out=out, **values)
    return np.fromfile(out, "<u2")


def compare(python, tokenizers, text, folder):
    data = written(folder / "text.txt", text)
    jobs = [(path, data, folder / f"{index}.ids") for index, path in enumerate(tokenizers)]
    oracle(python, "encode", *(path for job in jobs for path in job))
    for tokenizer, _, expected in jobs:
        found = ids_of(tokenizer, data, folder / "out.bin", threads=3)
        np.testing.assert_array_equal(found, np.fromfile(expected, "<i4"), str(tokenizer))


@pytest.fixture(scope="module")
def trained(frameworks_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizers")
    oracle(frameworks_python, "train", written(folder / "a.txt", random_text(0, 8000, 0)), folder)
    return {style: folder / f"{style}.json" for style in STYLES}


@pytest.fixture
def plain(tmp_path):
    return byte_tokenizer.write(tmp_path / "model")


def test_each_style_gives_the_librarys_ids(trained, frameworks_python, tmp_path):
    marks = "a" + "\u0301\u0316\u1df6\u0327" * 5 + "b" + "\u0301\u0316\u0327" * 30
    compare(frameworks_python, trained.values(), random_text(1, 25_000) + marks, tmp_path)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_a_real_tokenizer_gives_the_librarys_ids(name, hub_model, frameworks_python, tmp_path):
    tokenizer = hub_model(name, weights=False) / "tokenizer.json"
    text = (rig.ROOT / "README.md").read_text() + random_text(2, 10_000)
    compare(frameworks_python, [tokenizer], text, tmp_path)


def test_characters_have_the_librarys_categories(frameworks_python, tmp_path):
    """Each pair has a merge, which happens unless the pattern cuts between the two."""
    merges = [(left, right) for left in b"a1!" for right in range(256)]
    tokenizer = byte_tokenizer.write(tmp_path, byte_tokenizer.content(merges))
    blocks = [(1, 0x3400), (0xA000, 0xAC00), (0xF900, 0x14700), (0x16000, 0x17000)]
    blocks += [(0x1C000, 0x20000), (0x2EB00, 0x2EF00), (0x32300, 0x32400)]
    text = "".join(f"a{c}1{c}!{c}" for block in blocks for c in map(chr, range(*block)))
    compare(frameworks_python, [tokenizer], text, tmp_path)


@pytest.mark.parametrize("style", ["gpt2", "qwen2"])
def test_a_long_text_is_cut_only_where_that_changes_no_id(style, trained, tmp_path):
    """Each copy ends in an added token, so its ids do not depend on the others."""
    unit = random_text(3, 1500) + "12345" * 200 + "<r>" + " \n" * 400 + "x<|endoftext|>"
    once = ids_of(trained[style], written(tmp_path / "once.txt", unit), tmp_path / "once.bin")
    copies = (6 << 20) // len(unit.encode())
    text = written(tmp_path / "many.txt", unit * copies)
    found = ids_of(trained[style], text, tmp_path / "many.bin", threads=3)
    np.testing.assert_array_equal(found, np.tile(once, copies))


@pytest.mark.parametrize("run", ["a", " ", " \n", "7", "\u0301\u0316", "<r> "])
def test_a_long_run_takes_no_quadratic_time(run, trained, tmp_path):
    data = written(tmp_path / "run.txt", run * (2_000_000 // len(run.encode())) + "x")
    values = {"tokenizer": trained["qwen2"], "data": data, "out": tmp_path / "run.bin"}
    rig.run(["prlimit", "--cpu=10", rig.HALAY, "tokenize", *rig.flags(**values)])
    assert (tmp_path / "run.bin").stat().st_size > 0


@pytest.mark.parametrize("form", ["marked", "utf-16", "gzip", "windows-1252"])
def test_other_forms_of_a_file_give_the_same_ids(form, plain, tmp_path):
    text = "Zoë\u2019s café\r\n" * 100_000
    content = {"marked": text.encode("utf-8-sig"), "gzip": gzip.compress(text.encode(), 1)}
    (tmp_path / "a.txt").write_bytes(content.get(form) or text.encode(form))
    encoding = form if form == "windows-1252" else None
    found = ids_of(plain, tmp_path / "a.txt", tmp_path / "a.bin", encoding=encoding)
    assert found.astype(np.uint8).tobytes() == text.encode()


def test_a_large_vocabulary_gets_a_header_and_wide_ids(tmp_path):
    saved = byte_tokenizer.content([b"ab"])
    saved["model"]["vocab"]["ab"] = 70_000
    byte_tokenizer.write(tmp_path, saved)
    out = tmp_path / "new" / "train.bin"
    rig.halay("tokenize", model=tmp_path, data=written(tmp_path / "a.txt", "abc"), out=out)
    header = struct.pack("<3i", 20240801, 7, 2).ljust(1024, b"\0")
    assert out.read_bytes() == header + struct.pack("<2i", 70_000, ord("c"))


def with_regex(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    steps = [split, {"type": "ByteLevel", "use_regex": False, "add_prefix_space": False}]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": {"type": "WordPiece"}}, "WordPiece"),
        ({"model": {"dropout": 0.1}}, "dropout = 0.1"),
        ({"model": {"byte_fallback": True}}, "byte_fallback"),
        ({"model": {"end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ({"model": {"merges": ["a b"]}}, "'ab', which the vocab lacks"),
        ({"model": {"novelty": 1}}, "novelty"),
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ({"pre_tokenizer": {"type": "Metaspace"}}, "Metaspace"),
        ({"pre_tokenizer": None}, "needs one ByteLevel"),
        ({"truncation": {"max_length": 8}}, "truncation"),
        (with_regex(r"\w+"), r"uses \w"),
        (with_regex(r"\p{N}{1,3}+"), "uses {1,3}+"),
        (with_regex("(a"), "Regex fails at byte 2"),
    ],
)
def test_another_tokenizer_is_refused_by_name(change, cause, plain, tmp_path):
    saved = json.loads(plain.read_text())
    plain.write_text(
        json.dumps(saved | change | {"model": saved["model"] | change.get("model", {})})
    )
    values = {"data": written(tmp_path / "a.txt", "a"), "out": tmp_path / "a.bin"}
    (error,) = rig.halay("tokenize", model=plain.parent, status=2, **values).errors
    assert error.startswith(f"{plain}: ")
    assert cause in error


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"word\n" * 600_000 + b"\xff", "line 600001: the text is not valid UTF-8"),
        ("a.txt", "é".encode()[:1], "line 1: the text is not valid UTF-8"),
        ("a.txt", "plain".encode("utf-16-le"), "many zero bytes"),
        ("a.txt", b"", "is empty"),
        ("a.txt", b"a" * (34 << 20), "no end of a word in 32 MiB"),
        ("a.txt.gz", gzip.compress(b"word " * 100)[:-6], "damaged or cut off"),
        ("b.bin", b"\1\0", "is no plain text"),
    ],
    ids=range(7),
)
def test_a_bad_text_leaves_the_old_output(name, content, cause, plain, tmp_path):
    (tmp_path / name).write_bytes(content)
    out = written(tmp_path / "a.bin", "old")
    before = rig.contents(tmp_path)
    outcome = rig.halay("tokenize", tokenizer=plain, data=tmp_path / name, out=out, status=2)
    assert cause in outcome.errors[0]
    assert rig.contents(tmp_path) == before


def test_no_input_is_overwritten(plain, tmp_path):
    data = written(tmp_path / "a.txt", "text")
    before = rig.contents(tmp_path)
    for out in (data, plain):
        rig.halay("tokenize", tokenizer=plain, data=data, out=out, status=2)
    assert rig.contents(tmp_path) == before
