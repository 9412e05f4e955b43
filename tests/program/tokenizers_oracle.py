"""Runs the `tokenizers` library, in the Python that has it.

tokenizers_oracle.py train TEXT FOLDER      writes FOLDER/STYLE.json for each style
tokenizers_oracle.py encode [TOKENIZER TEXT OUT]...
"""

import array
import json
import sys
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = ByteLevel(add_prefix_space=False, use_regex=False)
ADDED = [
    AddedToken("<l>", lstrip=True, normalized=False),
    AddedToken("<r>", rstrip=True, normalized=False),
    AddedToken("<r>!", normalized=False),
    AddedToken("<b>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("cat", single_word=True, normalized=True),
    AddedToken("e\u0301e\u0301", normalized=True),
]


def styles():
    """Yields each name with its pre-tokenizer, normalizer and the settings of its model."""
    plain = ByteLevel(add_prefix_space=False)
    yield "gpt2", plain, None, {}
    yield "smollm2", Sequence([Digits(individual_digits=True), plain]), None, {}
    llama3 = Sequence([Split(Regex(LLAMA3), "isolated"), BYTES])
    yield "llama3", llama3, None, {"ignore_merges": True}
    qwen2 = Sequence([Split(Regex(LLAMA3.replace("{1,3}", "")), "isolated"), BYTES])
    yield "qwen2", qwen2, normalizers.NFC(), {}
    forms = normalizers.Sequence([normalizers.NFKD(), normalizers.NFC()])
    unknown = {"unk_token": "<|endoftext|>", "fuse_unk": True}
    yield "spaced", Sequence([ByteLevel(add_prefix_space=True), Digits()]), forms, unknown
    splits = [
        Split(Regex(r"\s"), "merged_with_next"),
        Split("!", "merged_with_previous"),
        Split(Regex(r"\p{P}"), "contiguous"),
        Split(Regex(r"[^z]"), "merged_with_next", invert=True),
        Split(Regex(r"(?=\p{Lu})"), "isolated"),
        Split("q", "removed"),
    ]
    yield "splits", Sequence([*splits, BYTES]), normalizers.NFKC(), {}


def train(text, folder):
    for name, pre_tokenizer, normalizer, settings in styles():
        tokenizer = Tokenizer(models.BPE(**settings))
        tokenizer.pre_tokenizer = pre_tokenizer
        tokenizer.normalizer = normalizer
        tokenizer.decoder = decoders.ByteLevel()
        # Without an alphabet, the vocabulary lacks the bytes that the text does not have.
        alphabet = [] if name in ("smollm2", "spaced") else ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=900,
            initial_alphabet=alphabet,
            special_tokens=["<|endoftext|>"],
            show_progress=False,
        )
        tokenizer.train_from_iterator([text], trainer)
        tokenizer.add_tokens(ADDED)
        saved = json.loads(tokenizer.to_str())
        model = saved["model"]
        if name == "gpt2":
            model["merges"] = [" ".join(pair) for pair in model["merges"]]
        if name == "llama3":
            del model["merges"][-200:]  # Only ignore_merges can reach their tokens now.
        (folder / f"{name}.json").write_text(json.dumps(saved))


def main(command, *paths):
    paths = [Path(path) for path in paths]
    if command == "train":
        return train(paths[0].read_bytes().decode(), paths[1])
    for tokenizer, text, out in zip(paths[::3], paths[1::3], paths[2::3], strict=True):
        whole = [text.read_bytes().decode()]
        (encoding,) = Tokenizer.from_file(str(tokenizer)).encode_batch_fast(
            whole, add_special_tokens=False
        )
        out.write_bytes(array.array("i", encoding.ids).tobytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
