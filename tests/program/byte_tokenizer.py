"""A tokenizer.json whose first 256 ids are the bytes, so that a test knows the ids of any text."""

import json

END = 256
PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
OTHERS = [byte for byte in range(256) if byte not in PRINTABLE]
SPELLING = [chr(byte if byte in PRINTABLE else 256 + OTHERS.index(byte)) for byte in range(256)]


def content(merges=(), **changes):
    """Each of `merges` is a pair of bytes."""
    pairs = [[SPELLING[left], SPELLING[right]] for left, right in merges]
    tokens = [*SPELLING, "<|endoftext|>", *map("".join, pairs)]
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    end = {"id": END, "content": tokens[END], "special": True}
    end |= dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return {
        "added_tokens": [end],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": pairs},
    } | changes


def write(folder, saved=None):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(saved or content()))
    return folder / "tokenizer.json"
