"""The blocks of code in the README and in docs/, for tests to run."""

import re
from dataclasses import dataclass

import rig

PAGES = {path.name: path for path in [rig.ROOT / "README.md", *(rig.ROOT / "docs").glob("*.md")]}


@dataclass(frozen=True)
class Block:
    page: str
    language: str
    text: str


def blocks(page):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)
    return [Block(page, *block) for block in found]


def block(page, part):
    """Returns the only code block on `page` that contains `part`."""
    (found,) = [each for each in blocks(page) if part in each.text]
    return found


def code(page, part, changes=None):
    """Returns a block's text after `changes`, which put in sizes and paths that suit a test."""
    text = block(page, part).text
    for old, new in (changes or {}).items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def shell(script, folder, env=None, **options):
    return rig.run(["bash", "-euxc", script], env=env, cwd=folder, **options)
