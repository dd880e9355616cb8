from pathlib import Path

import pytest

from pytest_skillopt._sleep.learned import END, START, LiveFile, block_of

PATH = Path("CLAUDE.md")


@pytest.mark.parametrize(("text", "end"), [("a\rb\r", "\r"), ("a\r\nb\nc\n", "\n")])
def test_the_block_takes_the_files_usual_line_end(text, end):
    added = end.join(["", START, "- rule", END, ""])
    assert LiveFile("memory", PATH, text).with_block("- rule") == text + added


def test_a_space_after_the_marker_is_no_line():
    assert block_of(f"{START} \n  - rule\n{END}\n", PATH) == "  - rule"
