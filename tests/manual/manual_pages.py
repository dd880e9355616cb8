"""The README and the pages under docs/, as a Markdown parser reads them."""

import re
import shlex
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines()
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def blocks(*languages, pages=PAGES):
    """Those in the given languages, or all. An indented block has no language."""
    return [
        Block(page, token.map[0] + 1, token.info, token.content)
        for page in pages
        for token in tokens(page)
        if token.type in ("fence", "code_block") and (not languages or token.info in languages)
    ]


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    return [link for child in inline if (link := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """As GitHub makes them from headings."""
    found, parsed = [], tokens(page)
    for opening, heading in pairwise(parsed):
        if opening.type == "heading_open":
            title = "".join(child.content for child in heading.children)
            found.append(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-"))
    return {
        f"{name}-{repeat}" if (repeat := found[:index].count(name)) else name
        for index, name in enumerate(found)
    }
