"""The manual's pages, and the code and prose in them."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    language: str
    code: str
    line: int
    """Of its opening fence."""


def find_blocks(page, *languages):
    text = page.read_text("utf-8")
    found = (Block(*m.groups(), text.count("\n", 0, m.start()) + 1) for m in FENCE.finditer(text))
    return [block for block in found if not languages or block.language in languages]


def read_prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def split_shell_lines(block):
    return block.code.replace("\\\n", " ").splitlines()
